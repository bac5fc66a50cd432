"""When each sample's follow-up ended, and how: with the outcome, with a competing event, or censored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from doctoragents_local.data import questions
from doctoragents_local.data.config import Config
from doctoragents_local.data.durations import DAY
from doctoragents_local.data.incidence import CENSORED, COMPETING, EVENT

FEWEST = 5  # subjects who came back, from whom the usual gap between contacts is learned
FEWEST_LATE = 10  # outcomes after the last contact, from which the time under watch after it is learned


@dataclass(frozen=True)
class Timelines:
    """Each sample's outcome, competing event and contacts, from which its follow-up is worked out."""

    # Each sample's `time`, its `next` outcome and `competing` event, and the `end` of its subject's contacts.
    rows: pl.DataFrame
    config: Config
    contacts: pl.LazyFrame  # every subject and time at which someone was seen, and whether as a `routine`
    last: float  # the end of the extract

    @classmethod
    def of(
        cls,
        rows: pl.DataFrame,
        config: Config,
        outcomes: pl.DataFrame,
        events: Sequence[pl.DataFrame],
        ends: pl.DataFrame | None,
        last: float,
        now: float,
    ) -> Self:
        """Build them from the outcome's table, the event tables up to `now`, and any [cohort.end]."""
        time = pl.col("time")
        # A table of nothing but outcomes shows no visit at which one was looked for.
        assessed = outcomes.remove("selected")["time"].count() > 0
        seen = [(outcomes, assessed), *((each, True) for each in events)]
        contacts = pl.concat(each.lazy().select("subject", "time", routine=routine) for each, routine in seen)
        contacts = contacts.filter(time <= now)
        if config.cohort.competing and not config.cohort.competing.washout:
            # The record of a death does not show that anyone was watching for the outcome until then.
            deaths = rows.lazy().group_by("subject").agg(pl.col("competing").min())
            contacts = contacts.join(deaths, on="subject", how="left")
            contacts = contacts.filter((time < pl.col("competing")).fill_null(True)).drop("competing")
        ending = contacts if ends is None else ends.lazy().filter(time <= now)
        latest = ending.group_by("subject").agg(end=time.max().clip(upper_bound=last)).collect()
        return cls(rows.join(latest, on="subject", how="left", maintain_order="left"), config, contacts, last)

    def followed(
        self, *, complete: bool = False, strict: bool = False, longer: float | None = None
    ) -> pl.DataFrame:
        """The rows with their `event` and `followup`, as dal.toml says or under another reading.

        `complete`: nobody is lost. `strict`: nothing counts after the end. `longer`: in place of `unseen`.
        """
        cohort, task = self.config.cohort, self.config.task
        assert cohort.outcome
        time, outcome, competing = pl.col("time"), pl.col("next"), pl.col("competing")
        end = pl.coalesce("end", "time").clip(upper_bound=self.last)
        if complete or cohort.outcome.complete:
            end = pl.lit(self.last)
            if task.time_unit:  # numbers share no calendar
                end = pl.max_horizontal(end, time + task.steps(task.horizon))
        elif strict or (cohort.end and cohort.end.strict):
            day = end if task.time_unit else end // DAY * DAY + DAY - 1e-3
            outcome, competing = (pl.when(each <= day).then(each) for each in (outcome, competing))
        else:
            if self.rows["competing"].count() and self.usual_gap:
                # After a long silence it comes from a register, and the outcome may have come unseen first.
                competing = pl.when(competing <= end + self.usual_gap).then(competing)
            end = (end + (self.unseen if longer is None else longer)).clip(upper_bound=self.last)
        first = pl.min_horizontal(outcome, competing)
        return self.rows.with_columns(
            event=pl.when(outcome == first)
            .then(EVENT)
            .when(competing == first)
            .then(COMPETING)
            .otherwise(CENSORED),
            followup=((pl.coalesce(first, end) - time) / task.ticks).round(10),
            end=end,
        )

    def risk(self, *, complete: bool = False, strict: bool = False, longer: float | None = None) -> float:
        """The cumulative incidence by the horizon, under a reading as in `followed`."""
        rows = self.followed(complete=complete, strict=strict, longer=longer)
        return questions.risk(rows["event"], rows["followup"], self.config.task)

    @cached_property
    def gaps(self) -> pl.DataFrame:
        """For each subject's first sample, the `longest` gap between contacts and the `latest` contact.

        Both are of the time at risk, so a contact that the outcome itself brought about is none.
        `visited` says whether there was a routine contact at its `stop` or later, and `at_visit` just then.
        """
        first = self.rows.sort("time").unique("subject", keep="first")
        spans = first.select("subject", "end", start="time", stop=pl.min_horizontal("next", "competing"))
        time, start = pl.col("time"), pl.col("start")
        # An admission's tests may come some hours before the admission.
        stop = pl.col("stop") if self.config.task.time_unit else pl.col("stop") // DAY * DAY
        day = 1e-9 if self.config.task.time_unit else DAY
        seen = self.contacts.join(spans.lazy(), on="subject").filter(time > start)
        at_risk = time.filter((time < stop).fill_null(True)).unique().sort()
        found = seen.group_by("subject").agg(
            longest=pl.max_horizontal(at_risk.diff().max(), at_risk.min() - start.first()),
            latest=at_risk.max(),
            visited=(pl.col("routine") & (time >= stop)).any(),
            at_visit=(pl.col("routine") & time.is_between(stop, stop + day, closed="left")).any(),
        )
        return spans.join(found.collect(), on="subject", how="left")

    @cached_property
    def cases(self) -> pl.DataFrame:
        """The `gaps` of the subjects who had the outcome."""
        return self.gaps.join(
            self.rows, left_on=("subject", "stop"), right_on=("subject", "next"), how="semi"
        )

    @cached_property
    def unseen(self) -> float:
        """How long a subject stays under watch after their last contact, on average.

        Where outcomes are dated between visits, some come after the last one. Those count, so the time in
        which they can come must count for everyone, or the risk is too high.
        """
        if self.config.task.prevalence or self.config.cohort.match:  # a control must be seen to be one
            return 0.0
        start, stop, end = pl.col("start"), pl.col("stop"), pl.col("end")
        if self.config.cohort.end:
            late, since_contact = stop > end, (stop - end).filter(stop >= end)
        else:
            late = ~pl.col("visited").fill_null(False)
            since_contact = pl.when("at_visit").then(0).otherwise(stop - pl.coalesce("latest", start))
        count, usual = self.cases.select(late=late.sum(), usual=since_contact.mean()).row(0)
        others = self.gaps["stop"].null_count()
        if count < FEWEST_LATE or not others:
            return 0.0
        if count < self.cases.height:
            # At the rate of the other outcomes, only so much time can lie behind the late ones.
            watched = self.gaps.select((pl.coalesce(stop, end, start) - start).clip(0).sum()).item()
            usual = min(usual, count / (self.cases.height - count) * watched / others)
        return float(usual if self.config.task.time_unit else usual // DAY * DAY)

    @property
    def usual_gap(self) -> float | None:
        """The longest that nine in ten subjects go unseen and yet come back. None if hardly any does."""
        longest = self.gaps["longest"].drop_nulls()
        return longest.quantile(0.9, "higher") if len(longest) >= FEWEST else None
