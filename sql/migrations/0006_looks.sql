-- Each time that a figure from the holdout could guide a choice: a search's result, a refit that it held
-- back, a validation that took it in, or a test of the long-record reader. A routine refit is none.
CREATE TABLE looks (
    job VARCHAR NOT NULL,
    run INTEGER  -- NULL for `dal trajectory`. A resumed run may stand twice, and counts once
);

INSERT INTO looks
SELECT job, run FROM runs
WHERE CASE job
    WHEN 'validate' THEN (settings ->> 'everyone') = 'true' AND (SELECT bool_or(locked) FROM splits)
    ELSE run IN (SELECT run FROM predictions WHERE search = 'main')
        AND (job = 'optimize' OR (settings ->> 'steps') <> '0' OR result IS NULL)
END;
