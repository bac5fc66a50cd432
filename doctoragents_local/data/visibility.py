"""Which events a sample may see. Every rule that keeps the future out is here."""

from functools import partial

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.config import Events, Task
from doctoragents_local.data.durations import DAY, SECONDS
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.pairs import paired
from doctoragents_local.data.tables import Table
from doctoragents_local.data.times import BORN, DATE, MIDNIGHT, TIMELESS
from doctoragents_local.data.variables import WORD_LENGTH
from doctoragents_local.errors import InputError

SAME_DAY_NOTES = "notes not shown to precede the prediction"
SAME_DAY_EVENTS = "events dated on the day of a timed prediction"
FEWER_EVENTS = "Set  lookback  in [task], or shorten it, or predict at fewer times."
EVENT_BYTES = 120  # of memory for each visible event: its row, before and after sorting
SORTED_AT_ONCE = 2_000_000  # events
SCHEMA = pl.Schema(
    {
        "sample": pl.UInt32(),
        "ago": pl.Float64(),
        "code": pl.String(),
        "value": pl.Float64(),
        "text": pl.String(),
        "unit": pl.String(),
    }
)


def visible_events(extract: Extract, cohort: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    """Each sample's events, oldest first, and counts of the rest. An event counts once for each sample."""
    config = extract.config
    moments = cohort.select("sample", "subject", now="time", now_dated=pl.col("precision") == DATE)
    visible, tallies = [], {"events of subjects outside the cohort": 0}
    total = 0
    for keys, table in zip(config.events, extract.events, strict=True):
        rules = _hiding_rules(keys, config.task)
        if config.hides_same_day_notes:
            rules[SAME_DAY_NOTES] = _same_day_note(keys)
        rules["events of excluded variables"] = pl.col("code").is_in(
            _excluded(table, config.variables.exclude)
        )
        judge = partial(_judged, rules=rules, table=keys, task=config.task)
        pairs = paired(table.rows, moments, judge, *_turns(keys, config.task, moments["now"]))
        for at, reason in enumerate(rules):
            tallies[reason] = tallies.get(reason, 0) + pairs.counts[at]
        tallies["events of subjects outside the cohort"] += _outside(table, keys, cohort["subject"])
        total += pairs.counts[None]
        visible.append(pairs.visible.with_columns(ago=_ago(pl.col("time"), config.task)))
    limits.enforce(total, limits.SAMPLE_EVENTS, "Events over all samples", FEWER_EVENTS)
    limits.enforce_memory(total * EVENT_BYTES, f"{total:,} events over all samples", FEWER_EVENTS)
    parts = (each.select(SCHEMA.names()).collect(engine="streaming") for each in visible)
    return oldest_first(pl.concat([SCHEMA.to_frame(), *parts])), tallies


def _judged(pairs: pl.LazyFrame, rules: dict[str, pl.Expr], table: Events, task: Task) -> pl.LazyFrame:
    """Add the number of the first `rule` that hides the event from the sample, if any does."""
    rule = pl.coalesce(pl.when(hides).then(pl.lit(at, pl.UInt8)) for at, hides in enumerate(rules.values()))
    return (_present(pairs, task) if table.format else pairs).with_columns(rule=rule)


def _turns(table: Events, task: Task, now: pl.Series) -> tuple[list[pl.Expr], float]:
    """The prediction times at which a rule's verdict on an event can change, and how far rounding moves them.

    A new rule in this file must add its own.
    """
    time, known = pl.col("time"), pl.max_horizontal("available", "time")
    gap, lookback = (task.span(span) * task.ticks if span else 0.0 for span in (table.gap, task.lookback))
    next_day = pl.when(pl.col("precision").is_in([DATE, MIDNIGHT])).then((known // DAY + 1) * DAY)
    largest = float(abs(now.to_numpy()).max(initial=0)) + gap + lookback
    turns = [time, known, known + gap, next_day, next_day + gap, time + lookback]
    return turns, 1e-9 * task.ticks + 1e-13 * largest


def _excluded(table: Table, names: tuple[str, ...]) -> list[str]:
    """In any letter case, since at prediction a code in another case stands for the one in training."""
    unwanted = {name.casefold() for name in names}
    return [code for code in table.rows["code"].unique() if code.casefold() in unwanted] if names else []


def _outside(table: Table, keys: Events, subjects: pl.Series) -> int:
    """The number of events whose subject is not in the cohort."""
    subject = pl.col("subject")
    others = table.rows.lazy().group_by(subject).len().collect(engine="streaming")
    others = others.remove(subject.is_in(subjects.implode()))
    alike = others.filter(subject.str.to_lowercase().is_in(subjects.str.to_lowercase().implode()))
    if alike.height:
        raise InputError(
            f'{keys.path}, column "{keys.subject}": {alike["subject"].min()!s} is in the cohort only in '
            f"another letter case, and so are {alike.height - 1:,} more.\nWrite them alike in every table."
        )
    return int(others["len"].sum())


def oldest_first(events: pl.DataFrame) -> pl.DataFrame:
    """By sample, then time. Ties go by content, so that the order of a file's rows makes no difference."""
    order = [column.name for column in events if column.name == "sample" or column.count()]
    descending = [name == "ago" for name in order]
    # In parts, since sorting takes several times the memory of what is sorted.
    count = events.height // SORTED_AT_ONCE + 1
    part = events.select(pl.col("sample") // (pl.col("sample").max() // count + 1)).to_series()
    return pl.concat(events.filter(part == at).sort(order, descending=descending) for at in range(count))


def _present(pairs: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Static facts, and a birth as the age in years, stand at the prediction time."""
    lived = pl.col("now") - pl.col("time")
    standing = pl.when((pl.col("precision") >= TIMELESS) & (lived >= 0))
    age = (lived / task.ticks * SECONDS[task.unit] / SECONDS["years"]).round(3)
    return pairs.with_columns(
        *(standing.then("now").otherwise(name).alias(name) for name in ("time", "available")),
        value=pl.when(pl.col("precision") == BORN).then(age).otherwise("value"),
    )


def _ago(moment: pl.Expr, task: Task) -> pl.Expr:
    # Rounded, so that 0.3 - 0.1 falls on the same side of a window's end as 0.2.
    return ((pl.col("now") - moment) / task.ticks).round(10) + 0.0


def _same_day_note(table: Events) -> pl.Expr:
    """Of the notes that the other rules let through, those that may have been written after the exam."""
    known, now = pl.max_horizontal("available", "time"), pl.col("now")
    note = pl.col("text").str.len_chars() > WORD_LENGTH
    if table.text and not table.format:
        note |= pl.col("text").is_not_null() & pl.col("value").is_null()
    untimed = pl.col("precision").is_in([DATE, MIDNIGHT]) & (known // DAY == now // DAY)
    return note & (pl.col("precision") < TIMELESS) & ((known >= now) | untimed)


def _hiding_rules(table: Events, task: Task) -> dict[str, pl.Expr]:
    time, now = pl.col("time"), pl.col("now")
    known = pl.max_horizontal("available", "time")
    gap = task.span(table.gap) if table.gap else 0.0
    cutoff = now - gap * task.ticks
    # A date may mean any hour of its day. So may a midnight, unless the prediction is that very instant.
    whole_day = (pl.col("precision") == DATE) | ((pl.col("precision") == MIDNIGHT) & (cutoff > known))
    rules = {
        "events after the prediction time": time > now,
        "events not yet available": known > now,
        "events within the gap": (_ago(known, task) < round(gap, 10)) & (pl.col("precision") < TIMELESS),
        SAME_DAY_EVENTS: whole_day & ~pl.col("now_dated") & (cutoff < (known // DAY + 1) * DAY),
    }
    if task.lookback:
        rules["events before the lookback"] = _ago(time, task) > round(task.span(task.lookback), 10)
    return rules
