-- name: forgotten_add
INSERT INTO forgotten SELECT $salt, $hash WHERE $hash NOT IN (SELECT hash FROM forgotten);

-- name: forgotten_calls
-- No prompt says whose values it quotes. The counts stay.
UPDATE llm_calls SET system = '', prompt = '', reply = '' WHERE run >= ?;

-- name: forgotten_failures
-- The step at which each search first showed the LLM an error of written code.
-- A trial that was erased is spelled with spaces, and so is not found again.
SELECT run, search, min(step) FROM trials
WHERE run >= ? AND contains(trial, '"form":"code"')
AND (contains(trial, '"verdict":"failed"') OR NOT contains(trial, '"repairs":0'))
GROUP BY run, search;

-- name: forgotten_notes
UPDATE memory SET "text" = $text
WHERE run IN (SELECT run FROM runs WHERE list_contains(lineage, $run)) AND search = $search AND step >= $step;

-- name: forgotten_other_runs
-- The runs that are not among these, and did not inherit a profile or a search from one of them.
SELECT run, digest FROM runs WHERE NOT list_has_any(list_append(lineage, run), ?::INTEGER[]);

-- name: forgotten_read
SELECT salt, hash FROM forgotten ORDER BY hash;

-- name: forgotten_runs
-- The runs in which a subject had a known outcome.
SELECT DISTINCT runs.run FROM runs JOIN arrivals ON arrivals.run <= runs.run
WHERE subject = ?
GROUP BY runs.run, "time" HAVING arg_max_null(outcome, arrivals.run) IS NOT NULL;

-- name: forgotten_states
SELECT run, step, state FROM steps
WHERE run IN (SELECT run FROM runs WHERE list_contains(lineage, $run)) AND search = $search AND step >= $step;

-- name: forgotten_tables
SELECT table_name FROM duckdb_columns() WHERE column_name = 'subject' AND NOT internal
AND table_name IN (SELECT table_name FROM duckdb_tables());

-- name: forgotten_trials
SELECT run, step, position, trial FROM trials
WHERE run IN (SELECT run FROM runs WHERE list_contains(lineage, $run)) AND search = $search AND step >= $step;

-- name: forgotten_words
-- The codes and words that one subject has, and no other.
WITH words AS (
    SELECT subject, unnest([code, "text"]) AS word FROM events
    UNION ALL
    SELECT subject, unnest(json_extract_string(static, '$.*')) FROM cohort
)
SELECT DISTINCT lower(word) FROM words WHERE subject = $subject AND word IS NOT NULL
EXCEPT
SELECT lower(word) FROM words WHERE subject <> $subject;
