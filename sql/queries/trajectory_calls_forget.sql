-- A reply can repeat what its prompt quoted, or what its adapter learned.
DELETE FROM trajectory_calls WHERE list_contains(quotes, $1) OR list_contains($2::VARCHAR[], adapter)
