"""Damage that came a little at a time, which shows only against the last extract that a person approved.

Ordinary corrections add up too, so the limits are wider than one night's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from doctoragents_local.checks import reference, signs
from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.checks.label_history import KEY
from doctoragents_local.checks.reference import ReferenceStats, Spread
from doctoragents_local.checks.scales import Scale
from doctoragents_local.checks.signs import many
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.store import query
from doctoragents_local.errors import DalError
from doctoragents_local.notices import Notice, Share
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.release.releases import Releases

STEADY = 100  # samples, from which a few corrections cannot move a 5th or 95th percentile far


@dataclass(frozen=True)
class ApprovedRelease:
    """The last release that a person made or chose."""

    number: int
    run: int
    stats: ReferenceStats
    # Each sample that a release since has had: its `first` outcome, and the run in which it was first `seen`.
    # None where the approved release is the live one.
    history: pl.DataFrame | None = None

    @classmethod
    def of(cls, live: LiveRelease) -> Self:
        """Find the approved release that the live one descends from, which may be the live one itself."""
        releases, number, last = (
            Releases(live.path.parents[1]),
            reference.baseline(live),
            live.manifest.origin.run,
        )
        try:
            manifest = releases.manifest(number)
            first, stats = manifest.origin.run, ReferenceStats.read(releases.path(number), manifest)
        except DalError:  # deleted or damaged, which must not stop every night
            return cls(live.number, last, ReferenceStats.read(live.path, live.manifest))
        if number == live.number:
            return cls(number, first, stats)
        runs = [first, *(each.run for each in live.ancestors if first < each.run <= last)]
        with live.store.connect() as db:
            return cls(number, first, stats, db.sql(query("arrivals_first"), params=[runs]).pl())


@dataclass(frozen=True)
class Creep:
    """Compares an extract with that of the approved release."""

    baseline: ApprovedRelease
    profile: Profile  # of the live release
    inputs: Inputs
    outcomes: pl.DataFrame  # tonight's `label_history.outcomes`
    readings: pl.DataFrame

    def problems(self) -> list[Notice]:
        """Return each sign of damage that has built up since."""
        if self.baseline.history is None:
            return []
        found = (*self._labels(), *self._rows(), *self._variables())
        return [each.after(f"Since release {self.baseline.number}, ") for each in found]

    @cached_property
    def _cohort(self) -> pl.DataFrame:
        """Each sample that a release since the baseline had, with its `first` outcome and tonight's."""
        assert self.baseline.history is not None
        return self.baseline.history.join(self.outcomes, on=KEY, how="left")

    @cached_property
    def _kept(self) -> pl.Series:
        """Those of the baseline's own samples that are still there."""
        return self._cohort.filter(pl.col("seen") == self.baseline.run)["sample"].drop_nulls()

    def _labels(self) -> Iterator[Notice]:
        known = self._cohort.drop_nulls(["sample", "first"]).rename({"first": "then"})
        blank = known["outcome"].null_count()
        # Matching may swap controls, which then lose their label to others.
        if not self.inputs.extract.config.cohort.match and many(blank, known.height, 0.1):
            yield Notice("labels_blank", Share(blank, known.height), " labels have become blank.")
        changed = known.filter(signs.CHANGED & ~signs.FOLLOWED_UP)
        if many(changed.height, known.height, 0.2) or _one_way(known, changed):
            yield Notice(
                "labels_changed",
                Share(changed.height, known.height),
                " labels have changed. Are they being overwritten?",
            )

    def _rows(self) -> Iterator[Notice]:
        then, had = self.baseline.stats, self._cohort.height
        if many(gone := self._cohort["sample"].null_count(), had, 0.2):
            yield Notice("samples_gone", Share(gone, had), " samples have gone, or have another time.")
        if then.events is None:  # an older release, which counted only its tables' rows
            before, now = sum(then.rows[1:]), sum(reference.row_counts(self.inputs)[1:])
        else:
            before = then.events
            now = int(self.inputs.everyone.events["sample"].is_in(self._kept.implode()).sum())
        due = round(before * len(self._kept) / then.samples)
        if many(due - now, due, 0.1):
            yield Notice(
                "events_gone",
                f"the subjects who were there then have lost {1 - now / due:.0%} of their events.",
            )

    def _variables(self) -> Iterator[Notice]:
        """The same samples should still have the same values."""
        spreads = reference.spreads(self.readings.filter(pl.col("sample").is_in(self._kept.implode())))
        variables = {each.name: each for each in self.profile.variables}
        named = set(self.inputs.extract.config.retrain.ignore)
        kept = len(self._kept) / self.baseline.stats.samples
        for then in self.baseline.stats.variables:
            if (
                then.name in named
                or then.name not in variables
                or then.samples <= self.baseline.stats.samples - len(self._kept)
            ):
                continue
            now = spreads.get((then.name, then.word))
            fault = signs.gone(then, now, kept)
            # Results that are filled in later can move the percentiles of a sparse variable.
            if not fault and now and then.samples >= STEADY and now.samples < 1.2 * then.samples:
                fault = signs.rescaled(then, now) or _tail(Scale.of(then, variables[then.name]), now)
            if fault:
                named.add(then.name)
                yield fault.after(f"{signs.title(then)} ")


def _one_way(known: pl.DataFrame, changed: pl.DataFrame) -> bool:
    """Whether a class has shrunk by a fifth or grown by half. Corrections go both ways, and damage one."""
    sizes, lost, gained = (
        dict(labels.value_counts().rows()) for labels in (known["then"], changed["then"], changed["outcome"])
    )
    for label, size in sizes.items():
        out, into = lost.get(label, 0), gained.get(label, 0)
        beyond_chance = abs(out - into) > 3 * math.sqrt(out + into)
        if beyond_chance and (many(out - into, size, 0.2) or many(into - out, size, 0.5)):
            return True
    return False


def _tail(then: Scale | None, now: Spread) -> Notice | None:
    if not then or not then.continuous or now.low is None or now.high is None:
        return None
    low, high = then.fences(3)
    if now.low < low or now.high > high:
        return Notice("rescaled", "has many values far from what they were. Are some in another unit?")
    return None
