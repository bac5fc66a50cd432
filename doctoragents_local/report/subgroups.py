"""The subgroups that dal.toml names: by a variable, or by a column of the cohort that is no feature."""

from pathlib import Path

import polars as pl

from doctoragents_local.data.cohort import cohort_columns, parse_cohort
from doctoragents_local.data.config import Config, Variables
from doctoragents_local.data.folder import Folder
from doctoragents_local.data.names import suggestion
from doctoragents_local.data.profile import Profile
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.report import characteristics

LEVELS = 12


def subgroup_levels(
    config: Config,
    root: Path,
    cohort: pl.DataFrame,
    profile: Profile,
    prepared: tuple[pl.DataFrame, pl.DataFrame],
    tested: Mask,
) -> tuple[dict[str, pl.Series], list[str]]:
    """Return each subgroup's level for the `tested` rows, and a warning for each name that is unknown.

    `prepared` holds the cohort's events and static values as the profile prepares them, and `root` its files.
    """
    variables = {each.name: each for each in reversed(profile.variables)}
    levels, warnings = {}, []
    for name in config.report.subgroups:
        try:
            values = (
                characteristics.latest(variables[name], *prepared)
                if name in variables
                else cohort_column(config, root, cohort, name)
            )
        except InputError:
            warnings.append(unknown(name, profile))
        else:
            levels[name] = characteristics.levels(
                values.filter(tested), cohort["subject"].filter(tested), LEVELS
            )
    return levels, warnings


def unknown(name: str, profile: Profile) -> str:
    """Word the warning for a subgroup that names nothing."""
    hint = suggestion(name, (each.name for each in profile.variables))
    return f'dal.toml, report subgroups: "{name}" is no variable, and no column of the cohort.{hint}'


def cohort_column(config: Config, root: Path, cohort: pl.DataFrame, name: str) -> pl.Series:
    """Read a column of the cohort for each sample, as a static one would be. Nothing is trained on it."""
    table = config.cohort.model_copy(update={"static": (name,)})
    config = config.model_copy(update={"cohort": table, "variables": Variables()})
    raw = Folder(root, {}).table(table, cohort_columns(config, labelled=True))
    rows = parse_cohort(raw, config, labelled=True).rows.select(
        "subject",
        pl.col("time") / config.task.ticks,
        value=pl.col("static").str.json_decode(pl.Struct({name: pl.String})).struct[0],
    )
    key = ["subject", "time"]
    words = cohort.join(rows.unique(key), on=key, how="left", maintain_order="left")["value"]
    numbers = words.cast(pl.Float64, strict=False)
    return numbers if numbers.count() == words.count() else words
