"""When predictions are made, and in what unit times are counted."""

from doctoragents_local.data.durations import SECONDS, unit_in
from doctoragents_local.drafting import naming as n
from doctoragents_local.drafting.naming import means, named
from doctoragents_local.drafting.roles import times
from doctoragents_local.drafting.sheets import Keyed, Sheet
from doctoragents_local.drafting.writing import Page, quoted

AT_ZERO = "SELECT *, 0 AS prediction_time FROM data"


def write_time(
    page: Page, task: Page, tail: Page, table: Keyed, label: str | None, visit: str | None, *, dated: bool
) -> str | None:
    """Write the prediction time, or ask for it. Returns its column, if one was found.

    `visit` dates the rows of a cohort that has a row a visit. `dated`: the study has dated events.
    """
    known = [name for name in times(table) if not means(name, n.OUTCOME, n.LATER) and name != label]
    known = [name for name in known if table.is_everyones(name)]
    sure = named(known, n.PREDICTION)
    # Any other date may be the outcome's, and a bare "time" the length of follow-up.
    found = sure or [name for name in named(known, n.START) if not table.varies(name)]
    each_visit = bool(visit and label and table.varies(label))
    if visit and not sure and (each_visit or not found):
        found = [visit]
    if len(found) == 1:
        [time] = found
        first = bool(visit) and not each_visit and not (sure and table.varies(time))
        if not sure:
            which = "Each subject's first" if first else "Each row's"
            page.guess(f"{which} {quoted(time)} is taken as the prediction time: nothing later is seen.")
        page.key("time", time)
        if visit and first and (not sure or table.sheet.text[time].has_nulls()):
            _write_index(tail, table, time, visit, label)
        return time
    if not (dated or visit or tail.lines):
        page.comment("There are no dated events, so the prediction time is only a placeholder.")
        page.key("query", AT_ZERO)
        _offer_landmark(page)
        if followup := next(
            (name for name in named(table.columns, n.FOLLOWUP) if name in table.sheet.numbers), None
        ):
            write_time_unit(task, [(table.sheet, followup)])
        else:
            task.key("time_unit", "days")
        return None
    page.ask("When is each prediction made? Set  time  in [cohort] to the column that says so.")
    for name in found or known[:5]:
        page.key("time", name, on=False)
    if not table.sheet.dates:
        page.comment("Or, where times are numbers, give everyone the same:")
        page.key("query", AT_ZERO, on=False)
        _offer_landmark(page)
    return None


def _offer_landmark(page: Page) -> None:
    page.comment("To predict later, keep the 0 and set an offset, which leaves out whoever was gone by then:")
    page.lines.append('# index = { offset = "90d" }')


def _write_index(tail: Page, table: Keyed, time: str, visit: str, label: str | None) -> None:
    tail.table("[cohort.index]")
    if table.mostly_after(visit, time):
        tail.ask(
            f"Most subjects have no row by {quoted(time)}. How long after it is the prediction made? "
            'Set  offset  in [cohort.index], such as "48h".'
        )
        tail.key("offset", "?")
    else:
        tail.comment("To predict later, from more visits, set an offset.")
        tail.key("offset", "90d", on=False)
    dates = [name for name in table.sheet.dates if name != time and not table.varies(name)]
    ends = [name for name in dates if means(name, n.OUTCOME) and not means(name, n.LAST_SEEN)]
    if label and (ends := named(dates, n.DISCHARGE) or ends):
        tail.guess(f"Subjects whose {quoted(ends[0])} has come by the prediction time are not trained on.")
        tail.key("until", ends[0])


def write_time_unit(task: Page, clocks: list[tuple[Sheet, str]]) -> None:
    """Write `time_unit` if times are numbers, or ask for it where their names do not say."""
    numbers = [name for sheet, name in clocks if name in sheet.numbers]
    if not numbers:
        return
    units = {unit for name in numbers if (unit := unit_in(name))}
    if len(numbers) < len(clocks):
        task.ask("Some tables have dates, and others numbers. Export them all in one way.")
    elif len(units) == 1 or all(map(unit_in, numbers)):
        finest = min(units, key=SECONDS.__getitem__)
        task.guess(f"Times are taken to be in {' and '.join(sorted(units))}, as the columns' names say.")
        task.key("time_unit", finest)
    else:
        task.ask('Times are numbers, in an unknown unit. Set  time_unit  in [task]: "hours", "days", ...')
        task.key("time_unit", "hours", on=False)
