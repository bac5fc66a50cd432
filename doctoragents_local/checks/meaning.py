"""Stops where given labels or follow-up may not mean what dal.toml makes of them."""

from collections.abc import Iterator

import polars as pl

from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.labels import MEANINGS, endings, marks_no_event, means_death
from doctoragents_local.data.questions import differ, question, risk
from doctoragents_local.errors import InputError

FEWEST = 10  # subjects whose events end as follow-up from entry would have them
STRAYS = 0.02  # of those, the number whose events may go on all the same


def stop_on_questions(extract: Extract) -> None:
    """Raise the first question about the outcome that dal.toml leaves open."""
    for open_question in _questions(extract):
        raise InputError(open_question)


def _questions(extract: Extract) -> Iterator[str]:
    config = extract.config
    rows = extract.cohort.rows.unique(("subject", "time"), keep="first")
    given = not config.cohort.outcome and config.task.outcome in ("binary", "survival")
    if given and rows["label"].count():
        rows = rows.with_columns(event=endings(rows["label"], config.task.positive, config.task.competing))
        yield from _inverted(config, rows)
    yield from extract.cohort.questions
    if given and config.cohort.followup and _readable(config, rows):
        yield from _death_as_censoring(config, rows)
        yield from _followup_from_entry(extract, rows)
        yield from _unequal_followup(config, rows)
    elif given and _readable(config, rows):
        yield from _gone_within_offset(extract, rows)


def _readable(config: Config, rows: pl.DataFrame) -> bool:
    """Whether the event is among the labels. If not, defining the outcome says what is wrong."""
    return "event" in rows and bool((rows["event"] == 1).any())


def _share(config: Config, rows: pl.DataFrame, events: pl.Series) -> float:
    if config.task.outcome == "survival":
        return risk(events, rows["followup"], config.task)
    return float((events == 1).to_numpy().mean())


def _inverted(config: Config, rows: pl.DataFrame) -> Iterator[str]:
    """A column named for censoring has 1 for it in CDISC, and for the event in some trials."""
    task, column = config.task, config.cohort.label
    if task.positive or not marks_no_event(column, survival=task.outcome == "survival"):
        return
    rows = rows.drop_nulls("label")
    labels = [label for label in rows["label"].unique().sort() if label.lower() in MEANINGS]
    readings = {
        f'positive = "{label}"  in [task]': _share(
            config, rows, endings(rows["label"], label, task.competing)
        )
        for label in labels
    }
    if readings:
        problem = (
            f'Which label is the event? In a column named "{column}", 1 usually says that there was none.'
        )
        yield question(problem, readings)


def _death_as_censoring(config: Config, rows: pl.DataFrame) -> Iterator[str]:
    task, rows = config.task, rows.drop_nulls("label")
    if task.outcome != "survival" or task.censored or (task.positive and means_death(task.positive)):
        return
    for label in filter(means_death, rows.filter(event=0)["label"].unique().sort()):
        competing = endings(rows["label"], task.positive, (*task.competing, label))
        readings = {
            f'competing = ["{label}"]  in [task]: the share who have the event': _share(
                config, rows, competing
            ),
            f'censored = ["{label}"]  there: the share who would if nobody died': _share(
                config, rows, rows["event"]
            ),
        }
        if differ(*readings.values()):
            yield question(f'Does the label "{label}" rule the event out?', readings)


def _recorded(extract: Extract) -> pl.DataFrame:
    """Each subject's first event as their `entry`, and their `latest`, whether or not a sample sees it."""
    time = pl.col("time")
    times = pl.concat(table.rows.lazy().select("subject", time) for table in extract.events)
    spans = times.filter(time.is_finite()).group_by("subject").agg(entry=time.min(), latest=time.max())
    return spans.collect(engine="streaming")


