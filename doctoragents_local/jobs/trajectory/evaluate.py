"""Every arm and baseline on patients that none of them has learned from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from doctoragents_local.data.profile import build_profile
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.estimate import Interval, intervals
from doctoragents_local.evaluation.holdout import MIN_LOCKED
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.base import Metric
from doctoragents_local.evaluation.outcomes.binary import logit
from doctoragents_local.evaluation.paired import difference
from doctoragents_local.report.characteristics import latest, levels
from doctoragents_local.report.subgroups import LEVELS, cohort_column, unknown
from doctoragents_local.report.trajectory_pages import write_evaluation
from doctoragents_local.trajectory.calibration import at_threshold
from doctoragents_local.trajectory.choosing import calibrated
from doctoragents_local.trajectory.curves import Point, pool_curves
from doctoragents_local.trajectory.reader import Reading
from doctoragents_local.trajectory.session import Options, ReaderResult
from doctoragents_local.trajectory.testing import ARMS, Testing, open_testing

Mask = NDArray[np.bool_]


class Scored(BaseModel):
    metrics: dict[str, Interval]
    subgroups: dict[str, dict[str, Interval]]
    gain: Interval | None  # over the chain alone, in the study's metric
    failed: int  # samples, which count as having the average risk


class Size(BaseModel):
    samples: int
    cases: int


class TrajectoryEvaluated(ReaderResult):
    release: int
    adapters: int | None
    adopted: bool
    k: int
    metric: str
    test: Size
    subgroups: dict[str, Size]
    arms: dict[str, Scored]
    missing: dict[str, str]  # arms, and why
    pool_curves: list[Point]
    page: Path
    data: str


@dataclass(frozen=True)
class _Margins:
    margin: Array
    threshold: float
    runs: list[Reading]


def evaluate(folder: Path, options: Options) -> TrajectoryEvaluated:
    asked = list(options.get("arms") or ARMS)
    with open_testing(folder, options, asked) as testing:
        session, cohort, outcome = testing.session, testing.cohort, testing.roles.inputs.outcome
        groups = dict(_subgroups(testing))
        found, missing = {}, {}
        for name in asked:
            margins = _optimized(testing) if name == "optimize" else _margins(testing, name)
            if isinstance(margins, str):
                missing[name] = margins
            else:
                found[name] = margins
        y = testing.roles.labels(cohort)
        count, what = outcome.rarer(y[:, None], cohort["group"])
        if count < MIN_LOCKED:
            session.warnings.append(f"Only {count} test subjects {what}, so these figures are unreliable.")
        arms = {
            name: _scored(outcome, cohort, each, found.get("chain"), groups) for name, each in found.items()
        }
        retrieving = found.get("pool") or found.get("both")
        ks = sorted(testing.roles.config.trajectory.neighbours)
        result = TrajectoryEvaluated(
            **session.facts,
            release=testing.release.number,
            adapters=testing.tuning.number if testing.tuning else None,
            adopted=testing.release.manifest.tuning is not None,
            k=testing.release.manifest.k,
            metric=outcome.metric,
            test=Size(samples=len(y), cases=int(y.sum())),
            subgroups={
                name: Size(samples=int(rows.sum()), cases=int(y[rows].sum())) for name, rows in groups.items()
            },
            arms=arms,
            missing=missing,
            pool_curves=pool_curves(testing.pool, retrieving.runs, y, ks) if retrieving else [],
            page=folder / "trajectory" / "evaluation.html",
            data=testing.records.extract.digest,
        )
        write_evaluation(
            session, result, y, {name: [run.expected for run in each.runs] for name, each in found.items()}
        )
        return result


def _margins(testing: Testing, name: str) -> _Margins | str:
    """Each arm has its own k, calibration and threshold, all from the validation patients."""
    if name in ("tuned", "both") and not testing.tuning:
        return "no adapters suit this release; run  dal trajectory tune"
    session, roles, how = testing.session, testing.roles, testing.arm(name)
    calibrator = testing.release.manifest.calibrator
    if name != testing.released:
        runs = session.runs(f"Calibrating {name}", roles.records, roles.validation, how)
        calibrator = calibrated(roles, runs).calibrator
    runs = session.runs(f"Testing {name}", testing.records, testing.cohort, how)
    return _Margins(calibrator.margins(runs), calibrator.threshold, runs)


def _optimized(testing: Testing) -> _Margins | str:
    if testing.records is not testing.roles.records:
        return "for other data, run  dal evaluate --data"
    with Store(testing.session.folder).connect() as db:
        stored = db.sql(query("trajectory_optimized")).pl()
    margin = testing.cohort.join(stored, on=("subject", "time"), how="left", maintain_order="left")["margin"]
    if margin.has_nulls():
        return "no finished search has held out all of these patients; run  dal optimize"
    # It may have been fitted on the validation patients. If calibrated, its Youden's threshold is the mean.
    target = testing.roles.inputs.outcome.target(testing.roles.training)
    return _Margins(
        margin.to_numpy(), float(logit(target.mean())) + testing.roles.inputs.outcome.shift(target), []
    )


def _scored(
    outcome: Outcome, cohort: pl.DataFrame, own: _Margins, chain: _Margins | None, groups: dict[str, Mask]
) -> Scored:
    target = outcome.target(cohort)
    y, margin = target[:, 0], own.margin[:, None]
    flagged = (own.margin >= own.threshold).astype(np.float64)
    metrics = outcome.metrics(target, margin) | at_threshold(y, flagged, np.exp(y * outcome.shift(target)))
    fixed = outcome.fixed_classes(target)

    def within(rows: Mask) -> dict[str, Interval]:
        """By weights, so that a subgroup keeps the whole sample's correction for prevalence."""
        found = intervals(
            {name: partial(_among, metric, rows) for name, metric in metrics.items()},
            cohort["group"],
            fixed=fixed,
        )
        if len(set(y[rows])) < 2:
            found |= dict.fromkeys(("auprc", "f1"), Interval(value=None, low=None, high=None))
        return found

    return Scored(
        metrics=intervals(metrics, cohort["group"], fixed=fixed),
        subgroups={name: within(rows) for name, rows in groups.items()},
        gain=difference(outcome, cohort, margin, chain.margin[:, None])
        if chain and chain is not own
        else None,
        failed=sum(bool(run.failure) for run in own.runs),
    )


def _among(metric: Metric, rows: Mask, weights: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return metric(weights * rows)


def _subgroups(testing: Testing) -> Iterator[tuple[str, Mask]]:
    """As the report cuts them."""
    config, samples = testing.roles.config, testing.records.samples.take(testing.cohort["sample"])
    if not config.report.subgroups:
        return
    profile = build_profile(samples)
    variables, prepared = {each.name: each for each in reversed(profile.variables)}, profile.prepare(samples)
    for name in config.report.subgroups:
        try:
            values = (
                latest(variables[name], *prepared)
                if name in variables
                else cohort_column(config, testing.root, testing.cohort, name)
            )
        except InputError:
            testing.session.warnings.append(unknown(name, profile))
            continue
        column = levels(values, testing.cohort["subject"], LEVELS)
        for level in column.drop_nulls().unique().sort():
            yield f"{name}: {level}", column.eq_missing(level).to_numpy()
