"""Each arm's margins on the test patients, and its metrics overall and in subgroups."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from doctoragents_local.data.store import query
from doctoragents_local.evaluation.estimate import Interval, difference, intervals
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.base import Metric
from doctoragents_local.evaluation.outcomes.binary import logit
from doctoragents_local.trajectory.calibration import at_threshold
from doctoragents_local.trajectory.choosing import calibrated
from doctoragents_local.trajectory.reader import Reading
from doctoragents_local.trajectory.testing import Testing

Mask = NDArray[np.bool_]


class Scored(BaseModel):
    """An arm's metrics on the test patients, with 95% intervals."""

    metrics: dict[str, Interval]
    subgroups: dict[str, dict[str, Interval]]
    gain: Interval | None  # over the chain alone, in the study's metric
    failed: int  # samples, which count as having the average risk


@dataclass(frozen=True)
class ArmMargins:
    """An arm's log-odds for each test sample, its threshold, and the readings behind them."""

    margin: Array
    threshold: float
    runs: list[Reading]


def arm_margins(testing: Testing, name: str) -> ArmMargins | str:
    """Run an arm on the test patients, or else return why it cannot be run.

    Each arm has its own k, calibration and threshold, all from the validation patients.
    """
    if name == "optimize":
        return _optimized(testing)
    if name in ("tuned", "both") and not testing.tuning:
        return "no adapters suit this release; run  dal trajectory tune"
    session, roles, how = testing.session, testing.roles, testing.arm(name)
    calibrator = testing.release.manifest.calibrator
    if name != testing.released:
        runs = session.runs(f"Calibrating {name}", roles.records, roles.validation, how)
        calibrator = calibrated(roles, runs).calibrator
    runs = session.runs(f"Testing {name}", testing.records, testing.cohort, how)
    return ArmMargins(calibrator.margins(runs), calibrator.threshold, runs)


def _optimized(testing: Testing) -> ArmMargins | str:
    if testing.records is not testing.roles.records:
        return "for other data, run  dal evaluate --data"
    with testing.session.job.store.connect() as db:
        stored = db.sql(query("trajectory_optimized")).pl()
    margin = testing.cohort.join(stored, on=("subject", "time"), how="left", maintain_order="left")["margin"]
    if margin.has_nulls():
        return "no finished search has held out all of these patients; run  dal optimize"
    # It may have been fitted on the validation patients. If calibrated, its Youden's threshold is the mean.
    target = testing.roles.inputs.outcome.target(testing.roles.training)
    return ArmMargins(
        margin.to_numpy(), float(logit(target.mean())) + testing.roles.inputs.outcome.shift(target), []
    )


def score_arm(
    outcome: Outcome, cohort: pl.DataFrame, own: ArmMargins, chain: ArmMargins | None, groups: dict[str, Mask]
) -> Scored:
    """Measure an arm's `own` margins overall, in each subgroup, and against the `chain`'s."""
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
