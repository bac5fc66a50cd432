"""`dal validate`: the paper's protocol, with the whole search repeated inside each outer fold."""

from pathlib import Path

import numpy as np

from doctoragents_local.data.samples import Samples
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.estimate import value_of
from doctoragents_local.evaluation.holdout import record_look
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.splits import Rows
from doctoragents_local.release.manifest import Performance
from doctoragents_local.search.job import open_plan
from doctoragents_local.search.measure import outer_folds
from doctoragents_local.search.options import SearchOptions
from doctoragents_local.search.plan import SearchPlan
from doctoragents_local.search.results import Validated


def validate(folder: Path, options: SearchOptions) -> Validated:
    """Estimate the search's performance by nested cross-validation. Nothing is released."""
    with open_plan("validate", folder, options) as plan:
        run, outcome = plan.run, plan.searcher.outcome
        samples = _choose_samples(plan)
        margin, folds = outer_folds(plan, samples)
        if samples.cohort.height > len(run.split.development):
            record_look(run.store, run.job, run.number())
        values = _metric_by_fold(outcome, samples, margin, folds, run.settings.folds)
        *by_fold, mean, sd = (
            None if np.isnan(x) else x for x in (*values, values.mean(), values.std(ddof=1))
        )
        result = Validated(
            **dict(Performance.of(outcome, samples.cohort, margin, "outer_folds")),
            folds=by_fold,
            mean=mean,
            sd=sd,
            search=run.effort(plan.searcher.llm),
            warnings=tuple(plan.searcher.warnings),
        )
        run.finish(result)
        return result


def _choose_samples(plan: SearchPlan) -> Samples:
    """Return the development samples, or with `--everyone` all, if they are enough for the folds."""
    inputs, settings = plan.run.inputs, plan.run.settings
    samples = inputs.samples
    if locked := samples.cohort.height - len(inputs.split.development):
        if settings.everyone:
            note = "The locked holdout took part, so let this result guide no choice about the model."
        else:
            samples = inputs.development
            note = f"The {locked:,} samples of the locked holdout took no part. --everyone includes them."
        plan.searcher.warnings.append(note)
    subjects, what = inputs.outcome.rarer(inputs.outcome.target(samples.cohort), samples.cohort["group"])
    if subjects < 2 * settings.folds:
        raise InputError(f"Only {subjects} subjects {what}: too few for {settings.folds} folds. Use fewer.")
    return samples


def _metric_by_fold(outcome: Outcome, samples: Samples, margin: Array, folds: Rows, count: int) -> Array:
    """Return the study's metric within each fold: NaN where a fold has none."""
    target = outcome.informed(outcome.target(samples.cohort), margin)
    return np.array(
        [
            value_of(outcome.metrics(target[rows], margin[rows])[outcome.metric], rows.sum())
            for rows in (folds == fold for fold in range(count))
        ]
    )
