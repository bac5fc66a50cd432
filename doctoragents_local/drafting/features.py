"""Sorts columns into features, doubtful ones, and those that are never offered."""

from collections import defaultdict
from collections.abc import Callable

from doctoragents_local.drafting import naming as n
from doctoragents_local.drafting.naming import means, named
from doctoragents_local.drafting.roles import labels
from doctoragents_local.drafting.sheets import Keyed
from doctoragents_local.drafting.writing import Page

SURE = ""
UNDATED = "These have no date. Turn on those that are known at the prediction time:"
ONE_WAY = "These only ever change one way, as an outcome does. Turn on those that are not one:"
AHEAD = "These may look ahead from their row, as a label does. Turn on those that do not:"
SPANS = "These may be lengths of follow-up, which give the outcome away. Turn on those that are not:"
PROSE = "Free text, which may name people or be written later:"


def _barred(table: Keyed, name: str) -> str | None:
    if means(name, n.LABEL, n.OUTCOME, n.LATER):
        return "possible outcomes, or known only later"
    if name in table.sheet.dates:
        return "dates"
    if means(name, n.IDENTIFIER, n.PERSON) or table.sheet.is_serial(name):
        return "identifiers"
    return None


def write_static(page: Page, table: Keyed, names: list[str]) -> bool:
    """Write the cohort's `static` list, and return whether any column is turned on."""

    def doubt(name: str) -> str:
        return SURE if means(name, n.DEMOGRAPHIC) else SPANS if means(name, n.SPAN) else UNDATED

    return SURE in _write(page, "static", table, names, doubt)


def write_columns(page: Page, table: Keyed, names: list[str], time: str) -> bool:
    """Write a wide table's `columns` list, and return whether any is offered."""
    # Beside one label for each row, any other yes or no may be a second.
    labelled = any(table.varies(name) for name in named(labels(table.sheet), n.LABEL, n.AHEAD))

    def doubt(name: str) -> str:
        if table.is_undated(name, time):
            return UNDATED
        if table.sheet.distinct[name] == 2 and (labelled or means(name, n.PERIOD)):
            return AHEAD
        return ONE_WAY if table.is_one_way(name, time) else PROSE if name in table.sheet.prose else SURE

    groups = _write(page, "columns", table, names, doubt)
    if groups and SURE not in groups:
        page.ask(
            f"No column of {table.sheet.source.path} is surely a feature. Turn some on, or remove its table."
        )
    return bool(groups)


def _write(page: Page, key: str, table: Keyed, names: list[str], doubt: Callable[[str], str]) -> set[str]:
    offered, barred = defaultdict(list), defaultdict(list)
    for name in names:
        if why := _barred(table, name):
            barred[why].append(name)
        else:  # "sample" is reserved, and letter case does not matter
            offered[doubt(name)].append("Sample" if name == "sample" else name)
    if groups := set(offered):
        page.names(key, offered.pop(SURE, []), offered)
    if off := sum(map(len, offered.values())):
        page.guesses.append(f"In  {key}  of {table.sheet.source.path}, {off} column(s) are commented out.")
    page.left_out(barred)
    return groups
