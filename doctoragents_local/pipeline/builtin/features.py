"""Features of each sample, from its events up to the prediction time.

`events` has sample, ago (time before the prediction), code, value and text, oldest first.
Functions named summary_* make the wide set, which only the wide learners in model.py read.
"""

import polars as pl

_STATIC_NUMBERS: list[str] = []

_STATIC_CATEGORIES: list[tuple[str, str]] = []

_NUMBERS: list[str] = []

_SERIES: list[str] = []

_DENSE_SERIES: list[str] = []

_FLAGS: list[str] = []

_CATEGORIES: list[tuple[str, str]] = []

_REPEATED: list[str] = []

_TIMED: list[str] = []

_WINDOWS: list[float] = []


def _by_code(
    events: pl.LazyFrame,
    static: pl.LazyFrame,
    codes: list[str],
    stats: dict[str, pl.Expr],
    fill: int | None = None,
) -> pl.LazyFrame:
    """A column for each code and statistic. `fill` stands where a sample lacks the code."""
    found = events.filter(pl.col("code").is_in(codes)).group_by("sample", "code").agg(**stats)
    samples = static.select("sample").collect()
    grid = pl.LazyFrame({"code": codes}).join(samples.lazy(), how="cross", maintain_order="left_right")
    long = grid.join(found, on=["sample", "code"], how="left", maintain_order="left").collect()
    columns = {}
    for stat in stats:
        values = long[stat] if fill is None else long[stat].fill_null(fill)
        for i, code in enumerate(codes):
            columns[f"{stat} {code}"] = values.slice(i * samples.height, samples.height)
    return samples.hstack(pl.DataFrame(columns)).lazy()


def _readings(events: pl.LazyFrame) -> pl.LazyFrame:
    return events.filter(pl.col("value").is_not_null())


def _slope() -> pl.Expr:
    """Least-squares change in value for each unit of time. A flat course gives 0, not rounding noise."""
    value, ago = pl.col("value"), pl.col("ago")
    together = pl.cov(value, ago)
    real = together.abs() > 1e-12 * value.abs().max() * ago.std()
    return pl.when(ago.max() > ago.min()).then(-together / ago.var() * real)


def _sd() -> pl.Expr:
    """Given two or more readings. Equal ones give 0, not rounding noise."""
    value = pl.col("value")
    return value.std() * (value.max() > value.min())


def _change() -> pl.Expr:
    """The last reading less the first, given two or more."""
    return pl.when(pl.len() > 1).then(pl.col("value").last() - pl.col("value").first())


def _window(events: pl.LazyFrame, code: str, within: float | None = None, before: float = 0) -> pl.LazyFrame:
    """One variable's events with before <= ago <= within. Both ends are included."""
    ago = pl.col("ago")
    return events.filter(pl.col("code") == code, ago >= before, ago <= within if within is not None else True)


def _held(before: float = 0) -> pl.Expr:
    """How long each reading stood: until the next one, or until the window's end."""
    return pl.col("ago") - pl.col("ago").shift(-1, fill_value=before)


def _paired(readings: pl.LazyFrame, others: pl.LazyFrame, apart: float | None) -> pl.LazyFrame:
    """Each reading with, as `other`, the latest of the others at that time or up to `apart` earlier."""
    time = -pl.col("ago")
    return readings.with_columns(time=time).join_asof(
        others.select("sample", time=time, other="value"),
        on="time",
        by="sample",
        tolerance=apart,
        check_sortedness=False,
    )


def _each(events: pl.LazyFrame, statistic: pl.Expr) -> pl.LazyFrame:
    return events.group_by("sample").agg(value=statistic)


def _static(static: pl.LazyFrame, name: str) -> pl.LazyFrame:
    return static.select("sample", value=pl.selectors.by_name(name))


def _table(static: pl.LazyFrame, parts: dict[str, pl.LazyFrame]) -> pl.LazyFrame:
    """A row for every sample and a column for each part."""
    table = static.select("sample")
    for name, part in parts.items():
        table = table.join(part.rename({"value": name}), on="sample", how="left")
    return table


def baseline(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """Who the patient is: the cohort's own columns."""
    return static.select(
        pl.selectors.by_name("sample", *_STATIC_NUMBERS),
        *[
            (pl.selectors.by_name(name) == word).alias(f"is {name} {word}")
            for name, word in _STATIC_CATEGORIES
        ],
    )


def latest(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """The latest reading is the best single guide to the present state."""
    return _by_code(_readings(events), static, _NUMBERS, {"last": pl.col("value").last()})


def history(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """Whether each diagnosis, procedure or drug was ever recorded."""
    return _by_code(events, static, _FLAGS, {"ever": pl.len().clip(0, 1)}, fill=0)


def findings(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """The latest result of each variable that is recorded in words."""
    codes = sorted({code for code, _ in _CATEGORIES})
    last = _by_code(events, static, codes, {"last": pl.col("text").last().fill_null("")})
    marks = {f"last {code} {word}": pl.col(f"last {code}") == word for code, word in _CATEGORIES}
    return last.select("sample", **marks)


def summary_level(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """Usual and worst values, and their spread, show a burden that one reading misses."""
    v = pl.col("value")
    stats = {"first": v.first(), "mean": v.mean(), "min": v.min(), "max": v.max(), "sd": _sd()}
    return _by_code(_readings(events), static, _SERIES, stats)


def summary_trend(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """A patient who is getting worse differs from one who is stable at the same level."""
    return _by_code(_readings(events), static, _SERIES, {"slope": _slope(), "change": _change()})


def summary_recent(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """Where a variable is measured often, its recent course says more than its whole record."""
    stats = {}
    for window in _WINDOWS:
        v = pl.col("value").filter(pl.col("ago") <= window)
        for name, stat in (("mean", v.mean()), ("min", v.min()), ("max", v.max())):
            stats[f"{name} within {window:g}"] = stat
    return _by_code(_readings(events), static, _DENSE_SERIES, stats)


def summary_counts(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """How often something is measured reflects how worried clinicians were."""
    return _by_code(events, static, _REPEATED, {"count": pl.len()}, fill=0)


def summary_recency(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:
    """How stale each reading is, and how long ago each diagnosis was made."""
    return _by_code(events, static, _TIMED, {"time since": pl.col("ago").min()})
