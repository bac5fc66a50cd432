"""Finds signs of a broken extract, by comparing it with an earlier release's.

None quotes a patient's value.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from doctoragents_local.checks import label_history, reference, signs
from doctoragents_local.checks.changes import Changes, changes
from doctoragents_local.checks.config_warnings import lost_zeros
from doctoragents_local.checks.creep import ApprovedRelease, Creep
from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.checks.reference import Errors, ReferenceStats
from doctoragents_local.checks.screen import Screen
from doctoragents_local.checks.signs import CHANGED, FOLLOWED_UP, many
from doctoragents_local.data.profile import Profile
from doctoragents_local.evaluation.estimate import value_of
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.base import LOSSES
from doctoragents_local.notices import Notice, Share
from doctoragents_local.release.live import LiveRelease

NEWEST = 30  # subjects, so that a fault in a few new rows a night adds up until it shows
JUDGED = 20  # new outcomes, from which they are held against the live release's predictions


@dataclass(frozen=True)
class LiveReference:
    """What the live release was trained on."""

    number: int
    stats: ReferenceStats
    profile: Profile
    outcome: Outcome
    cohort: (
        pl.DataFrame
    )  # each sample's subject and time, its outcome `then`, and the run in which it `arrived`
    shift: float = 0.0  # that the release adds to its margins, for an assumed prevalence

    @classmethod
    def of(cls, live: LiveRelease) -> Self:
        """Read it from the release and the study's database."""
        manifest = live.manifest
        with live.store.connect() as db:
            cohort = label_history.cohort_of(db, manifest.origin.run).rename({"outcome": "then"})
        stats = ReferenceStats.read(live.path, manifest)
        return cls(live.number, stats, live.recipe.profile, manifest.outcome, cohort, manifest.shift)


