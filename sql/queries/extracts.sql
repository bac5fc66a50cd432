-- name: cohort_add
INSERT INTO cohort BY NAME SELECT ? AS source, * FROM incoming;

-- name: cohort_read
SELECT * EXCLUDE (source) FROM cohort WHERE source = ? ORDER BY "row";

-- name: cohort_remove
DELETE FROM cohort WHERE source = ?;

-- name: events_add
INSERT INTO events BY NAME SELECT ? AS source, * FROM incoming;

-- name: events_read
SELECT * EXCLUDE (source) FROM events WHERE source = ?;

-- name: events_remove
DELETE FROM events WHERE source = ?;

-- name: sources_add
INSERT INTO sources (kind, name, fingerprint, time_unit, facts, stored_at)
VALUES (?, ?, ?, ?, ?, ?)
RETURNING source;

-- name: sources_expire
UPDATE sources SET fingerprint = 'stale ' || source;

-- name: sources_find
SELECT source, kind, facts FROM sources WHERE fingerprint = ?;

-- name: sources_list
SELECT fingerprint, source, live FROM sources;

-- name: sources_live
-- Marks a run's tables as the live release's. If they are gone, as after a rollback, the marks stay.
UPDATE sources SET live = list_contains(runs.sources, source)
FROM runs
WHERE run = ? AND list_has_all((SELECT list(source) FROM sources), runs.sources);

-- name: sources_of_run
-- A run's tables or, if they are gone, the last that were live.
SELECT fingerprint, source FROM sources, (
    SELECT sources AS own, list_has_all((SELECT list(source) FROM sources), sources) AS whole
    FROM runs WHERE run = ?
)
WHERE kind = ? AND CASE WHEN whole THEN list_contains(own, source) ELSE live END;

-- name: sources_remove
DELETE FROM sources WHERE source = ?;

-- name: migrations_add
INSERT INTO migrations VALUES (?);

-- name: migrations_applied
SELECT number FROM migrations;

-- name: migrations_create
CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY);
