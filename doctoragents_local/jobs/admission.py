"""Which rows of a new extract can be given an honest risk, and why the others cannot."""

import ast
from dataclasses import dataclass

import polars as pl

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.names import listed
from doctoragents_local.data.samples import Samples
from doctoragents_local.errors import HeldBack
from doctoragents_local.evaluation.model import Recipe
from doctoragents_local.jobs.checks.screen import Screen
from doctoragents_local.jobs.checks.slips import lost_zeros
from doctoragents_local.jobs.nightly.intake import Intake, typical
from doctoragents_local.release.contents import Release

MOST_REASONS = 20
TRAINED = "The release was trained on this row, so its prediction looks better than it is."
REMEDY = (
    "The extract was held back, and nothing was written.\n"
    "Mend it; or, if this is how the data is, add  --accept,  or name the variable in  ignore  in [retrain]."
)


@dataclass(frozen=True)
class Inspected:
    then: Intake
    faults: list[str]  # of the extract as a whole
    doubts: pl.DataFrame  # `sample`, its `note`, and whether that is `general` in the extract
    warnings: list[str]


@dataclass(frozen=True)
class Admitted:
    """Both series are in the order of the samples."""

    blank: pl.Series
    notes: pl.Series
    warnings: list[str]


def admit(release: Release, extract: Extract, samples: Samples, *, accept: bool) -> Admitted:
    """Raises `HeldBack` for a broken extract. To `accept` it lets general doubts pass, but no lone one."""
    cohort = samples.cohort.select("sample", "subject", "time", "note")
    checked = inspect(release, extract, samples.take(cohort.filter(pl.col("note").is_null())["sample"]))
    if checked.faults and not accept:
        raise HeldBack("\n".join([*checked.faults, REMEDY]))
    doubts = checked.doubts.group_by("sample").agg(
        doubt=pl.col("note").head(3).str.join(" "), accepted=pl.col("general").all() & accept
    )
    rows = cohort.join(doubts, on="sample", how="left", maintain_order="left")
    blank = rows["note"].is_not_null() | rows["accepted"].eq_missing(False)
    trained = checked.then.trained_on(cohort) & ~blank
    note = pl.concat_str(
        "note", "doubt", pl.when(trained).then(pl.lit(TRAINED)), separator=" ", ignore_nulls=True
    )
    notes = rows.select(note=note.replace("", None)).to_series()
    warnings = [f"Accepted, though it looks broken: {fault}" for fault in checked.faults]
    return Admitted(blank, notes, [*warnings, *blank_warnings(blank), *checked.warnings])


def blank_warnings(blank: pl.Series) -> list[str]:
    if not blank.any():
        return []
    return [f"{blank.sum():,} of {len(blank):,} rows have no prediction. Their  note  says why."]


def inspect(release: Release, extract: Extract, samples: Samples) -> Inspected:
    """Check the samples against those that the release was trained on."""
    then, recipe = Intake.read(release.path, release.manifest), release.model.recipe
    names = _used(recipe) - set(extract.config.retrain.ignore)
    screen = Screen(then, recipe.profile, names, extract, samples, typical(recipe.profile, samples))
    broken, odd = screen.faults(same_population=False), screen.odd
    if not broken:
        odd = pl.concat([odd, screen.lacking])
    # Among a few subjects no fault is certain, but `accept` must still be able to give them a risk.
    half = samples.cohort["subject"].n_unique() / 2
    general = pl.col("name").is_in(list(broken)) | (pl.col("subject").n_unique().over("name") > half)
    said = pl.format('"{}" {}.', pl.col("name").str.head(120), "why")
    zeros = list(lost_zeros(extract, samples.cohort["subject"]))
    faults = [str(lost) for lost in zeros if lost.clear]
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
    if 2 * (samples.events["ago"] > 2 * recipe.profile.span).sum() > samples.events.height:
        warnings.append("Most events are far older than those in training. Are the times right?")
    return Inspected(then, [*faults, *broken.values()][:MOST_REASONS], pl.concat(doubts), warnings)


def _used(recipe: Recipe) -> set[str]:
    """The variables that the features name; or all, where they name none and so find them by a pattern."""
    nodes = ast.walk(ast.parse(recipe.pipeline.features))
    constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
    names = {each.name for each in recipe.profile.variables}
    return {name for name in names if name in constants} or names
