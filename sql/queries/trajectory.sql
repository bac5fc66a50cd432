-- name: trajectory_calls_add
INSERT INTO trajectory_calls BY NAME SELECT * FROM incoming;

-- name: trajectory_calls_find
SELECT "key", reply, digits FROM trajectory_calls SEMI JOIN incoming USING ("key");

-- name: trajectory_calls_forget
-- A reply can repeat what its prompt quoted, or what its adapter learned.
DELETE FROM trajectory_calls WHERE list_contains(quotes, $1) OR list_contains($2::VARCHAR[], adapter);

-- name: trajectory_calls_prune
-- `incoming` has the start of each key that a job used. A subject who holds more than $1 other replies
-- for each of those loses the oldest, but never more than the job added.
DELETE FROM trajectory_calls WHERE rowid IN (
    SELECT calls.rowid FROM trajectory_calls AS calls
    JOIN (
        SELECT subject, count(DISTINCT start) AS used, count(*) FILTER (new) AS added FROM incoming GROUP BY subject
    ) USING (subject)
    WHERE added > 0 AND left("key", 12) NOT IN (SELECT start FROM incoming)
    QUALIFY row_number() OVER (PARTITION BY subject ORDER BY calls.rowid)
        <= least(added, count(*) OVER (PARTITION BY subject) - $1 * used)
);

-- name: trajectory_extracted_add
INSERT INTO trajectory_extracted BY NAME SELECT * FROM incoming;

-- name: trajectory_extracted_find
SELECT DISTINCT subject, "time", digest, events FROM trajectory_extracted SEMI JOIN incoming USING (subject, "time", digest);

-- name: trajectory_optimized
-- The latest finished `dal optimize` stored predictions only for subjects that it had not seen.
SELECT subject, "time", any_value(margin[1]) AS margin FROM predictions
WHERE run = (SELECT max(run) FROM runs WHERE job = 'optimize' AND result IS NOT NULL)
GROUP BY subject, "time";

-- name: trajectory_pool_add
INSERT INTO trajectory_pool BY NAME SELECT * FROM incoming;

-- name: trajectory_pool_read
SELECT * FROM trajectory_pool ORDER BY digest, subject;

-- name: trajectory_pool_remove
DELETE FROM trajectory_pool WHERE (subject, "time") IN (SELECT (subject, "time") FROM incoming);

-- name: trajectory_roles_add
INSERT INTO trajectory_roles BY NAME SELECT * FROM incoming;

-- name: trajectory_roles_read
-- A subject who has left a holdout of the latest patients has a second row, with the role that counts.
SELECT subject, arg_min(role, role = 'test') FROM trajectory_roles GROUP BY subject;

-- name: trajectory_uses_add
INSERT INTO trajectory_uses BY NAME SELECT * FROM incoming;

-- name: trajectory_uses_hold
SELECT path, bool_or(subject = ?) FROM trajectory_uses GROUP BY path;

-- name: trajectory_uses_read
SELECT DISTINCT subject FROM trajectory_uses WHERE path = ?;

-- name: trajectory_uses_remove
DELETE FROM trajectory_uses WHERE path = ?;
