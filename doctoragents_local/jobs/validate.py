"""The paper's protocol: the whole search repeated inside each outer fold."""

from pathlib import Path
from typing import Any

import numpy as np

from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.estimate import value_of
from doctoragents_local.evaluation.holdout import record_look
from doctoragents_local.release.manifest import Performance
from doctoragents_local.search.context import open_run
from doctoragents_local.search.results import Validated


def validate(folder: Path, options: dict[str, Any]) -> Validated:
    with open_run("validate", folder, options) as (searcher, samples):
        run, outcome = searcher.run, searcher.outcome
        if locked := samples.cohort.height - len(run.split.development):
            if run.settings.everyone:
                note = "The locked holdout took part, so let this result guide no choice about the model."
            else:
                samples = searcher.development
                note = f"The {locked:,} samples of the locked holdout took no part. --everyone includes them."
            searcher.warnings.append(note)
        target = outcome.target(samples.cohort)
        subjects, what = outcome.rarer(target, samples.cohort["group"])
        if subjects < 2 * run.settings.folds:
            raise InputError(
                f"Only {subjects} subjects {what}: too few for {run.settings.folds} folds. Use fewer."
            )
        margin, parts = searcher.outer_folds(samples)
        if locked and run.settings.everyone:
            record_look(run.store, run.job, run.number())
        target = outcome.informed(target, margin)
        values = np.array(
            [
                value_of(outcome.metrics(target[rows], margin[rows])[outcome.metric], rows.sum())
                for rows in (parts == fold for fold in range(run.settings.folds))
            ]
        )
        *folds, mean, sd = (None if np.isnan(x) else x for x in (*values, values.mean(), values.std(ddof=1)))
        performance = Performance.of(outcome, samples.cohort, margin, "outer_folds")
        effort = run.effort(searcher.llm)
        result = Validated(
            **dict(performance),
            folds=folds,
            mean=mean,
            sd=sd,
            search=effort,
            warnings=tuple(searcher.warnings),
        )
        run.finish(result)
        return result
