"""`dal trajectory evaluate`: every arm and baseline on patients that none of them has learned from."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from doctoragents_local.data.profile import build_profile
from doctoragents_local.evaluation.holdout import MIN_LOCKED
from doctoragents_local.jobs.options import Data
from doctoragents_local.report.subgroups import subgroup_levels
from doctoragents_local.report.trajectory_pages import write_evaluation
from doctoragents_local.trajectory.curves import Point, pool_curves
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.scoring import Mask, Scored, arm_margins, score_arm
from doctoragents_local.trajectory.session import ReaderResult
from doctoragents_local.trajectory.testing import ARMS, Testing, open_testing


class Size(BaseModel):
    """How many samples were tested, and how many of them are cases."""

    samples: int
    cases: int


class TrajectoryEvaluated(ReaderResult):
    """Each arm of a release, measured on the same unseen patients."""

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


def evaluate(
    folder: Path, options: ReaderOptions, *, data: Data | None, release: int | None, arms: Collection[str]
) -> TrajectoryEvaluated:
    """Measure the `arms`, by default all, and write the page with their curves."""
    asked = arms or ARMS
    with open_testing(folder, options, asked, number=release, data=data) as testing:
        session, cohort, outcome = testing.session, testing.cohort, testing.roles.inputs.outcome
        groups = _subgroups(testing)
        found, missing = {}, {}
        for name in asked:
            margins = arm_margins(testing, name)
            if isinstance(margins, str):
                missing[name] = margins
            else:
                found[name] = margins
        y = testing.roles.labels(cohort)
        count, what = outcome.rarer(y[:, None], cohort["group"])
        if count < MIN_LOCKED:
            session.warnings.append(f"Only {count} test subjects {what}, so these figures are unreliable.")
        scored = {
            name: score_arm(outcome, cohort, each, found.get("chain"), groups) for name, each in found.items()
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
            arms=scored,
            missing=missing,
            pool_curves=pool_curves(testing.pool, retrieving.runs, y, ks) if retrieving else [],
            page=folder / "trajectory" / "evaluation.html",
            data=testing.records.extract.digest,
        )
        write_evaluation(
            session, result, y, {name: [run.expected for run in each.runs] for name, each in found.items()}
        )
        return result


def _subgroups(testing: Testing) -> dict[str, Mask]:
    """Return the test samples in each level of each subgroup, cut as a tabular report cuts them."""
    config, cohort = testing.roles.config, testing.cohort
    if not config.report.subgroups:
        return {}
    samples = testing.records.samples.take(cohort["sample"])
    profile, everyone = build_profile(samples), np.ones(cohort.height, np.bool_)
    levels, unknown = subgroup_levels(
        config, testing.root, cohort, profile, profile.prepare(samples), everyone
    )
    testing.session.warnings += unknown
    return {
        f"{name}: {level}": column.eq_missing(level).to_numpy()
        for name, column in levels.items()
        for level in column.drop_nulls().unique().sort()
    }
