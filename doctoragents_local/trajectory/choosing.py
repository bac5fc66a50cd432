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
    k: int
    calibrator: Calibrator
    outcome: Outcome
    cohort: pl.DataFrame  # the patients who made the choice, so that its figures are optimistic
    margin: Array

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return self.outcome.metrics(self.outcome.target(self.cohort), self.margin)

    @cached_property
    def performance(self) -> Performance:
        return Performance.of(self.outcome, self.cohort, self.margin, "holdout")

    def value(self, name: str) -> float:
        return value_of(self.metrics[name], self.cohort.height)


def calibrated(roles: Roles, runs: Sequence[Reading], k: int = 0) -> Choice:
    """From ordinary runs of the validation patients."""
    outcome = roles.inputs.outcome
    target = outcome.target(roles.validation)
    calibrator = Calibrator.fit(runs, target[:, 0], outcome.shift(target))
    return Choice(k, calibrator, outcome, roles.validation, calibrator.margins(runs)[:, None])


def choose(session: Session, roles: Roles, tuning: Tuning | None, pool: Pool, embedder: str) -> Choice:
    """The best k by the study's metric; the smallest of equals."""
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


def publish(
    session: Session,
    roles: Roles,
    tuning: Tuning | None,
    pool: Pool,
    embedder: str,
    choice: Choice,
    *,
    accept: bool = False,
) -> int:
    """Make the choice the live release. One that does no better than chance needs a person to `accept` it."""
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
    shelf = TrajectoryStore(session.folder)
    manifest = TrajectoryManifest(
        config=roles.config,
        method=session.method,
        model=session.model,
        embedder=embedder,
        k=choice.k,
        calibrator=choice.calibrator,
        tuning=tuning,
    )
    tuned_on = shelf.tuned_on(tuning) if tuning else set()
    return shelf.publish(manifest, pool, {*pool.table["subject"], *validation["subject"], *tuned_on})


def of_training(pool: Pool, roles: Roles) -> Pool:
    """A release's pool with only the subjects who train today. A lost database has roles drawn again."""
    return Pool(pool.table.filter(pl.col("subject").is_in(roles.training["subject"].implode())))
