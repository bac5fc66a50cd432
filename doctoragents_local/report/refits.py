"""How far single predictions move when the released pipeline is fitted on resamples of its patients."""

from itertools import islice

import numpy as np

from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.instability import bootstraps, refitted
from doctoragents_local.evaluation.model import Members, Model
from doctoragents_local.evaluation.splits import stratified_rows
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.progress import Reporter
from doctoragents_local.report.evidence import Instability, Line
from doctoragents_local.report.scored import GROUP

WORK = 12_000_000  # cells of the feature table that the default number of refits goes through
LEAST, MOST = 4, 30
ROWS = 1_000  # whose predictions are followed


def instability(
    runner: Runner, model: Model, samples: Samples, refits: int | None, same_data: bool, reporter: Reporter
) -> Instability:
    """Refit on bootstrap resamples, and measure how far single predictions move.

    On other data than the release's own, the original is a fresh fit on all of it.
    """
    recipe, outcome = model.recipe, model.recipe.outcome
    table, target = model.table(runner, samples), outcome.target(samples.cohort)
    strata = outcome.strata(target)
    refits = refits or min(max(WORK // (table.height * table.width), LEAST), MOST)
    test = stratified_rows(strata, ROWS)
    trains = [] if same_data else [np.arange(table.height)]
    trains += islice(bootstraps(samples.cohort["group"], strata), refits)
    margins = []
    if same_data:
        members = Members(runner, outcome, recipe.pipeline).predict(model.members, table[test])
        margins.append(recipe.ensemble.margin(members) + model.shift)
    reporter.doing("Refitting", f"{refits} resamples")
    margins += refitted(runner, recipe, table, target, trains, test)
    every = np.array([[pair.predicted for pair in outcome.pairs(target[test], margin)] for margin in margins])
    original, *others = every[:, every[0].argmax(axis=0), np.arange(len(test))]  # of the likeliest class
    moves = np.array(others) - original
    groups = np.array_split(original.argsort(), min(max(len(test) // GROUP, 2), 20))
    centres = np.array([np.median(original[rows]) for rows in groups])
    band = centres + np.array([np.quantile(moves[:, rows], [0.5, 0.025, 0.975]) for rows in groups]).T
    return Instability(
        refits=refits,
        same_data=same_data,
        mean=np.abs(moves).mean(),
        most=np.quantile(np.abs(moves), 0.95),
        band=Line.of("refits", centres, *(band if outcome.estimator == "regressor" else band.clip(0, 1))),
    )
