SELECT run, step, position, trial FROM trials
WHERE run IN (SELECT run FROM runs WHERE list_contains(lineage, $run)) AND search = $search AND step >= $step
