"""Pairs each event with the samples of its subject, at a cost that follows the pairs which are kept.

A rule's verdict on an event turns at only a few prediction times. Among a subject's samples in order of time,
one sample therefore stands for the whole stretch between two turns.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

FEW = 32  # samples for each event, up to which it is quicker to judge every pair
AT_ONCE = 500_000  # events

# Adds `rule` to pairs: the number of the rule that hides the event from the sample, or null.
Judge = Callable[[pl.LazyFrame], pl.LazyFrame]


@dataclass(frozen=True)
class Pairs:
    """The visible pairs of an event and a sample, and counts of the others."""

    counts: Counter[int | None]  # by rule
    visible: pl.LazyFrame  # not yet computed, so that too many can be refused


def paired(
    events: pl.DataFrame, moments: pl.DataFrame, judge: Judge, turns: Sequence[pl.Expr], slack: float
) -> Pairs:
    """Judge every event for each of its subject's `moments`, which have sample, subject, now and now_dated.

    `turns` are the values of `now` at which an event's verdict can change, to within `slack`.
    """
    if _few(events, moments):
        pairs = judge(events.lazy().join(moments.lazy(), on="subject"))
        counts = pairs.group_by("rule").len().collect(engine="streaming")
        return Pairs(Counter(dict(counts.rows())), pairs.filter(pl.col("rule").is_null()))
    moments = moments.sort("subject", "now_dated", "now")
    found: Counter[int | None] = Counter()
    visible = []
    for stretches in _stretches(events, moments, turns, slack):
        stretches = (
            judge(_joined(stretches.lazy(), events, moments)).select(*stretches.columns, "rule").collect()
        )
        found.update(dict(stretches.group_by("rule").agg((pl.col("end") - pl.col("at")).sum()).rows()))
        visible.append(stretches.filter(pl.col("rule").is_null()))
    each = pl.concat(visible).lazy().select("event", at=pl.int_ranges("at", "end", dtype=pl.UInt32))
    return Pairs(found, judge(_joined(each.explode("at"), events, moments)))


def _few(events: pl.DataFrame, moments: pl.DataFrame) -> bool:
    samples = moments.group_by("subject").agg(samples=pl.len().cast(pl.Int64))
    if samples.filter(pl.col("samples") > FEW).is_empty():
        return True
    pairs = events.lazy().join(samples.lazy(), on="subject").select(pl.col("samples").sum())
    return bool(pairs.collect(engine="streaming").item() <= FEW * events.height)


def _joined(places: pl.LazyFrame, events: pl.DataFrame, moments: pl.DataFrame) -> pl.LazyFrame:
    """Add the columns of the event in row `event`, and of the moment in row `at`."""
    return places.with_columns(
        *(pl.lit(column).gather(pl.col("event")) for column in events),
        *(pl.lit(column).gather(pl.col("at")) for column in moments.drop("subject")),
    )


def _stretches(
    events: pl.DataFrame, moments: pl.DataFrame, turns: Sequence[pl.Expr], slack: float
) -> Iterator[pl.DataFrame]:
    """For each `event`, the rows of the sorted moments, from `at` up to `end`, that share one verdict."""
    moments = moments.with_row_index("at").with_columns(series=pl.struct("subject", "now_dated").rle_id())
    series = moments.group_by("series", "subject").agg(start=pl.col("at").min(), end=pl.col("at").max() + 1)
    # The series and the time's rank as one whole number, so that one sorted array serves every subject.
    times, ranks = np.unique(moments["now"].to_numpy(), return_inverse=True)
    width = moments.height + 1
    keys = moments["series"].to_numpy().astype(np.int64) * width + ranks

    for offset in range(0, events.height, AT_ONCE):
        part = events.slice(offset, AT_ONCE).with_row_index("event", offset)
        part = part.select("event", "subject", turn=pl.concat_list(turns).list.unique())
        part = part.join(series, on="subject").drop("subject").with_row_index("pair")
        near = part.select("pair", "series", "turn").explode("turn").drop_nulls()
        base, turn = near["series"].to_numpy().astype(np.int64) * width, near["turn"].to_numpy()
        low = keys.searchsorted(base + times.searchsorted(turn - slack, "left"))
        high = keys.searchsorted(base + times.searchsorted(turn + slack, "right"))
        # Rounding decides the verdict of a moment that is close to a turn, so each of those stands alone.
        close = near.select("pair", at=pl.int_ranges(pl.Series(low), pl.Series(high + 1), dtype=pl.UInt32))
        cuts = pl.concat([close.explode("at"), *(part.select("pair", at=end) for end in ("start", "end"))])
        cuts = cuts.unique().sort("pair", "at").with_columns(end=pl.col("at").shift(-1))
        yield cuts.filter(pl.col("pair") == pl.col("pair").shift(-1)).select(
            event=pl.lit(part["event"]).gather(pl.col("pair")),
            at=pl.col("at").cast(pl.Int64),
            end=pl.col("end").cast(pl.Int64),
        )
