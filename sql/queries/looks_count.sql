SELECT count(DISTINCT run) + count(*) FILTER (run IS NULL) FROM looks