@dataclass(frozen=True)
class ExtractCheck:
    """Compares a new extract with the live release's, and with that of the last approved release."""

    inputs: Inputs
    live: LiveReference
    approved: ApprovedRelease
    changes: Changes  # since the live release

    @classmethod
    def of(cls, live: LiveRelease, inputs: Inputs) -> Self:
        """Set up the check from a study's releases and database. Call this before the extract is stored."""
        found = changes(live.store, live.manifest.origin.run, inputs.extract)
        return cls(inputs, LiveReference.of(live), ApprovedRelease.of(live), found)

    @cached_property
    def readings(self) -> pl.DataFrame:
        """Each sample's typical value of each variable, under the live release's profile."""
        return reference.typical(self.live.profile, self.inputs.everyone)

    @cached_property
    def cohort(self) -> pl.DataFrame:
        """Every sample, with its outcome `then`, and the run in which it `arrived` if that was by then."""
        return self._outcomes.join(self.live.cohort, on=label_history.KEY, how="left")

    @property
    def arrived(self) -> pl.Series:
        """The samples whose outcome the live release was not trained on."""
        new = self.cohort.filter(pl.col("outcome").is_not_null() & pl.col("then").is_null())
        if type(self.live.outcome) is not type(self.inputs.outcome):
            # That release left out the censored. They count from now on, but none is a case, or news.
            new = new.join(self.live.cohort, on=label_history.KEY, how="anti")
        return new["sample"]

    def problems(self) -> list[Notice]:
        """Return each sign of damage since the live release or, without any, since the approved one."""
        zeros = lost_zeros(self.inputs.extract, self.cohort["subject"])
        found = [
            *(each.notice for each in zeros if each.clear),
            *self._labels(),
            *self._rows(),
            *self._variables(),
        ]
        return (
            found
            or Creep(self.approved, self.live.profile, self.inputs, self._outcomes, self.readings).problems()
        )

    def surprises(self, cohort: pl.DataFrame, margin: Array) -> Iterator[Notice]:
        """Warn if new outcomes are far from the margins that the live release gave them.

        Their loss and mean residual are compared with those of the release's held-out predictions.
        """
        outcome, count, then = self.inputs.outcome, cohort["group"].n_unique(), self.live.stats.errors
        metrics = outcome.metrics(outcome.target(cohort), margin)
        # Censored outcomes say nothing until someone is followed to the horizon.
        if count < JUDGED or all(
            np.isnan(value_of(metrics[m], len(margin))) for m in LOSSES & metrics.keys()
        ):
            return
        margin, loss = margin - self.live.shift, outcome.loss(outcome.target(cohort))
        now, bar = Errors.of(outcome, cohort, margin), 5 / math.sqrt(count)
        # Flipped labels fit the margins' mirror image better than the margins.
        mirrored = loss(margin)[0] - loss(2 * margin.mean(axis=0) - margin)[0]
        worse = now.loss - then.loss > max(bar * max(now.loss_sd, then.loss_sd), abs(then.loss) / 2)
        off = np.abs(now.residual) > max(bar, 0.2) * np.maximum(now.residual_sd, then.residual_sd)
        if worse or off.any() or mirrored.mean() > 0.8 * bar * mirrored.std() > 0:
            yield Notice(
                "outcomes_unexpected",
                "The ",
                cohort.height,
                f" new outcomes are far from what release {self.live.number} predicted. "
                "Are their labels flipped, or some missing?",
            )

    @cached_property
    def _outcomes(self) -> pl.DataFrame:
        return label_history.outcomes(self.inputs)

    def _rows(self) -> Iterator[Notice]:
        extract, found = self.inputs.extract, self.changes
        tables = zip(extract.tallies, self.live.stats.rows, reference.row_counts(self.inputs), strict=True)
        short = [(name, then, now) for name, then, now in tables if many(then - now, then, 0.1)]
        for name, then, now in short:
            yield Notice("cut_short", f"{name} is cut short: it has ", now, " rows, and had ", then, ".")
        if short:
            return
        if many(
            gone := self.live.cohort.height - self.cohort["arrived"].count(), self.live.cohort.height, 0.1
        ):
            yield Notice(
                "samples_gone",
                Share(gone, self.live.cohort.height),
                " samples are gone, or have another time.",
            )
        if many(found.subjects_emptied, self.inputs.cohort["subject"].n_unique(), 0.01):
            yield Notice(
                "events_gone",
                found.subjects_emptied,
                " subjects have lost all their events. Is a table cut short?",
            )
        elif many(found.events_lost, found.events.stored, 0.05):
            yield Notice(
                "events_gone",
                found.events_lost,
                " events of the cohort's subjects are gone. Is a table cut short?",
            )
        if many(found.events.corrected, found.events.stored, 0.2):
            yield Notice(
                "events_changed",
                Share(found.events.corrected, found.events.stored),
                " events now have another value.",
            )

    def _labels(self) -> Iterator[Notice]:
        if not self.inputs.outcome.predicts_as(self.live.outcome):
            yield Notice("classes_changed", "The outcome has other classes than before.")
            return
        then, known = pl.col("then"), self.cohort.drop_nulls("then")
        # Matching may swap controls, which then lose their label to others.
        blank = known["outcome"].null_count() - (
            len(self.arrived) if self.inputs.extract.config.cohort.match else 0
        )
        if many(blank, known.height, 0.05):
            yield Notice("labels_blank", Share(blank, known.height), " labels are blank now.")
        # Under follow-up, a label may turn into an event; but not many at once.
        total, turned, events = known.select(a=CHANGED.sum(), b=FOLLOWED_UP.sum(), c=(then > 0).sum()).row(0)
        classes = known.group_by(then).agg(changed=CHANGED.sum(), among=pl.len()).drop("then").rows()
        if (
            many(total - turned, known.height, 0.05)
            or many(turned, events, 0.5)
            or any(many(count, among, 0.2) for count, among in classes)
        ):
            yield Notice(
                "labels_changed", Share(total, known.height), " labels have changed. Are they flipped?"
            )
        before, after = self.live.stats.followup, reference.followup(self.inputs)
        if before and after and not 0.5 < after / before < 5:
            yield Notice(
                "followup_rescaled",
                f"Follow-up is {after / before:.3g} times as long as it was. Have its units changed?",
            )

    def _variables(self) -> Iterator[Notice]:
        everyone, profile = reference.spreads(self.readings), self.live.profile
        codes = {v.name: None if v.static else v.code or v.name for v in profile.variables}
        named = set(self.inputs.extract.config.retrain.ignore)
        erased = (
            self.live.stats.samples - self.live.cohort.height
        )  # the samples of subjects who were forgotten
        for then in self.live.stats.variables:
            if then.name in named or then.samples <= erased:
                continue
            now = everyone.get((then.name, then.word))
            fault = signs.gone(then, now)
            # New samples alone can move the percentiles of a sparse variable.
            if not fault and now and 3 * self.changes.rewritten.get(codes[then.name], 0) > then.samples:
                fault = signs.rescaled(then, now)
            if fault:
                named.add(then.name)
                yield fault.after(f"Since release {self.live.number}, {signs.title(then)} ")
        newest, names = self.inputs.everyone.take(self._newest()), codes.keys() - named
        approved, extract = self.approved.stats, self.inputs.extract
        screen = Screen(approved, profile, names, extract, newest, self.readings, newest=True)
        yield from screen.faults(same_population=True).values()

    def _newest(self) -> pl.Series:
        """The samples that are new tonight, made up with those of the nights since the baseline."""
        arrived = pl.col("arrived")
        later = self.cohort.filter(arrived.is_null() | (arrived > self.approved.run))
        new = later.filter(arrived.is_null())["subject"].n_unique()
        latest = later.sort("arrived", "sample", descending=True)
        turn = pl.col("subject").is_first_distinct().cum_sum()
        return latest.filter(turn <= (max(new, NEWEST) if new else 0))["sample"]
