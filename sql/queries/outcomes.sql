-- name: splits_add
INSERT INTO splits SELECT subject, locked, ? FROM incoming;

-- name: splits_read
-- A subject who has left a holdout of the latest patients has a second row, and is never locked again.
SELECT subject, bool_and(locked) AS locked, any_value(rule) AS rule FROM splits GROUP BY subject;

-- name: looks_add
INSERT INTO looks VALUES (?, ?);

-- name: looks_count
SELECT count(DISTINCT run) + count(*) FILTER (run IS NULL) FROM looks;

-- name: arrivals_add
INSERT INTO arrivals BY NAME SELECT ? AS run, * FROM incoming;

-- name: arrivals_first
-- Each sample that any of the given runs had, with the first outcome that one of them knew.
WITH spans AS (
    SELECT *, lead(run) OVER (PARTITION BY subject, "time" ORDER BY run) AS until FROM arrivals
), given AS (
    SELECT unnest(?::INTEGER[]) AS seen
)
SELECT subject, "time", arg_min(outcome, run) AS first, min(seen) AS seen
FROM spans ASOF JOIN given ON run <= seen
WHERE present AND (until IS NULL OR seen < until)
GROUP BY subject, "time";

-- name: arrivals_read
-- The cohort as of a run.
SELECT subject, "time", arg_max_null(outcome, run) AS outcome, min(run) AS arrived
FROM arrivals WHERE run <= ?
GROUP BY subject, "time" HAVING arg_max(present, run);

-- name: predictions_add
INSERT INTO predictions SELECT ?, ?, subject, "time", margin FROM incoming;

-- name: predictions_folds
-- The outer fold that each subject first had among the runs of one origin. $folds has their names, in order.
SELECT subject, arg_min(list_position($folds, search) - 1, run) AS fold
FROM predictions JOIN runs USING (run)
WHERE list_contains($folds, search) AND lineage[1] = $origin
GROUP BY subject;

-- name: predictions_prospective
-- What the live release of the day predicted for each outcome that arrived after its training.
SELECT subject, "time", arg_min(margin, run) AS margin
FROM predictions JOIN runs USING (run)
WHERE search = 'arrived' AND lineage[1] = ?
GROUP BY ALL;

-- name: predictions_read
SELECT subject, "time", margin FROM predictions WHERE run = ? AND search = ?;

-- name: predictions_tested
SELECT subject, "time", margin, list_position($folds, search) - 1 AS fold FROM predictions
WHERE run = $run AND (search = $main OR list_contains($folds, search));
