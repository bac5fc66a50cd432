"""Tables and keys that load, but may not mean what their author thinks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from doctoragents_local.data.config import Config
from doctoragents_local.data.durations import unit_in
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.profile import Profile
from doctoragents_local.errors import InputError
from doctoragents_local.notices import Notice


def find_config_warnings(extract: Extract, profile: Profile) -> list[Notice]:
    """Return the likely mistakes in dal.toml. Raises `InputError` for what cannot be meant."""
    config = extract.config
    if config.cohort.match and config.task.prevalence is None:
        raise InputError(
            "dal.toml, cohort match: matching sets the share of cases, so every risk would be too high.\n"
            "Add the outcome's share in your population to [task], such as  prevalence = 0.004"
        )
    seen = {each.name for each in profile.variables if each.coverage}
    for name in set(config.variables.require) - seen:
        raise InputError(
            f'dal.toml, variables require: no sample has "{name}" by its prediction time.\n'
            "Take it out of  require, or check when it is recorded."
        )
    return [*_subjects(extract), *_codes(profile), *_times(config)]


@dataclass(frozen=True)
class LostZeros:
    """Subjects of the cohort who are in a table only with other leading zeros."""

    table: str
    subjects: pl.Series
    clear: bool  # or else 007 and 7 may be two people

    @property
    def notice(self) -> Notice:
        """The warning, with its remedy."""
        return Notice(
            "lost_zeros",
            len(self.subjects),
            f" subjects have no row in {self.table}, which has the same numbers with other leading zeros. "
            "If a spreadsheet dropped the zeros, export it again.",
        )


def lost_zeros(extract: Extract, cohort: pl.Series) -> Iterator[LostZeros]:
    """Find the `cohort`'s subjects whom an event table has only with other leading zeros.

    Either table may be the one that lost them.
    """
    cohort, everyone = cohort.unique(), extract.cohort.rows["subject"].unique()
    zeros_matter = _unpadded(everyone).is_duplicated().any()
    for table in extract.events:
        subjects = table.rows["subject"].unique()
        strangers = subjects.filter(~subjects.is_in(everyone.implode()))
        lacking = cohort.filter(~cohort.is_in(subjects.implode()))
        if len(lost := lacking.filter(_unpadded(lacking).is_in(_unpadded(strangers).implode()))):
            yield LostZeros(table.name, lost, clear=len(lost) >= 5 and not zeros_matter)


def _unpadded(subjects: pl.Series) -> pl.Series:
    return subjects.str.strip_chars_start("0")


def _subjects(extract: Extract) -> Iterator[Notice]:
    cohort = extract.cohort.rows["subject"]
    for lost in lost_zeros(extract, cohort):
        if lost.clear:
            raise InputError(f"{lost.notice}\nIf they are other people, leave them out of it with a  query.")
        yield lost.notice
    for keys, table in zip(extract.config.events, extract.events, strict=True):
        if table.rows.height and not table.rows["subject"].is_in(cohort.implode()).any():
            raise InputError(
                f'{table.name}, column "{keys.subject}": none of its subjects is in the cohort.\n'
                "Name the column that has them, written the same way (007 is not 7), or remove the table."
            )


def _codes(profile: Profile) -> Iterator[Notice]:
    spellings = defaultdict(list)
    for each in profile.variables:
        if not each.static:
            spellings[each.name.casefold()].append(each.name[:60])
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        yield Notice(
            "letter_case",
            f"{len(alike):,} codes occur in several letter cases, which count as different variables, as in "
            f"{alike[0]}. To merge them, use  upper()  in a  query.",
        )


def _times(config: Config) -> Iterator[Notice]:
    cohort, unit = config.cohort, config.task.unit
    names = [cohort.followup]
    if config.task.time_unit:
        names += [table.time for table in (cohort, cohort.outcome, cohort.end, *config.events) if table]
        names += [cohort.until, *(table.available for table in config.events)]
    for name in dict.fromkeys(filter(None, names)):
        if (own := unit_in(name) or unit) != unit:
            yield Notice(
                "time_unit", f'"{name}" is read in {own}, as its name says, and converted to {unit}.'
            )
    if cohort.index and cohort.index.offset and not (cohort.outcome or cohort.followup or cohort.until):
        yield Notice(
            "offset",
            "dal cannot tell who had the outcome, or left, within the offset. They flatter the model: "
            "name the column that says when as  until  in [cohort.index].",
        )
