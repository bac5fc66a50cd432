"""One variable for each test and unit, so that two units are never averaged together."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl


class Measure(NamedTuple):
    """A variable's name, with the code and the unit that it stands for."""

    name: str  # the code for its commonest unit, and "code [unit]" for the others
    code: str
    unit: str | None


def _key(unit: str | None) -> str | None:
    """mg/dL and MG/DL are one unit, and so are µmol/l and umol/L."""
    return unit and "".join(unit.casefold().replace("\u03bc", "u").split())


def learn_measures(events: pl.DataFrame) -> list[Measure]:
    """Name a variable for each code and unit. The commonest unit keeps the code as its name."""
    counts = events.group_by("code", "unit").agg(n=pl.col("value").count())
    spelled: dict[str, dict[str | None, str | None]] = defaultdict(dict)
    totals: dict[str, Counter[str | None]] = defaultdict(Counter)
    for code, unit, count in counts.sort("n", "unit", descending=[True, False]).rows():
        spelled[code].setdefault(_key(unit), unit)
        totals[code][_key(unit)] += count
    measures = []
    for code, total in totals.items():
        keys = [key for key, count in total.most_common() if count] or [None]
        if len(keys) == 2 and None in keys:  # a blank beside a test's only unit is that unit
            keys.remove(None)
        for rank, key in enumerate(keys):
            unit = spelled[code].get(key)
            name = f"{code} [{unit or 'no unit'}]" if rank else code
            while rank and name in totals:
                name += "'"
            measures.append(Measure(name, code, unit))
    return measures


def named(events: pl.DataFrame, measures: Iterable[Measure]) -> pl.DataFrame:
    """Adds the `name` of each event's variable: null for a code or unit that is not among `measures`."""
    names: dict[str, dict[str | None, str]] = defaultdict(dict)
    for measure in measures:
        names[measure.code][_key(measure.unit)] = measure.name
    alike = defaultdict(list)
    for code in names:
        alike[code.casefold()].append(code)

    def name(code: str, unit: str | None, numeric: bool) -> str | None:
        if code not in names:  # letter case tells codes apart only where it did so in training
            if len(alike.get(code.casefold(), ())) != 1:
                return None
            code = alike[code.casefold()][0]
        if not numeric or (unit is None and len(names[code]) == 1):
            return code
        return names[code].get(_key(unit))

    keyed = events.with_columns(numeric=pl.col("value").is_not_null())
    key = ("code", "unit", "numeric")
    kinds = keyed.lazy().select(key).unique().collect()
    kinds = kinds.with_columns(name=pl.Series([name(*kind) for kind in kinds.rows()], dtype=pl.String))
    if kinds["name"].equals(kinds["code"]):
        return events.with_columns(name="code")
    return keyed.join(kinds, on=key, how="left", nulls_equal=True, maintain_order="left").drop("numeric")
