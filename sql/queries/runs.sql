-- name: runs_add
INSERT INTO runs (run, job, started, settings, digest, files, lineage, sources)
SELECT next, $job, $started, $settings, $digest, $files, list_append($lineage::INTEGER[], next),
       (SELECT list(source) FROM sources WHERE list_contains($tables, fingerprint))
FROM (SELECT coalesce(max(run), 0) + 1 AS next FROM runs)
RETURNING run;

-- name: runs_authors
SELECT model, count(*), sum(prompt_tokens + reply_tokens) FROM llm_calls
WHERE run IN (SELECT unnest(lineage) FROM runs WHERE run = ?) GROUP BY model ORDER BY model;

-- name: runs_family
-- The given run, and the finished runs of the same origin that ended with the same pipeline. Latest first.
SELECT run, digest, files, list_sort(list_intersect(lineage, searched)) AS lineage
FROM runs, (SELECT list(DISTINCT run) AS searched FROM steps)
WHERE run = $run OR (pipeline = $pipeline AND lineage[1] = (SELECT lineage[1] FROM runs WHERE run = $run))
ORDER BY run DESC;

-- name: runs_find
SELECT run, job, started, settings, digest, result FROM runs
WHERE run = coalesce(?, run) AND job = coalesce(?, job)
ORDER BY run DESC LIMIT 1;

-- name: runs_finish
UPDATE runs SET result = $result, pipeline = $pipeline WHERE run = $run;

-- name: runs_models
SELECT DISTINCT model FROM llm_calls WHERE run = ?;

-- name: runs_refined
-- The data on which `retrain` has taken steps, among the finished runs of one origin.
SELECT digest, files FROM runs
WHERE job = 'retrain' AND result IS NOT NULL AND lineage[1] = ? AND run IN (SELECT run FROM steps);

-- name: runs_usage
SELECT count(*), count(*) FILTER (finish <> 'stop'), coalesce(sum(prompt_tokens + reply_tokens), 0)
FROM llm_calls WHERE run = ?;

-- name: runs_validations
-- Finished runs of `validate`, on the data of this run or of one that it continues.
SELECT result, settings FROM runs
WHERE job = 'validate' AND result IS NOT NULL
  AND digest IN (SELECT digest FROM runs WHERE run IN (SELECT unnest(lineage) FROM runs WHERE run = ?))
ORDER BY run;

-- name: steps_add
INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?);

-- name: steps_amend
UPDATE steps SET state = ? WHERE list_contains(?, run) AND search = ? AND step = ?;

-- name: steps_latest
SELECT state FROM steps WHERE list_contains(?, run) AND search = ? ORDER BY step DESC LIMIT 1;

-- name: steps_read
SELECT step, metric, score FROM steps
WHERE run IN (SELECT unnest(lineage) FROM runs WHERE run = ?) AND search = ? ORDER BY step;

-- name: steps_searches
SELECT DISTINCT search FROM steps WHERE run IN (SELECT unnest(lineage) FROM runs WHERE run = ?) ORDER BY search;

-- name: trials_add
INSERT INTO trials VALUES (?, ?, ?, ?, ?);

-- name: trials_amend
UPDATE trials SET trial = ? WHERE run = ? AND search = ? AND step = ? AND position = ?;

-- name: trials_read
SELECT step, trial FROM trials
WHERE run IN (SELECT unnest(lineage) FROM runs WHERE run = ?) AND search = ? ORDER BY step, position;

-- name: memory_add
INSERT INTO memory VALUES (?, ?, ?, ?, ?, ?);

-- name: memory_read
SELECT step, kind, "text" FROM memory
WHERE run IN (SELECT unnest(lineage) FROM runs WHERE run = ?) AND search = ? ORDER BY step, position;

-- name: llm_calls_add
INSERT INTO llm_calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?);
