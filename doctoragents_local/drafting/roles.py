"""Which table is the cohort, and which columns say who and when."""

from doctoragents_local.data.names import spaced
from doctoragents_local.drafting import naming as n
from doctoragents_local.drafting.naming import means, named
from doctoragents_local.drafting.sheets import Keyed, Sheet
from doctoragents_local.evaluation.outcomes.multiclass import MAX_CLASSES


def labels(sheet: Sheet) -> list[str]:
    """The columns that could be the label, by their names."""
    fit = [
        name
        for name in sheet.text.columns
        if name not in sheet.dates
        and not means(name, n.FOLLOWUP, n.IDENTIFIER)
        and (name in sheet.numbers or sheet.text[name].n_unique() <= MAX_CLASSES)
    ]
    return named(fit, n.LABEL) or named(fit, n.OUTCOME)


def find_cohort(sheets: list[Sheet]) -> Keyed:
    """Choose the sheet that looks most like the cohort, by its label, prediction time and name."""

    def standing(table: Keyed) -> tuple[bool, ...]:
        return (
            bool(named(labels(table.sheet), n.LABEL)),
            bool(named(times(table), n.PREDICTION)),
            means(table.sheet.source.sheet or table.sheet.source.path, n.COHORT),
            bool(labels(table.sheet)) and not table.repeats,
            bool(labels(table.sheet)),
            means(table.subject, n.PERSON),
            not table.repeats,
        )

    return max((Keyed(sheet, _subject(sheet, sheets)) for sheet in sheets), key=standing)


def _subject(sheet: Sheet, sheets: list[Sheet]) -> str:
    def standing(name: str) -> tuple[int, ...]:
        distinct = sheet.text[name].n_unique()
        person = means(name, n.PERSON) and distinct > 1
        key = person or means(name, n.IDENTIFIER) or sheet.is_serial(name)
        shared = sum(name in other.distinct for other in sheets)
        # Of a patient's number and a record's, the patient's repeats.
        return person, shared if key else 0, -distinct if person else 0, name not in sheet.dates

    return max(sheet.text.columns, key=standing)


def linked(sheet: Sheet, cohort: Keyed) -> Keyed | None:
    """The sheet with its column of the cohort's subjects, if it has one."""
    for name in sheet.text.columns:
        if spaced(name) == spaced(cohort.subject):
            return Keyed(sheet, name)
    known = cohort.subjects.unique().implode()
    # Any column of small numbers would overlap with subjects that are numbered from 1.
    keys = [name for name in sheet.text.columns if means(name, n.PERSON) or name not in sheet.numbers]
    overlap = {name: int(sheet.text[name].unique().is_in(known).sum()) for name in keys}
    return Keyed(sheet, max(overlap, key=overlap.__getitem__)) if any(overlap.values()) else None


def times(table: Keyed) -> list[str]:
    """Columns that may say when, but not when the subject was born."""
    sheet = table.sheet
    return [
        name
        for name in table.columns
        if not means(name, n.BIRTH, n.DEMOGRAPHIC)
        and (name in sheet.dates or (name in sheet.numbers and means(name, n.TIME)))
    ]


def visit_times(cohort: Keyed) -> list[str]:
    """Return the columns that date a cohort's rows as visits.

    A table with a row for each prediction has none, since it may hold outcomes.
    """
    for name in named(times(cohort), n.PREDICTION):
        if cohort.subjects.to_frame("who").with_columns(when=cohort.sheet.text[name]).is_unique().all():
            return []
    return [name for name in event_times(cohort) if cohort.varies(name)]


def event_times(table: Keyed) -> list[str]:
    """Columns that could date each row, the likeliest first."""
    sheet = table.sheet
    dates = [name for name in times(table) if name in sheet.dates]
    numbers = [name for name in table.columns if name in sheet.numbers and not sheet.is_serial(name)]

    def rises(name: str) -> bool:
        return table.repeats and table.counts_up(name)

    clocks = sorted(named(numbers, n.CLOCK), key=lambda name: not rises(name))
    for kind in (dates, clocks, filter(rises, numbers)):
        if moving := [name for name in kind if table.varies(name)]:
            return sorted(moving, key=lambda name: means(name, n.AVAILABLE))
    fixed = [name for name in dates or clocks if not means(name, n.OUTCOME, n.LATER)]
    return sorted(fixed, key=lambda name: means(name, n.AVAILABLE))
