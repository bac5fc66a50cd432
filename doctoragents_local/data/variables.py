"""What is learned about each variable from its readings."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from doctoragents_local.data import plausible

SHOWN_WORDS, KEPT_WORDS, WORD_LENGTH = 20, 1_000, 60
QUANTILES = (0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0)


class Variable(BaseModel):
    """One variable's kind, coverage, distribution and plausible range."""

    model_config = ConfigDict(frozen=True)

    name: str
    static: bool = False
    kind: Literal["number", "category", "flag", "note"]
    description: str | None = None
    unit: str | None = None
    coverage: float
    per_sample: float
    distinct: int
    quantiles: tuple[float, ...] | None = None
    categories: tuple[str, ...] = ()
    rarer_categories: tuple[str, ...] = ()
    low: float | None = None  # the plausible range, ends included
    high: float | None = None
    unknown: tuple[float, ...] = ()  # numbers that stand for "unknown" here
    reserved: tuple[float, ...] = ()  # numbers that did not occur, but would stand for it
    implausible: int = 0
    code: str | None = None  # where it is not the name: the test of which this is a second unit


def judged(readings: pl.DataFrame, rules: Mapping[str, Variable | plausible.Plausible]) -> pl.DataFrame:
    """`readings` and whether each is `plausible` under the rule for its `name`."""
    name, value = pl.col("name"), pl.col("value")

    def limit(end: str) -> pl.Expr:
        ends = pl.Series([getattr(rule, end) for rule in rules.values()], dtype=pl.Float64)
        return name.replace_strict(pl.Series(list(rules), dtype=pl.String), ends, default=None)

    wrong = ((value < limit("low")) | (value > limit("high"))).fill_null(False)
    marked = readings.with_columns(plausible=~wrong)
    codes = [(key, code) for key, rule in rules.items() for code in (*rule.unknown, *rule.reserved)]
    table = pl.DataFrame(codes, schema={"name": pl.String, "value": pl.Float64}, orient="row")
    suspects = readings.select("name", "value").with_row_index().filter(value.is_in(list(plausible.CODES)))
    coded = suspects.join(table, on=("name", "value"), how="semi")["index"]
    return marked.with_columns(marked["plausible"].scatter(coded, False))


def describe(readings: pl.DataFrame, subjects: pl.DataFrame, *, static: bool) -> list[Variable]:
    """Describe each variable from its readings.

    `readings` has sample, name, value and text; `subjects` has every sample and its subject.
    """
    readings = readings.select("sample", "name", "value", "text")
    numbers = (
        readings.select("name", "value").drop_nulls("value").group_by("name").agg(pl.col("value").sort())
    )
    rules, facts = {}, {}
    for name, series in zip(numbers["name"], numbers["value"], strict=True):
        values = series.to_numpy()
        rule = rules[name] = plausible.learn(values)
        kept = values[~np.isin(values, rule.unknown)] if rule.unknown else values
        if rule.low is not None and rule.high is not None:
            kept = kept[(kept >= rule.low) & (kept <= rule.high)]
        ranks = np.array(QUANTILES) * (len(kept) - 1)
        facts[name] = vars(rule) | {
            "implausible": len(values) - len(kept),
            "distinct": int(np.count_nonzero(kept[1:] != kept[:-1])) + 1,
            "quantiles": tuple(np.interp(ranks, np.arange(len(kept)), kept).tolist()),
        }
    clean = judged(readings, rules).lazy().filter("plausible")
    worded = pl.col("value").is_null() & pl.col("text").is_not_null()
    each = clean.group_by("name", "sample").agg(
        readings=pl.len(), samples=pl.lit(1), numbers=pl.col("value").count(), words=worded.sum()
    )
    counts = each.drop("sample").group_by("name").sum().collect(engine="streaming")
    vocabulary = _vocabulary(clean.filter(worded).collect(), subjects)
    variables = []
    for name, total, samples, numeric, words in counts.rows():
        distinct, recurring, covered = vocabulary.get(name, (0, [], 0))
        kind = "number" if numeric >= words else "category" if covered >= words / 2 else "note"
        fields = {
            "name": name,
            "static": static,
            "kind": kind if numeric or words else "flag",
            "coverage": samples / subjects.height,
            "per_sample": total / samples,
            "distinct": distinct,
        } | facts.get(name, {})
        if kind != "number":
            fields["distinct"] = distinct
        if kind != "note":
            fields |= {"categories": recurring[:SHOWN_WORDS], "rarer_categories": recurring[SHOWN_WORDS:]}
        variables.append(Variable(**fields))
    return variables


def _vocabulary(readings: pl.DataFrame, subjects: pl.DataFrame) -> dict[str, tuple[int, list[str], int]]:
    """For each variable: its distinct texts, those that recur, and how many readings these cover.

    A text recurs if it is short and several subjects have it, which no identifier does.
    """
    several = 3 if subjects["subject"].n_unique() >= 50 else 2
    readings = readings.join(subjects, on="sample").with_columns(key=pl.col("text").str.to_lowercase())
    spellings = readings.group_by("name", "key", "text").len().sort("len", "text", descending=[True, False])
    usual = spellings.unique(("name", "key"), keep="first").drop("len")
    words = readings.group_by("name", "key").agg(pl.len(), people=pl.col("subject").n_unique())
    words = words.join(usual, on=("name", "key")).sort("len", "key", descending=[True, False])
    recurs = (pl.col("people") >= several) & (pl.col("text").str.len_chars() <= WORD_LENGTH)
    summary = words.group_by("name").agg(
        distinct=pl.len(),
        recurring=pl.col("text").filter(recurs).head(KEPT_WORDS),
        covered=pl.col("len").filter(recurs).head(KEPT_WORDS).sum(),
    )
    return {name: (distinct, recurring, covered) for name, distinct, recurring, covered in summary.rows()}
