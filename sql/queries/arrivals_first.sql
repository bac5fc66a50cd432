-- Each sample that any of the given runs had, with the first outcome that one of them knew.
WITH spans AS (
    SELECT *, lead(run) OVER (PARTITION BY subject, "time" ORDER BY run) AS until FROM arrivals
), given AS (
    SELECT unnest(?::INTEGER[]) AS seen
)
SELECT subject, "time", arg_min(outcome, run) AS first, min(seen) AS seen
FROM spans ASOF JOIN given ON run <= seen
WHERE present AND (until IS NULL OR seen < until)
GROUP BY subject, "time"
