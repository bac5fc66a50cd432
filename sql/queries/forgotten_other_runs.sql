-- The runs that are not among these, and did not inherit a profile or a search from one of them.
SELECT run, digest FROM runs WHERE NOT list_has_any(list_append(lineage, run), ?::INTEGER[])
