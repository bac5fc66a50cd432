"""Who trains, who validates and who tests. A subject's role is for good."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from doctoragents_local.checks.findings import examine
from doctoragents_local.checks.inputs import Inputs, read_inputs
from doctoragents_local.data.config import Config, load_config
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.holdout import fill_sides
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.survival import FollowedBinary
from doctoragents_local.evaluation.splits import stratified_rows
from doctoragents_local.release.frozen_config import changed_keys
from doctoragents_local.trajectory.record import Records
from doctoragents_local.trajectory.releases import TrajectoryRelease

ROLES = ("training", "validation", "test")
VALIDATION, TEST = ROLES.index("validation"), ROLES.index("test")


@dataclass(frozen=True)
class Roles:
    """A study's labelled samples, split into training, validation and test."""

    inputs: Inputs
    records: Records
    training: pl.DataFrame  # rows of the cohort
    validation: pl.DataFrame
    test: pl.DataFrame
    decided: pl.DataFrame  # subject and role, for those who had none

    @property
    def config(self) -> Config:
        """The study's dal.toml, as a reader of notes sees it."""
        return self.inputs.extract.config

    def labels(self, cohort: pl.DataFrame) -> Array:
        """Return each row's outcome, 0 or 1."""
        return self.inputs.outcome.target(cohort)[:, 0]

    def some(self, cohort: pl.DataFrame, limit: int | None) -> pl.DataFrame:
        """Return at most `limit` rows, with cases and controls in proportion."""
        return (
            cohort[np.sort(stratified_rows(self.labels(cohort).astype(np.int64), limit))] if limit else cohort
        )

    def save(self, store: Store) -> None:
        """Store the new roles. Call it before any patient is read, so that no result can bear on them."""
        with store.connect() as db:
            self.inputs.split.save(db)
            db.register("incoming", self.decided)
            db.execute(query("trajectory_roles_add"))


def notes_config(folder: Path) -> Config:
    """Load dal.toml for a reader of notes, and refuse an outcome that is not binary."""
    config = load_config(folder).for_notes()
    if config.task.outcome != "binary":
        raise InputError(
            f"dal trajectory answers binary questions, and this outcome is {config.task.outcome}."
        )
    return config


def read_roles(folder: Path, release: TrajectoryRelease | None = None) -> Roles:
    """Read the study's data, and give each new subject a role.

    It refuses a `release` that learned from another question, or from records that were made another way.
    """
    config, store = notes_config(folder), Store(folder)
    if release:
        _check_unchanged(config, release)
    inputs = read_inputs(folder, config, store)
    examine(inputs).stop_on_leaks()
    inputs = _with_known_outcomes(inputs)
    cohort = inputs.samples.cohort.join(_known(store), on="subject", how="left", maintain_order="left")
    cohort = cohort.with_columns(stratum=inputs.outcome.strata(inputs.outcome.target(cohort)))
    role, locked = pl.col("role"), ~pl.col("sample").is_in(inputs.split.development.implode())
    if config.holdout.by == "latest":  # that holdout moves on, and those who leave it get a new role
        cohort = cohort.with_columns(role=pl.when(locked | (role != TEST)).then(role))
    cohort = cohort.with_columns(new=role.is_null(), role=pl.when(locked).then(TEST).otherwise(role))
    # A new subject follows their group. Matched sets are drawn again at each load, so most come to mix roles.
    matched = bool(config.cohort.match)
    usual = role.drop_nulls().mode().min() if matched else role.max()
    cohort = cohort.with_columns(side=usual.over("group"))
    # Without a holdout, `dal optimize` tests in outer folds. Reading everyone five times would cost too much.
    shares = {
        TEST: 0.0 if len(inputs.split.holdout) else config.trajectory.test,
        VALIDATION: config.trajectory.validation,
    }
    sides = fill_sides(cohort["group"], cohort["stratum"].to_numpy(), cohort["side"], shares)
    cohort = cohort.with_columns(role=role.fill_null(sides))
    # Nobody is scored by what was learned from their own group. A matched set's members are strangers.
    usable = cohort if matched else cohort.filter(role == role.min().over("group"))
    parts = [usable.filter(role=at).select(inputs.samples.cohort.columns) for at in range(len(ROLES))]
    for name, part in zip(ROLES, parts, strict=True):
        if len(np.unique(inputs.outcome.target(part))) < 2:
            raise InputError(
                f"The {name} patients would not hold both outcomes.\n"
                "Add patients, or change  validation  and  test  in [trajectory]."
            )
    decided = cohort.filter("new").select("subject", role.replace_strict(dict(enumerate(ROLES)))).unique()
    return Roles(inputs, Records(inputs.extract, inputs.samples), parts[0], parts[1], parts[2], decided)


def _with_known_outcomes(inputs: Inputs) -> Inputs:
    """Without those lost before the horizon, whom a reader cannot learn from.

    That leaves too many cases, so risks are corrected to the cumulative incidence, as to a prevalence.
    """
    outcome, cohort = inputs.outcome, inputs.samples.cohort
    if not isinstance(outcome, FollowedBinary):
        return inputs
    known = cohort.drop_nulls("label")["sample"]
    incidence = outcome.incidence(outcome.target(cohort)) if len(known) < cohort.height else None
    return replace(inputs, samples=inputs.samples.take(known), outcome=outcome.without_followup(incidence))


def _check_unchanged(config: Config, release: TrajectoryRelease) -> None:
    tables, ignored = {"task", "cohort", "events", "variables"}, {"require", "allow"}
    if keys := changed_keys(release.manifest.config, config, tables, ignored):
        raise InputError(
            f"dal.toml has changed since trajectory release {release.number} was made: {', '.join(keys)}.\n"
            "Put it back, or make a new release:  dal trajectory learn"
        )


def _known(store: Store) -> pl.DataFrame:
    rows = []
    if store.exists:
        with store.connect() as db:
            rows = [
                (who, ROLES.index(role))
                for who, role in db.execute(query("trajectory_roles_read")).fetchall()
            ]
    return pl.DataFrame(rows, schema={"subject": pl.String, "role": pl.Int32}, orient="row")
