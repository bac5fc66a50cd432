"""What must be asked about a derived outcome before a risk can be learned (docs/outcomes.md)."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from doctoragents_local.data import deaths
from doctoragents_local.data.matching import SHORT_HISTORY, TOO_SOON
from doctoragents_local.data.occurrences import Occurrences, nearest
from doctoragents_local.data.questions import differ, question
from doctoragents_local.data.tables import CellReader, Table
from doctoragents_local.data.timelines import Timelines

AFTER_SILENCE = 0.1  # the share of outcomes that may come after an unusually long gap, by chance
NEVER_SEEN = 1 / 3  # the share of subjects without a later contact, from which contacts are no routine
NO_END = 0.05  # the share of subjects for whom [cohort.end] may have no time


def ask(
    timelines: Timelines,
    labelled: pl.DataFrame,
    events: Sequence[Table],
    readers: Sequence[CellReader],
    tables: Occurrences,
) -> tuple[str, ...]:
    """The questions that dal.toml leaves open. `readers` have the tables within [cohort]."""
    config = timelines.config
    outcome = config.cohort.outcome
    assert outcome
    if config.task.prevalence or config.cohort.match:  # the prevalence sets the level of risk
        return ()
    found = []
    if "complete" not in outcome.model_fields_set and not (config.cohort.end and config.cohort.end.strict):
        found.append(_about_the_end(timelines))
    if deaths.unmentioned(config):
        if all(reader.source.path != config.cohort.path for reader in readers):
            readers = [*readers, tables.reader(config.cohort, "deaths", deaths.may_record_deaths)]
        sources = deaths.recorded_deaths(config, readers, events)
        found.append(next(filter(None, (_about_deaths(timelines, *each) for each in sources)), None))
    if outcome.followup:
        found.append(_about_controls(timelines, labelled))
    return tuple(filter(None, found))


def _about_the_end(timelines: Timelines) -> str | None:
    """Follow-up ends at the last contact only if outcomes go unrecorded from then on."""
    as_read, complete = timelines.risk(), timelines.risk(complete=True)
    at_last_contact = timelines.risk(longer=0)
    if not differ(at_last_contact, as_read, complete):
        return None
    if not (sign := _recorded_unseen(timelines, matters=differ(at_last_contact, as_read))):
        return None
    readings = {
        "complete = true  in [cohort.outcome]: every outcome is recorded, as in a register": complete,
        "complete = false  there: no outcome is recorded once a subject's contacts have stopped": as_read,
    }
    problem = f"When does follow-up end? {sign}"
    if not timelines.config.cohort.end:
        return (
            question(problem, readings) + "\nIf a column or table says when it ends, name it in [cohort.end]."
        )
    readings["strict = true  in [cohort.end]: outcomes after the end do not count"] = timelines.risk(
        strict=True
    )
    return question(problem, readings) + "\nWith  complete = true, remove [cohort.end]."


def _recorded_unseen(timelines: Timelines, *, matters: bool) -> str | None:
    """The sign, if there is one, that cases were followed for longer than the others.

    `matters` says whether the time that is added after each last contact changes the risk.
    """
    subjects, cases, start, stop = timelines.gaps, timelines.cases, pl.col("start"), pl.col("stop")
    others = subjects.filter(stop.is_null())
    if cases.is_empty():
        return None
    if timelines.config.cohort.end:
        latest = seen = pl.coalesce("end", stop)
        if (blank := others["end"].null_count()) > NO_END * subjects.height:
            return (
                f"[cohort.end] has no time for {blank:,} of {others.height:,} subjects without the outcome."
            )
    else:
        latest = pl.coalesce("latest", start)
        seen = pl.when("visited").then(stop).otherwise(latest)
    late = cases.filter(stop - latest > (timelines.usual_gap or 0)).height
    if late >= 3 and late > AFTER_SILENCE * cases.height:
        return f"{late:,} of {cases.height:,} outcomes were recorded long after the subject was last seen."
    never = others["latest"].null_count()
    if never > NEVER_SEEN * subjects.height and not timelines.config.cohort.end:
        return f"{never:,} of {subjects.height:,} subjects are never seen after their prediction time."
    if matters:
        unseen = cases.filter(stop > seen).height
        return f"{unseen:,} of {cases.height:,} outcomes were recorded after the last contact."
    return None


def _about_deaths(timelines: Timelines, source: str, dead: pl.DataFrame) -> str | None:
    """Censoring the dead gives the risk of people who cannot die."""
    # Nobody dies before their outcome: such a death is the outcome itself, under another code.
    others = timelines.rows.filter(pl.col("next").is_null().all().over("subject"))
    # A death without a date ended the subject's follow-up.
    ends = others.group_by("subject").agg(end=pl.max_horizontal("end", "time").max())
    dead = dead.join(ends, on="subject").select("subject", time=pl.coalesce("time", "end"))
    near = nearest(timelines.rows, dead.filter(pl.col("time") <= timelines.last))
    rows = timelines.rows.with_columns(competing=near["next"]).filter(near["before"].is_null())
    if not rows["competing"].count():
        return None
    censored, incidence = timelines.risk(), replace(timelines, rows=rows).risk()
    if not differ(censored, incidence):
        return None
    remedy = "[cohort.competing]  with the deaths' keys: the share who have the outcome"
    return deaths.about_deaths(source, {remedy: incidence, deaths.IF_NOBODY_DIED: censored})


def _about_controls(timelines: Timelines, labelled: pl.DataFrame) -> str | None:
    """Asking more of controls than of cases leaves too many cases."""
    eligible = ~labelled["unknown"].is_in([SHORT_HISTORY, TOO_SOON]).fill_null(False)
    incidence = replace(timelines, rows=timelines.rows.filter(eligible)).risk()
    labels = labelled["label_number"].drop_nulls().to_numpy()
    if not len(labels) or not differ(share := float(labels.mean()), incidence):
        return None
    return (
        f"followup  in [cohort.outcome] leaves out controls, so {share:.1%} of the rest are cases, where the "
        f"risk is {incidence:.1%}.\nAdd the outcome's share in your population to [task], such as  "
        f"prevalence = {incidence:.3g}"
    )
