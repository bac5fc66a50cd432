"""The label, and the kind of outcome that it is."""

from doctoragents_local.data.labels import MEANINGS, marks_no_event, means_death
from doctoragents_local.drafting import naming as n
from doctoragents_local.drafting.naming import means, named
from doctoragents_local.drafting.roles import labels
from doctoragents_local.drafting.sheets import Keyed, Sheet
from doctoragents_local.drafting.writing import Page, listed, quoted

GRADES = 10  # a label of numbers with more values than this is a quantity
STATES = 5  # a label with a follow-up and no more values than this says how that ended


def write_label(page: Page, task: Page, tail: Page, table: Keyed, visit: str | None) -> str | None:
    """Write the label and the kind of outcome. Returns its column, unless it is unknown or derived.

    `tail` follows the keys of [cohort].
    """
    sheet, found = table.sheet, labels(table.sheet)
    dates = [name for name in named(sheet.dates, n.OUTCOME) if not means(name, n.LAST_SEEN)]
    # The outcome on a stay's row is that stay's label. It did not happen at the stay's start.
    stays = any(map(table.varies, named(sheet.dates, n.START, n.DISCHARGE)))
    if len(found) == 1 and visit and table.varies(found[0]) and _is_open_ended(found[0]) and not stays:
        values = _values(sheet, found[0])
        if len(values) == 2 and set(values) <= MEANINGS.keys():
            spellings = sheet.text[found[0]].drop_nulls().unique().sort()
            yes = [each for each in spellings if MEANINGS[each.lower().removesuffix(".0")]]
            _derive(task, tail, table, found[0], visit, f"where = {{ {quoted(found[0])} = [{listed(yes)}] }}")
            return None
    # Beside another outcome's date, a death's is that of a competing event.
    dates = [name for name in dates if not means_death(name)] or dates
    if not found and len(dates) == 1:
        _derive(task, tail, table, dates[0], dates[0])
        return None
    if len(found) != 1:
        page.ask(
            "Which column is the label? Set  label  in [cohort], and  outcome  in [task] if not binary. "
            "Or derive it from an event with [cohort.outcome]."
        )
        for name in found or [name for name in table.columns if len(_values(sheet, name)) == 2][:5]:
            page.lines.append(f"# label = {quoted(name)}  # {_kind(sheet, name)}")
        task.key("outcome", "binary")
        return None
    [label] = found
    if not means(label, n.LABEL):
        page.guess(f"{quoted(label)} is taken as the label, by its name.")
    page.key("label", label)
    _write_outcome(page, task, table, label)
    return label


def _is_open_ended(label: str) -> bool:
    """A label such as "died_within_5y" has its horizon. One such as "died" does not."""
    return not means(label, n.LABEL, n.AHEAD)


def _derive(task: Page, tail: Page, table: Keyed, column: str, time: str, *where: str) -> None:
    task.key("outcome", "survival")
    _ask_horizon(task)
    tail.table("[cohort.outcome]")
    tail.guess(f"{quoted(column)} is taken to record the outcome, from which the label is derived.")
    tail.key("time", time)
    tail.lines += where
    ends = named(table.sheet.dates, n.LAST_SEEN)
    deaths = [name for name in table.sheet.dates if means_death(name) and name not in ends]
    if not ends:
        tail.comment(
            "Follow-up ends at each subject's last event. If every outcome is recorded, as in a register:"
        )
        tail.key("complete", True, on=False)
    if deaths and not means_death(column):
        tail.table("[cohort.competing]")
        tail.guess(f"{quoted(deaths[0])} is taken to record deaths, which rule the outcome out.")
        tail.key("time", deaths[0])
    if ends:
        tail.table("[cohort.end]")
        tail.guess(f"{quoted(ends[0])} is taken as the end of follow-up.")
        tail.key("time", ends[0])


def _ask_horizon(task: Page) -> None:
    task.ask("The outcome is a time to an event. By when is its risk wanted? Set  horizon  in [task].")
    task.key("horizon", "1y", on=False)


def _values(sheet: Sheet, name: str) -> list[str]:
    spelled = sheet.text[name].drop_nulls().str.to_lowercase().str.strip_suffix(".0")
    return spelled.unique().sort().to_list()


def _kind(sheet: Sheet, name: str) -> str:
    values = _values(sheet, name)
    if len(values) <= 2:
        return "binary"
    return "regression" if name in sheet.numbers and len(values) > GRADES else "multiclass"


def _write_outcome(page: Page, task: Page, table: Keyed, label: str) -> None:
    sheet, kind = table.sheet, _kind(table.sheet, label)
    followups = [name for name in named(table.columns, n.FOLLOWUP) if name in sheet.numbers]
    followups = [name for name in followups if not table.varies(name)]
    values = _values(sheet, label)
    states = (
        kind == "multiclass" and len(values) <= STATES and bool(followups)
    )  # such as alive, transplant, dead
    if (kind == "binary" or states) and _is_open_ended(label) and followups:
        kind = "survival"
        page.guess(
            f"{quoted(followups[0])} is taken to run from the cohort's  time  to the event or censoring."
        )
        page.key("followup", followups[0])
        _ask_horizon(task)
    elif kind == "binary" and followups:
        page.comment(
            "With the time to the event or censoring, dal check measures the bias from blank labels:"
        )
        page.key("followup", followups[0], on=False)
    elif kind == "binary" and _is_open_ended(label) and (spans := named(sheet.numbers, n.SPAN)):
        page.guess(
            f"If patients were followed for different times, as {listed(sorted(spans)[:3])} may say, set  "
            'followup  here, and  outcome = "survival"  with a  horizon  in [task].'
        )
    elif kind == "multiclass" and label in sheet.numbers:
        task.guess('The label has a few numbers, taken as classes. For a quantity, write "regression".')
    task.key("outcome", kind)
    if kind in ("binary", "survival"):
        _write_meanings(task, label, values, survival=kind == "survival")


def _write_meanings(task: Page, label: str, values: list[str], *, survival: bool) -> None:
    """Say or ask which label is the event, and which compete with it."""
    if label.lower() == "cnsr" and "0" in values:
        task.guess("CDISC's CNSR is 0 for an event, and above 0 where censored.")
        task.key("positive", "0")
        if len(values) > 2:
            task.lines.append(f"censored = [{listed(each for each in values if each != '0')}]")
    elif len(values) > 2:
        task.ask(
            f"Of the labels {listed(values)}, which is the event, and which rule it out, as death does? "
            "Set  positive  and  competing  in [task]."
        )
        task.key("positive", values[1], on=False)
        task.lines.append(f"# competing = [{listed(values[2:])}]")
    elif len(values) == 2 and (
        not set(values) <= MEANINGS.keys() or marks_no_event(label, survival=survival)
    ):
        task.ask("Which label is the event? Set  positive  in [task].")
        for value in values:
            task.key("positive", value, on=False)
