"""Decides which rows of a new extract can be given a prediction, and says why the others cannot."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from doctoragents_local.checks.config_warnings import lost_zeros
from doctoragents_local.checks.reference import ReferenceStats, typical
from doctoragents_local.checks.screen import Screen
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.names import listed
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.errors import HeldBack
from doctoragents_local.evaluation.model import Recipe
from doctoragents_local.release.releases import Release

MOST_REASONS = 20
TRAINED = "The release was trained on this row, so its prediction looks better than it is."
REMEDY = (
    "The extract was held back, and nothing was written.\n"
    "Mend it; or, if this is how the data is, add  --accept,  or name the variable in  ignore  in [retrain]."
)


@dataclass(frozen=True)
class TrainingReference:
    """What a release was trained on, against which the rows to predict are checked."""

    stats: ReferenceStats
    profile: Profile
    used: set[str]  # the variables that its features read

    @classmethod
    def of(cls, release: Release) -> Self:
        """Read it from the release alone."""
        recipe = release.model.recipe
        return cls(ReferenceStats.read(release.path, release.manifest), recipe.profile, _used(recipe))


@dataclass(frozen=True)
class Inspected:
    """What is wrong with an extract as a whole, and with single samples."""

    faults: Sequence[str]  # of the extract as a whole
    doubts: pl.DataFrame  # `sample`, its `note`, and whether that is `general` in the extract
    warnings: list[str]


@dataclass(frozen=True)
class Admitted:
    """Which predictions to leave `blank`, and each sample's note. Both are in the order of the samples."""

    blank: pl.Series
    notes: pl.Series
    warnings: list[str]


def admit(trained: TrainingReference, extract: Extract, samples: Samples, *, accept: bool) -> Admitted:
    """Decide which samples get a prediction. Raises `HeldBack` for a broken extract.

    `accept` lets the extract through, with every doubt that most samples share. A sample that is odd on its
    own stays blank.
    """
    cohort = samples.cohort.select("sample", "subject", "time", "note")
    checked = inspect(trained, extract, samples.take(cohort.filter(pl.col("note").is_null())["sample"]))
    if checked.faults and not accept:
        raise HeldBack("\n".join([*checked.faults, REMEDY]))
    doubts = checked.doubts.group_by("sample").agg(
        doubt=pl.col("note").head(3).str.join(" "), accepted=pl.col("general").all() & accept
    )
    rows = cohort.join(doubts, on="sample", how="left", maintain_order="left")
    blank = rows["note"].is_not_null() | rows["accepted"].eq_missing(False)
    seen = trained.stats.trained_on(cohort) & ~blank
    note = pl.concat_str(
        "note", "doubt", pl.when(seen).then(pl.lit(TRAINED)), separator=" ", ignore_nulls=True
    )
    notes = rows.select(note=note.replace("", None)).to_series()
    warnings = [f"Accepted, though it looks broken: {fault}" for fault in checked.faults]
    return Admitted(blank, notes, [*warnings, *blank_warnings(blank), *checked.warnings])


def blank_warnings(blank: pl.Series) -> list[str]:
    """Warn of the rows that get no prediction, if there are any."""
    if not blank.any():
        return []
    return [f"{blank.sum():,} of {len(blank):,} rows have no prediction. Their  note  says why."]


def inspect(trained: TrainingReference, extract: Extract, samples: Samples) -> Inspected:
    """Check the samples against those that the release was trained on."""
    profile, names = trained.profile, trained.used - set(extract.config.retrain.ignore)
    screen = Screen(trained.stats, profile, names, extract, samples, typical(profile, samples))
    broken, odd = screen.faults(same_population=False), screen.odd
    if not broken:
        odd = pl.concat([odd, screen.lacking])
    # Among a few subjects no fault is certain, but `accept` must still be able to give them a risk.
    half = samples.cohort["subject"].n_unique() / 2
    general = pl.col("name").is_in(list(broken)) | (pl.col("subject").n_unique().over("name") > half)
    said = pl.format('"{}" {}.', pl.col("name").str.head(120), "why")
    zeros = list(lost_zeros(extract, samples.cohort["subject"]))
    faults = [lost.notice for lost in zeros if lost.clear]
    doubts = [odd.select("sample", note=said, general=general)]
    for lost in zeros:
        said = pl.lit(f"{lost.table} has this subject only with other leading zeros.")
        theirs = samples.cohort.filter(pl.col("subject").is_in(lost.subjects.implode()))
        doubts.append(theirs.select("sample", note=said, general=bool(faults) or len(lost.subjects) > half))
    warnings = []
    if unusual := sorted(screen.faults(same_population=True).keys() - broken.keys()):
        warnings.append(
            f"These patients differ widely from those in training, in {listed(unusual)}. "
            "Unless they are a special group, check the export."
        )
    if 2 * (samples.events["ago"] > 2 * profile.span).sum() > samples.events.height:
        warnings.append("Most events are far older than those in training. Are the times right?")
    return Inspected([*faults, *broken.values()][:MOST_REASONS], pl.concat(doubts), warnings)


def _used(recipe: Recipe) -> set[str]:
    """The variables that the features name; or all, where they name none and so find them by a pattern."""
    nodes = ast.walk(ast.parse(recipe.pipeline.features))
    constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
    names = {each.name for each in recipe.profile.variables}
    return {name for name in names if name in constants} or names
