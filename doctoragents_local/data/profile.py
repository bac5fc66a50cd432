"""What a study's variables look like, learned once and then applied to any samples."""

import polars as pl
from pydantic import BaseModel, ConfigDict

from doctoragents_local.data import cells
from doctoragents_local.data.names import listed
from doctoragents_local.data.samples import Samples
from doctoragents_local.data.units import Measure, learn_measures, named
from doctoragents_local.data.variables import Variable, describe, judged
from doctoragents_local.data.visibility import oldest_first
from doctoragents_local.notices import Notice

COMMON = 0.5  # the coverage from which a variable's absence is worth a warning
FEW_SAMPLES = 10  # among fewer, any variable may be absent by chance


class Profile(BaseModel):
    """The variables of the training samples, with their kinds, ranges and categories."""

    model_config = ConfigDict(frozen=True)

    unit: str
    samples: int
    span: float
    ago_quantiles: tuple[float, ...]
    variables: tuple[Variable, ...]

    def prepare(self, samples: Samples) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The `events` and `static` that feature functions get. Codes and units never seen are left out."""
        events = self._events(samples)
        respelled = not (
            events["name"].equals(events["code"]) and events["text"].equals(samples.events["text"])
        )
        events = events.filter(pl.col("name").is_not_null() & pl.col("plausible"))
        events = events.select("sample", "ago", pl.col("name").alias("code"), "value", "text")
        if respelled:
            events = oldest_first(events)
        readings = self._static(samples).filter("plausible").partition_by("name", as_dict=True)
        static = samples.static.select("sample")
        columns = []
        for variable in self._of(static=True).values():
            source, kind = ("value", pl.Float64) if variable.kind == "number" else ("text", pl.String)
            if (variable.name,) in readings:
                column = static.join(readings[variable.name,], on="sample", how="left", maintain_order="left")
                columns.append(column[source].alias(variable.name))
            else:
                columns.append(pl.Series(variable.name, dtype=kind).extend_constant(None, static.height))
        return events, static.hstack(columns)

    def readings(self, samples: Samples) -> pl.DataFrame:
        """Every value of a known variable, static or not, and whether its word is `familiar`."""
        parts = (self._static(samples), self._events(samples).drop_nulls("name"))
        return pl.concat(part.select("sample", "name", "value", "text", "familiar") for part in parts)

    def surprises(self, samples: Samples) -> list[str]:
        """Warn of how these samples differ from those profiled.

        Variables are named, but no value is quoted.
        """
        events = self._events(samples)
        new = events.filter(pl.col("name").is_null())
        tests = [variable.code or variable.name for variable in self._of(static=False).values()]
        found = {
            "events have codes that were not seen in training, and are ignored": new.filter(
                ~pl.col("code").is_in(tests)
            )["code"],
            "events are in units that were not seen in training, and are ignored": new.filter(
                pl.col("code").is_in(tests)
            )["code"],
        }
        implausible, unfamiliar, absent = [], [], []
        for static, readings in ((True, self._static(samples)), (False, events.drop_nulls("name"))):
            variables = self._of(static=static)
            worded = [name for name, each in variables.items() if each.kind in ("category", "number")]
            implausible.append(readings.filter(~pl.col("plausible"))["name"])
            words = readings.filter(
                pl.col("value").is_null() & pl.col("text").is_not_null() & ~pl.col("familiar")
            )
            unfamiliar.append(words.filter(pl.col("name").is_in(worded))["name"])
            present = set(readings["name"].unique())
            least = COMMON if samples.cohort.height >= FEW_SAMPLES else 0.95
            absent += [
                name for name, each in variables.items() if each.coverage >= least and name not in present
            ]
        found["values are categories that were rare or not seen in training"] = pl.concat(unfamiliar)
        found["values are implausible or stand for unknown, and are ignored"] = pl.concat(implausible)
        warnings: list[str] = [
            Notice("unseen", len(names), f" {what}", names=listed(names.unique().sort().to_list()))
            for what, names in found.items()
            if len(names)
        ]
        if absent:
            text = f"These variables were common in training, and are absent: {listed(absent)}."
            warnings.append(Notice("absent", text))
        return warnings

    def _of(self, *, static: bool) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables if variable.static == static}

    def _events(self, samples: Samples) -> pl.DataFrame:
        variables = self._of(static=False)
        known = [Measure(each.name, each.code or each.name, each.unit) for each in variables.values()]
        return _cleaned(named(samples.events, known), variables)

    def _static(self, samples: Samples) -> pl.DataFrame:
        variables = self._of(static=True)
        numeric = {name for name, variable in variables.items() if variable.kind == "number"}
        return _cleaned(
            _static_readings(samples.static.select("sample", *map(pl.selectors.by_name, variables)), numeric),
            variables,
        )


def build_profile(samples: Samples) -> Profile:
    """Learn the profile of these samples. No label is read."""
    subjects = samples.cohort.select("sample", "subject")
    columns = samples.static.columns[1:]
    numeric = {name for name in columns if _holds_numbers(samples.static[name])}
    found = {
        each.name: each for each in describe(_static_readings(samples.static, numeric), subjects, static=True)
    }
    blank = Variable(name="", static=True, kind="number", coverage=0, per_sample=0, distinct=0)
    static = [found.get(name) or blank.model_copy(update={"name": name}) for name in columns]
    static = [
        each.model_copy(
            update={"unit": samples.units.get(each.name), "description": samples.names.get(each.name)}
        )
        for each in static
    ]

    measures = {measure.name: measure for measure in learn_measures(samples.events)}
    several = {code for name, code, _ in measures.values() if name != code}
    events = []
    for variable in describe(named(samples.events, measures.values()), subjects, static=False):
        name, code, unit = measures[variable.name]
        unit = unit or (None if code in several else samples.units.get(code))
        facts = {"code": code if code != name else None, "unit": unit, "description": samples.names.get(code)}
        events.append(variable.model_copy(update=facts))
    ago = samples.events["ago"]
    *quartiles, span = (ago.quantile(share) or 0.0 for share in (0.25, 0.5, 0.75, 0.99))
    return Profile(
        unit=samples.unit,
        samples=subjects.height,
        span=span,
        ago_quantiles=tuple(quartiles),
        variables=(*static, *sorted(events, key=lambda variable: (-variable.coverage, variable.name))),
    )


def _holds_numbers(column: pl.Series) -> bool:
    """Mostly numbers, and neither codes such as 007 nor a few levels such as 1, 2, 3a and 3b."""
    filled = column.drop_nulls()
    numbers = cells.results(filled, ".")["value"].count()
    levels = numbers < len(filled) and filled.n_unique() <= min(12, len(filled) / 2)
    codes = filled.str.contains(r"^0\d").sum() > len(filled) / 20
    return 2 * numbers >= len(filled) and not levels and not codes


def _static_readings(static: pl.DataFrame, numeric: set[str]) -> pl.DataFrame:
    """Static columns in the shape of events, so that the same code describes and cleans both."""
    schema = {"sample": pl.UInt32, "name": pl.String, "value": pl.Float64, "text": pl.String}
    parts = [pl.DataFrame(schema=schema)]
    for name in static.columns[1:]:
        column = static[name]
        read = (
            cells.results(column, ".") if name in numeric else pl.DataFrame({"value": None, "text": column})
        )
        read = read.with_columns(static["sample"], pl.col("value").cast(pl.Float64), name=pl.lit(name))
        parts.append(read.select(*schema).filter(column.is_not_null()))
    return pl.concat(parts)


def _cleaned(readings: pl.DataFrame, variables: dict[str, Variable]) -> pl.DataFrame:
    """Adds `plausible` and `familiar`, and gives familiar words the letter case that they had in training."""
    readings = judged(readings, variables)
    words = [
        (name, word)
        for name, each in variables.items()
        for word in (*each.categories, *each.rarer_categories)
    ]
    if not words:
        return readings.with_columns(familiar=False)
    usual = pl.DataFrame(words, schema=("name", "usual"), orient="row").with_columns(
        key=pl.col("usual").str.to_lowercase()
    )
    readings = readings.with_columns(key=pl.col("text").str.to_lowercase())
    readings = readings.join(usual, on=("name", "key"), how="left", maintain_order="left")
    return readings.with_columns(text=pl.coalesce("usual", "text"), familiar=pl.col("usual").is_not_null())
