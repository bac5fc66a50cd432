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
)
