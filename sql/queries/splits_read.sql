-- A subject who has left a holdout of the latest patients has a second row, and is never locked again.
SELECT subject, bool_and(locked) AS locked, any_value(rule) AS rule FROM splits GROUP BY subject