def _gone_within_offset(extract: Extract, rows: pl.DataFrame) -> Iterator[str]:
    """Those who had the outcome, or left, before the prediction time have no events after it."""
    config, index = extract.config, extract.config.cohort.index
    if not (index and index.offset and index.until is None and extract.events) or config.task.prevalence:
        return
    rows = rows.drop_nulls("label").join(_recorded(extract), on="subject", how="left")
    stayed = rows.filter(pl.col("latest") > pl.col("time"))
    if 2 * stayed.height < rows.height:  # the tables stop at the prediction time
        return
    readings = {
        "until = false  in [cohort.index]: everyone was": _share(config, rows, rows["event"]),
        'until = "COLUMN"  there: only those before their outcome or discharge': _share(
            config, stayed, stayed["event"]
        ),
    }
    if differ(*readings.values()) and rows.height - stayed.height >= FEWEST:
        gone = f"{rows.height - stayed.height:,} of {rows.height:,} samples have no event after it."
        yield question(f"Who was still at risk at the prediction time? {gone}", readings)


def _followup_from_entry(extract: Extract, rows: pl.DataFrame) -> Iterator[str]:
    """Where a landmark was set by shifting `time`, events stop as if follow-up counted from the first."""
    config, task = extract.config, extract.config.task
    if (
        config.cohort.followup_from
        or not extract.events
        or extract.cohort.settled.get("followup_from") != "time"
    ):
        return
    if config.cohort.index and config.cohort.index.offset:
        return
    rows = rows.drop_nulls(("label", "followup")).join(_recorded(extract), on="subject")
    entry = pl.lit(0.0) if task.time_unit else pl.col("entry")
    elapsed, end = pl.col("time") - entry, entry + pl.col("followup") * task.ticks
    # Only events after the prediction time tell: many extracts hold none.
    telling = rows.filter(elapsed > 0, pl.col("latest") > pl.col("time"))
    within = telling.filter(pl.col("latest").is_between(end - elapsed, end))["subject"].n_unique()
    beyond = telling.filter(pl.col("latest") > end + 0.01 * elapsed)["subject"].n_unique()
    if within < FEWEST or beyond > STRAYS * within:
        return
    shortened = rows.select((end - pl.col("time")) / task.ticks).to_series()
    remedy = 'followup_from = "zero"  in [cohort]: from time 0'
    if not task.time_unit:
        remedy = "the entry's date as  time  in [cohort], with an  offset  in [cohort.index]: from entry"
    readings = {
        'followup_from = "time"  in [cohort]: from the prediction time': risk(
            rows["event"], rows["followup"], task
        ),
        remedy: risk(rows["event"], shortened, task),
    }
    if differ(*readings.values()):
        problem = f'From when does "{config.cohort.followup}" count? Events stop as if it were from entry.'
        yield question(problem, readings)


def _unequal_followup(config: Config, rows: pl.DataFrame) -> Iterator[str]:
    """A binary label may only say what had happened by the end of each subject's own follow-up."""
    task = config.task
    if task.outcome != "binary" or task.prevalence:
        return
    # Later samples are not lost: their outcome is still to come.
    rows = rows.filter(pl.col("time") <= rows.drop_nulls("label")["time"].max()).drop_nulls("followup")
    labelled = rows.drop_nulls("label")
    if labelled.is_empty():
        return
    as_survival, as_binary = (
        risk(rows["event"], rows["followup"], task),
        _share(config, rows, labelled["event"]),
    )
    if horizon := task.horizon_span:  # as `FollowedBinary` reads them
        control = pl.col("label").is_not_null() & (pl.col("event") == 0)
        followup = pl.when(control).then(horizon).otherwise(pl.col("followup").clip(upper_bound=horizon))
        as_binary = risk(rows["event"], rows.select(followup).to_series(), task)
    if differ(as_survival, as_binary):
        readings = {
            'outcome = "survival"  and a  horizon  in [task]: whoever left may have had it': as_survival,
            "no  followup  in [cohort]: each label is final": _share(config, rows, labelled["event"]),
        }
        yield question("Is a label of 0 final? Subjects were followed for different times.", readings)
