"""An [[events]] table, long or wide."""

from doctoragents_local.drafting import naming as n
from doctoragents_local.drafting.features import write_columns
from doctoragents_local.drafting.naming import means, named
from doctoragents_local.drafting.sheets import Keyed, Sheet
from doctoragents_local.drafting.writing import Page, listed, quoted


def write_source(page: Page, table: Keyed) -> None:
    """Write the keys that say where a table is, and which column has its subjects."""
    source = table.sheet.source
    for key, value in source.model_dump(exclude_defaults=True).items():
        page.key(key, value)
    page.key("subject", table.subject)
    if table.blank_subjects:
        filled = table.sheet.text[table.subject]
        if filled[0] is not None and filled.drop_nulls().is_unique().all():
            page.comment("The subject stands only on its first row.")
            page.key("fill_subject", True)


def ask_about_dates(page: Page, sheet: Sheet, name: str) -> None:
    """Ask for a date format if the column's dates are ambiguous or unreadable."""
    if name in sheet.dates and (problem := sheet.date_problem(name)):
        page.ask(f"{sheet.source.path}, {' '.join(problem.splitlines())}")


def write_events(page: Page, table: Keyed, clocks: list[str], names: list[str], books: list[Sheet]) -> bool:
    """Write an [[events]] table, and return whether it is usable.

    `names` are the columns on offer, and `books` may be dictionaries.
    """
    sheet, time = table.sheet, clocks[0]
    page.table("[[events]]")
    write_source(page, table)
    released = [name for name in named(clocks[1:], n.AVAILABLE) if name in sheet.dates]
    if len(clocks) - len(released) > 1 or not (time in sheet.dates or means(time, n.TIME)):
        page.guess(f"{quoted(time)} is taken as the time of each row of {sheet.source.path}.")
    page.key("time", time)
    ask_about_dates(page, sheet, time)
    ends = [name for name in named(sheet.dates, n.DISCHARGE) if name != time]
    if not released and ends and means(time, n.START):
        released = ends
        page.guess(
            f"A row of {sheet.source.path} may sum up its stay, so it is seen only from {quoted(ends[0])}."
        )
    if released:
        page.key("available", released[0])
    names = [name for name in names if name not in (time, *released[:1])]
    if {"subject_id", "time", "code", "numeric_value"} <= set(sheet.text.columns):
        page.key("format", "meds")
        roles, names = {"code": "code"}, []
    elif not (roles := _long(table, names, time)):
        return write_columns(page, table, names, time)
    for role, name in roles.items():
        page.key(role, name)
    for book in books:
        described = [name for name in named(book.text.columns, n.DESCRIPTION) if name != roles.get("code")]
        if roles.get("code", "") in book.text and described:
            keys = book.source.model_dump(exclude_defaults=True)
            keys |= {"code": roles["code"], "description": described[0]}
            page.dictionaries.add(book.source.path)
            page.lines.append(
                f"dictionary = {{ {', '.join(f'{k} = {quoted(v)}' for k, v in keys.items())} }}"
            )
            break
    if rest := [name for name in names if name not in roles.values()]:
        page.comment(f"Not read: {listed(rest)}")
    return True


def _long(table: Keyed, names: list[str], time: str) -> dict[str, str]:
    """The columns of a table with a row a measurement, or nothing if it has a row a visit."""
    sheet = table.sheet
    names = [name for name in names if name not in sheet.dates and not means(name, n.LABEL, n.LATER)]
    prose = [name for name in names if name in sheet.prose]
    rest = [name for name in names if name not in prose]
    units = [name for name in named(rest, n.UNIT) if name not in sheet.numbers]
    values = [name for name in named(rest, n.VALUE) if name not in units and not means(name, n.OUTCOME)]
    rest = [name for name in rest if name not in (*units, *values) and not sheet.is_serial(name)]
    codes = named(rest, n.CODE)
    # An outcome that is copied onto each row would make a code of the label.
    codes = [name for name in codes if not table.repeats or table.varies(name)]
    codes = [name for name in codes if not means(name, n.OUTCOME) or sheet.text[name].n_unique() > 3]
    others = [name for name in rest if name not in codes and not means(name, n.IDENTIFIER)]
    numbers = [name for name in others if name in sheet.numbers and not table.is_undated(name, time)]
    stacked = sheet.text.select(table.subject, time).is_duplicated().sum() > sheet.text.height / 2
    if stacked and not codes and len(others) - len(numbers) == 1 and len(values) + len(numbers) == 1:
        codes = [name for name in others if name not in numbers and not means(name, n.OUTCOME)]
    if codes and stacked and not values and len(numbers) == 1:
        values = numbers
    if codes and (not numbers or (values and (stacked or len(numbers) <= 2))):
        roles = {
            "code": codes,
            "value": values,
            "unit": units if values else [],
            "text": named(prose, n.TEXT),
        }
    else:
        roles = {} if numbers or values else {"text": named(prose, n.TEXT)}
    return {role: found[0] for role, found in roles.items() if found}
