"""The ways in which one variable could give a label away. No label is read here."""

from dataclasses import dataclass

import polars as pl

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples

FEWEST = 5  # subjects; a rarer candidate can show nothing
LEVELS = 12  # a number with no more values than this is also a category
CODES = 100  # whole numbers with no more values than this may be codes, such as a discharge's
PRESENCE, AT_PREDICTION, COUNT = "its presence", "its presence at the prediction time", "its count"
_SCORES = {
    "its first value": pl.col("value").drop_nulls().first(),
    "its last value": pl.col("value").drop_nulls().last(),
    "its lowest value": pl.col("value").min(),
    "its highest value": pl.col("value").max(),
    "the time of its first record": pl.col("ago").max(),
    "the time of its last record": pl.col("ago").min(),
    COUNT: pl.len().cast(pl.Float64),
}


@dataclass(frozen=True)
class LeakCandidates:
    """The scores and marks that are tested for leaks.

    Long frames with rows only for the samples that have the variable, so rare codes cost little.
    """

    scores: pl.DataFrame  # sample, code, how, value
    marks: pl.DataFrame  # sample, code, how
    latest: pl.DataFrame  # sample, code, and its latest `value` or else `text`


def find_leak_candidates(profile: Profile, samples: Samples) -> LeakCandidates:
    """Summarise each variable in every way that could give a label away."""
    events, static = profile.prepare(samples)
    facts = _long(static)
    summary = events.group_by("sample", "code").agg(**_SCORES)
    scores = summary.unpivot(index=["sample", "code"], variable_name="how")
    scores = pl.concat([scores, facts.select("sample", "code", how=pl.lit("its value"), value="value")])

    events_and_facts = pl.concat([events, facts], how="diagonal")
    readings, code, text = events_and_facts.lazy(), pl.col("code"), pl.col("text")
    graded = [each.name for each in profile.variables if each.kind == "number" and each.distinct <= LEVELS]
    notes = code.is_in([each.name for each in profile.variables if each.kind == "note"])
    words = readings.filter(notes).group_by("sample", "code").agg(text.drop_nulls().last())
    words = words.with_columns(text.str.to_lowercase().str.extract_all(r"\p{L}{3,40}").list.unique())
    number = pl.col("value").cast(pl.String).str.strip_suffix(".0")
    results = readings.filter(~notes, pl.col("value").is_not_null() | text.is_not_null())
    latest = results.group_by("sample", "code").agg(pl.col("value", "text").last()).collect()
    coded = [each.name for each in profile.variables if LEVELS < each.distinct <= CODES]
    kinds = (
        (
            latest.lazy().filter(code.is_in(coded), pl.col("value") % 1 == 0),
            pl.format("the value {}", number),
        ),
        (readings, pl.lit(PRESENCE)),
        (readings.filter(pl.col("ago") == 0), pl.lit(AT_PREDICTION)),
        (readings.filter(code.is_in(graded)), pl.format("the value {}", number)),
        (readings.filter(~notes), pl.format('the value "{}"', text.str.slice(0, 60))),
        (words.explode("text"), pl.format('the word "{}"', text)),
    )
    marks = pl.concat(rows.select("sample", "code", how=how).drop_nulls().unique() for rows, how in kinds)
    common = pl.len().over("code", "how") >= FEWEST
    return LeakCandidates(scores.drop_nulls().filter(common), marks.collect().filter(common), latest)


def _long(static: pl.DataFrame) -> pl.DataFrame:
    schema = {"sample": pl.UInt32, "code": pl.String, "value": pl.Float64, "text": pl.String}
    parts = [pl.DataFrame(schema=schema)]
    for column in static.get_columns()[1:]:
        kind = "text" if column.dtype == pl.String else "value"
        part = pl.DataFrame({"sample": static["sample"], kind: column}).drop_nulls()
        parts.append(part.with_columns(code=pl.lit(column.name)))
    return pl.concat(parts, how="diagonal")
