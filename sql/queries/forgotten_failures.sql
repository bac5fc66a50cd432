-- The step at which each search first showed the LLM an error of written code.
-- A trial that was erased is spelled with spaces, and so is not found again.
SELECT run, search, min(step) FROM trials
WHERE run >= ? AND contains(trial, '"form":"code"')
AND (contains(trial, '"verdict":"failed"') OR NOT contains(trial, '"repairs":0'))
GROUP BY run, search
