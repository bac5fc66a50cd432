"""Whether new samples' variables mean what they meant in training. `predict` and `retrain` both ask.

No reason quotes a patient's value.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from doctoragents_local.checks.reference import FEWEST, ReferenceStats, Spread
from doctoragents_local.checks.scales import Scale
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.data.units import Measure, named
from doctoragents_local.data.variables import Variable
from doctoragents_local.notices import Notice, Share

CHANCE = 1e-7  # for each variable, so that hundreds of them raise no false alarm in years
WARD_ODDS = 20  # how much lower the odds of having a variable may be on one ward than among everyone
WARD_DEVIATIONS = 2.5  # how far one ward's median may lie from everyone's
NEARLY_ALL = 0.9  # of the training samples. A sample without a variable that so many had is unusual
UNITS = "Have its units changed?"
LACKING = "is missing, though nearly all had it in training, and it may be renamed or its table empty"
FAR, NEW_UNIT = "is far outside anything seen in training", "is in a unit that was not seen in training"


@dataclass(frozen=True)
class Screen:
    """Compares some samples' variables with the reference statistics from training."""

    then: ReferenceStats
    profile: Profile
    names: Collection[str]  # of the variables to judge
    extract: Extract
    samples: Samples
    readings: pl.DataFrame  # `reference.typical` of these samples, and perhaps of others
    newest: bool = False  # whether they are only the extract's newest

    def faults(self, *, same_population: bool) -> dict[str, Notice]:
        """What is wrong with each variable that is broken in the samples as a whole.

        Unless they are from the `same_population` as in training, they may be one ward or one clinic,
        whose patients are sicker or older, and get other tests.
        """
        values = dict(self._by_subject.group_by("name").agg(pl.col("value").drop_nulls()).iter_rows())
        faults = {}
        for name in self._spreads:
            numbers = pl.Series(values.get(name, []), dtype=pl.Float64)
            fault = (
                self._moved(name, numbers, same_population)
                or self._odd_in_many(name, len(numbers))
                or self._gone(name, same_population)
            )
            if fault:
                faults[name] = fault.after(f'"{name[:120]}" ')
        return faults

    @cached_property
    def odd(self) -> pl.DataFrame:
        """The `sample`, `subject` and `name` of each variable that a sample has in a form that misleads."""
        limits = pl.DataFrame(
            [
                (name, *scale.limits(self.then.samples, len(self._scales)))
                for name, scale in self._scales.items()
            ],
            schema={"name": pl.String, "floor": pl.Float64, "ceiling": pl.Float64},
            orient="row",
        )
        # The median, for all readings in another unit; the latest, for a change of units. Zero has no unit.
        median, latest = (
            ~pl.col(each).is_between("floor", "ceiling") & (pl.col(each) != 0) for each in ("value", "latest")
        )
        # The model does without a slip if other readings remain, or if it had to in training too.
        practised = [name for name, each in self._variables.items() if each.implausible]
        ignored = pl.col("lone_slip") & (pl.col("latest").is_not_null() | pl.col("name").is_in(practised))
        found = self._values.join(limits, on="name").filter((median & ~ignored) | latest)
        found = found.select("sample", "name", why=pl.lit(FAR))
        others = self._unread.select("sample", name="code").filter(pl.col("name").is_in(list(self._scales)))
        others = others.join(self._values.filter("usable"), on=("sample", "name"), how="anti")
        found = pl.concat([found, others.with_columns(why=pl.lit(NEW_UNIT))])
        return found.join(self._cohort, on="sample").sort("sample", "name")

    @cached_property
    def lacking(self) -> pl.DataFrame:
        """Find the usual variables that a sample lacks, where the extract shows what became of them.

        This is how a few patients' extract is seen to be broken, where `faults` has too little proof.
        """
        usual = [
            name
            for name, then in self._spreads.items()
            if then.samples >= NEARLY_ALL * self.then.samples and not self._variables[name].static
        ]
        found = self._cohort.join(pl.DataFrame({"name": usual}, schema={"name": pl.String}), how="cross")
        found = found.join(self.readings, on=("sample", "name"), how="anti")
        suspects = [found.filter(pl.len().over("sample") == len(usual))] if self._empty_table else []
        for name in filter(self._scales.__contains__, found["name"].unique()):
            scale = self._scales[name]
            alike = self._unread.filter(pl.col("value").is_between(scale.least, scale.most))
            suspects.append(found.filter(name=name).join(alike, on="sample", how="semi"))
        found = pl.concat([found.clear(), *suspects]).unique().sort("sample", "name")
        return found.select("sample", "name", why=pl.lit(LACKING), subject="subject")

    def _moved(self, name: str, values: pl.Series, same_population: bool) -> Notice | None:
        scale, count = self._scales.get(name), len(values)
        if not scale or not scale.median or count < FEWEST:
            return None
        ratio = values.sort()[count // 2] / scale.median

        def beyond(low: float, high: float, share: float, usual: float) -> bool:
            """Whether at least this `share` lies on one side of the range, and too many for chance."""
            outside = int(max((values < low).sum(), (values > high).sum()))
            return outside >= share * count and _unlikely(outside, count, usual)

        fences = (scale.low, scale.high) if same_population else scale.fences(WARD_DEVIATIONS)
        shifted = not 0.7 < ratio < 1.4 and beyond(*fences, share=0.5, usual=0.05)
        # A variable that ranges widely overlaps its old range even in another unit.
        spilled = not 1 / 3 < ratio < 3 and beyond(scale.least, scale.most, share=0.1, usual=0.01)
        if shifted or spilled:
            where = " in the newest samples" if self.newest else ""
            return Notice("variable_moved", f"is {ratio:.3g} times what it was{where}. {UNITS}")
        return None

    def _odd_in_many(self, name: str, among: int) -> Notice | None:
        count, why = self._odd_subjects.get(name, (0, ""))
        if count >= 5 and count > 0.1 * among:
            return Notice(
                "variable_odd", f"{why}, in ", Share(count, self._subjects), f" {self._whom}. {UNITS}"
            )
        return None

    def _gone(self, name: str, same_population: bool) -> Notice | None:
        then, count = self._spreads[name], self._subjects
        recorded, usable = self._counts.get(name, (0, 0))
        # An older release does not say how often a value was blank, so only nearly all of them count.
        have = recorded if then.usable is None and usable >= recorded / 10 else usable
        usual = (then.samples if then.usable is None else then.usable) / (self.then.samples + 1)
        on_a_ward = usual / (usual + WARD_ODDS * (1 - usual))
        fewer = usual >= 0.5 and have < 0.8 * usual * count and _unlikely(count - have, count, 1 - on_a_ward)
        # Its absence needs less proof where the extract shows what became of it.
        explained = self._empty_table or max(recorded, self._new_code) >= usual * count / 2
        expected = explained or (same_population and usual >= 0.2)
        none = not have and expected and _unlikely(count, count, 1 - min(usual, 0.9))
        if (fewer and count - have >= 5) or none:
            problem, before = "is gone, blank, renamed or recoded: ", f"have it, and {usual:.0%} did."
            return Notice("variable_gone", problem, Share(have, count), f" {self._whom} {before}")
        return None

    @cached_property
    def _variables(self) -> dict[str, Variable]:
        return {each.name: each for each in self.profile.variables if each.name in self.names}

    @cached_property
    def _spreads(self) -> dict[str, Spread]:
        return {each.name: each for each in self.then.variables if each.name in self.names and not each.word}

    @cached_property
    def _scales(self) -> dict[str, Scale]:
        scales = {name: Scale.of(then, self._variables[name]) for name, then in self._spreads.items()}
        return {name: scale for name, scale in scales.items() if scale}

    @cached_property
    def _cohort(self) -> pl.DataFrame:
        return self.samples.cohort.select("sample", "subject")

    @cached_property
    def _subjects(self) -> int:
        return self._cohort["subject"].n_unique()

    @property
    def _whom(self) -> str:
        return "newest subjects" if self.newest else "subjects"

    @cached_property
    def _values(self) -> pl.DataFrame:
        return self.readings.filter(pl.col("word").is_null()).join(self._cohort, on="sample")

    @cached_property
    def _by_subject(self) -> pl.DataFrame:
        """Each subject's median, so that one with many samples counts once."""
        return self._values.group_by("name", "subject").agg(pl.col("value").median(), pl.col("usable").any())

    @cached_property
    def _counts(self) -> dict[str, tuple[int, int]]:
        """The subjects for whom each variable is recorded, and those for whom it is usable."""
        counts = self._by_subject.group_by("name").agg(pl.len(), pl.col("usable").sum())
        return {name: (recorded, usable) for name, recorded, usable in counts.rows()}

    @cached_property
    def _odd_subjects(self) -> dict[str, tuple[int, str]]:
        counts = self.odd.group_by("name").agg(pl.col("subject").n_unique(), pl.col("why").min())
        return {name: (count, why) for name, count, why in counts.rows()}

    @cached_property
    def _unread(self) -> pl.DataFrame:
        """Each sample's codes that the model ignores: new ones, and known ones in a new unit."""
        known = [Measure(v.name, v.code or v.name, v.unit) for v in self.profile.variables if not v.static]
        events = named(self.samples.events, known)
        return (
            events.filter(pl.col("name").is_null()).group_by("sample", "code").agg(pl.col("value").median())
        )

    @cached_property
    def _new_code(self) -> int:
        """How many subjects have the commonest of those codes."""
        counts = (
            self._unread.join(self._cohort, on="sample").group_by("code").agg(pl.col("subject").n_unique())
        )
        return max(counts["subject"], default=0)

    @cached_property
    def _empty_table(self) -> bool:
        """Whether a table that had rows in training has none of these subjects'."""
        subjects = self._cohort["subject"].implode()
        tables = zip(self.then.rows[1:], self.extract.events, strict=True)
        return any(then and not now.rows["subject"].is_in(subjects).any() for then, now in tables)


def _unlikely(count: int, among: int, chance: float) -> bool:
    """Whether so many, or more, are beyond chance. By Chernoff's bound, since SciPy is slow to import."""
    share = count / among if among else 0
    if share <= chance:
        return False
    pairs = ((share, chance), (1 - share, 1 - chance))
    return among * sum(seen * math.log(seen / due) for seen, due in pairs if seen) > -math.log(CHANCE)
