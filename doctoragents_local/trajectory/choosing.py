"""What the validation patients decide: k, the calibration, the threshold, and whether adapters help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from doctoragents_local.errors import HeldBack
from doctoragents_local.evaluation.estimate import value_of
from doctoragents_local.evaluation.holdout import MIN_LOCKED
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import Metric, Outcome
from doctoragents_local.release.manifest import Performance
from doctoragents_local.trajectory.calibration import Calibrator
from doctoragents_local.trajectory.pool import Pool
from doctoragents_local.trajectory.reader import Reading
from doctoragents_local.trajectory.releases import TrajectoryManifest, TrajectoryStore, Tuning
from doctoragents_local.trajectory.roles import Roles
from doctoragents_local.trajectory.session import Session


@dataclass(frozen=True)
class Choice:
    """A k and a calibration, with the margins that they give the validation patients."""

    k: int
    calibrator: Calibrator
    outcome: Outcome
    cohort: pl.DataFrame  # the patients who made the choice, so that its figures are optimistic
    margin: Array

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Each metric on the validation patients, as a function of resampling weights."""
        return self.outcome.metrics(self.outcome.target(self.cohort), self.margin)

    @cached_property
    def performance(self) -> Performance:
        """The validation metrics with their intervals."""
        return Performance.of(self.outcome, self.cohort, self.margin, "holdout")

    def value(self, name: str) -> float:
        """Return one metric's value on the validation patients."""
        return value_of(self.metrics[name], self.cohort.height)


def calibrated(roles: Roles, runs: Sequence[Reading], k: int = 0) -> Choice:
    """Fit the calibration and the threshold to unsampled readings of the validation patients."""
    outcome = roles.inputs.outcome
    target = outcome.target(roles.validation)
    calibrator = Calibrator.fit(runs, target[:, 0], outcome.shift(target))
    return Choice(k, calibrator, outcome, roles.validation, calibrator.margins(runs)[:, None])


def choose(session: Session, roles: Roles, tuning: Tuning | None, pool: Pool, embedder: str) -> Choice:
    """Choose k by the study's metric on the validation patients, the smallest of equals, and calibrate."""
    arm, outcome, best = session.arm(tuning, pool, embedder), roles.inputs.outcome, None
    for k in sorted({min(k, len(pool)) for k in roles.config.trajectory.neighbours}):
        doing = f"Validating {f'adapters {tuning.number}' if tuning else 'the pool'} with k = {k}"
        runs = session.runs(doing, roles.records, roles.validation, replace(arm, k=k))
        if sum(bool(run.failure) for run in runs) * 2 > len(runs):
            raise HeldBack(f"{session.warnings[-1]}\nNothing was released. Use a more capable model.")
        choice = calibrated(roles, runs, k)
        if best is None or outcome.better(choice.value(outcome.metric), best.value(outcome.metric)) > 0:
            best = choice
    assert best
    return best


def write_release(
    session: Session,
    roles: Roles,
    tuning: Tuning | None,
    pool: Pool,
    embedder: str,
    choice: Choice,
    *,
    accept: bool = False,
) -> int:
    """Write the choice as a release, and return its number.

    Raises `HeldBack` if it does no better than chance, unless told to `accept` that.
    """
    if choice.performance.useless and not accept:
        raise HeldBack(
            f"{choice.performance.chance}\nNothing was released, but the replies are kept. Use a "
            "more capable model or, to release it all the same, run  dal trajectory learn --accept"
        )
    outcome, validation = roles.inputs.outcome, roles.validation
    count, what = outcome.rarer(outcome.target(validation), validation["group"])
    if count < MIN_LOCKED:
        session.warnings.append(
            f"Only {count} validation subjects {what}, so k, the calibration and the threshold are uncertain."
        )
    if choice.performance.chance:
        session.warnings.insert(0, choice.performance.chance)
    store = TrajectoryStore(session.folder)
    manifest = TrajectoryManifest(
        config=roles.config,
        method=session.method,
        model=session.model,
        embedder=embedder,
        k=choice.k,
        calibrator=choice.calibrator,
        tuning=tuning,
        validation_auroc=choice.performance.metrics["auroc"],
    )
    tuned_on = store.tuned_on(tuning) if tuning else set()
    return store.add_release(manifest, pool, {*pool.table["subject"], *validation["subject"], *tuned_on})


def promote_or_stage(
    store: TrajectoryStore, number: int, *, instead_of: int | None, stage: bool
) -> list[str]:
    """Make a release live, or else stage it and return why. `instead_of` was live when the job began."""
    releases = store.releases
    if number == releases.live() or (not stage and releases.promote(number, instead_of)):
        return []
    releases.stage(number)
    return [
        "You asked for it to be staged." if stage else "Someone chose another release while this job ran."
    ]


def of_training(pool: Pool, roles: Roles) -> Pool:
    """Return the pool without those who do not train today, as after a lost database redraws the roles."""
    return Pool(pool.table.filter(pl.col("subject").is_in(roles.training["subject"].implode())))
