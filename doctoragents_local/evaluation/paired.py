"""How much better one set of predictions is than another, on the same samples."""

import polars as pl

from doctoragents_local.evaluation.estimate import Interval, intervals
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome


def difference(
    outcome: Outcome, cohort: pl.DataFrame, new: Array, old: Array, *, out_of_fold: bool = False
) -> Interval:
    """In the study's metric, positive where `new` is better. Both are scored on the same resamples."""
    target = outcome.informed(outcome.target(cohort), new)
    ours, theirs = (outcome.metrics(target, margin)[outcome.metric] for margin in (new, old))
    gain = {"gain": lambda weights: outcome.better(ours(weights), theirs(weights))}
    return intervals(gain, cohort["group"], out_of_fold=out_of_fold, fixed=outcome.fixed_classes(target))[
        "gain"
    ]
