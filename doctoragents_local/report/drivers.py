"""What drives the released model: SHAP values, and the definition of each leading feature."""

import numpy as np
import polars as pl

from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.evaluation.explanation import explain
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import FeatureTable, Model
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.splits import stratified_rows
from doctoragents_local.pipeline.definitions import define, purpose
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.pipeline.pipeline import library
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.report.evidence import Drivers, Feature
from doctoragents_local.report.privacy import FEWEST, pools, undated

ROWS = 300
BUDGET = 100_000  # predictions, for each member whose values are sampled
CARDS = 10
DEFINED = 20  # of the leading features, and as many again of those that the search added


def drivers(
    runner: Runner, model: Model, samples: Samples, known: FeatureTable | None = None
) -> tuple[Drivers, list[str]]:
    """Rank the features by mean absolute SHAP value, and describe the leading ones.

    Also returns the variables that those read.
    """
    recipe, cohort = model.recipe, samples.cohort
    outcome, pipeline = recipe.outcome, recipe.pipeline
    rows = stratified_rows(outcome.strata(outcome.target(cohort)), ROWS)
    table = model.table(runner, samples.take(cohort["sample"][rows]), known)[rows.argsort().argsort()]
    found = explain(runner, model, table, BUDGET)
    reached = np.flatnonzero(~np.isnan(found.values).any(axis=(1, 2)))
    values, subjects = found.values[reached], cohort["subject"][rows[reached]]
    sizes = np.abs(values).mean(axis=(0, 2))
    order = np.argsort(-sizes, kind="stable")
    shown = int(np.abs(values).sum(axis=(0, 1)).argmax())  # the class that the features move most
    parts, built_in = [column_parts(name) for name in table.columns], library("features").functions
    added = [
        i for i in order[DEFINED:] if parts[i][0] not in built_in and not parts[i][0].startswith("clinical_")
    ]
    features, variables = [], []
    for i in [*order[:DEFINED], *added[:DEFINED]]:
        column, rank = table.to_series(i), int(np.flatnonzero(order == i)[0]) + 1
        function, label = parts[i]
        definition = define(pipeline, recipe.profile, column.name)
        moves, ranks = values[:, i, shown], _ranks(column.gather(reached))
        variables += definition.variables
        features.append(
            Feature(
                **{key: getattr(definition, key) for key in ("words", "why", "code", "built_in")},
                rank=rank,
                label=label,
                function=function,
                size=sizes[i],
                share=sizes[i] / (sizes.sum() or 1),
                coverage=_coverage(column),
                direction=_correlation(ranks, _ranks(pl.Series(moves))),
                absence=_absence(moves, np.isnan(ranks)),
                dots=_dots(moves, ranks, subjects) if rank <= CARDS else [],
            )
        )
    models = pipeline.module("model")
    return Drivers(
        samples=len(values),
        scale=outcome.scale,
        shown_class=undated(outcome.classes[shown]) if isinstance(outcome, Multiclass) else "",
        members=[
            (name, purpose(models.text(name)), weight, found.exact[name])
            for name, weight in recipe.ensemble.weights.items()
        ],
        ranked=[(*parts[i][::-1], sizes[i]) for i in order],
        features=features,
    ), variables


def _coverage(column: pl.Series) -> str:
    if 0 < column.count() < FEWEST:
        return f"fewer than {FEWEST}"
    if 0 < column.null_count() < FEWEST:
        return "nearly all"
    share = column.count() / len(column)  # rounded, or Table 1's small counts could be worked out from it
    return {0.0: "none", 1.0: "all"}.get(share) or f"about {min(max(round(share * 20), 1), 19) * 5}%"


def _ranks(values: pl.Series) -> Array:
    """From 0 to 1, and NaN where missing."""
    ranks = values.rank().cast(pl.Float64).to_numpy()
    least, most = (np.nanmin(ranks), np.nanmax(ranks)) if values.count() else (0, 0)
    result: Array = (ranks - least) / ((most - least) or 1)
    return result


def _correlation(a: Array, b: Array) -> float | None:
    known = ~np.isnan(a)
    if known.sum() < FEWEST or not (a[known].std() and b[known].std()):
        return None
    return float(np.corrcoef(a[known], b[known])[0, 1])


def _absence(moves: Array, missing: Mask) -> float | None:
    if min(missing.sum(), (~missing).sum()) < FEWEST:
        return None
    return float(moves[missing].mean() - moves[~missing].mean())


def _dots(moves: Array, ranks: Array, subjects: pl.Series) -> list[tuple[float, float | None]]:
    """One for each pool of like contributions: its median sample's. Single samples' could be counted."""
    order = np.lexsort((ranks, moves))
    pool, dots = pools(order.argsort(), subjects, [np.ones(len(moves), bool)]), []
    for rows in np.split(order, np.flatnonzero(np.diff(pool)) + 1):
        move, rank = (np.sort(each[rows])[len(rows) // 2] for each in (moves, ranks))
        dots.append((float(f"{move:.3g}"), None if np.isnan(rank) else round(rank * 8) / 8))
    return dots
