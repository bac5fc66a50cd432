"""Computes a pipeline's feature table, and holds each feature function to its contract."""

from collections.abc import Collection, Sequence
from functools import cached_property
from urllib.parse import quote_plus, unquote_plus

import numpy as np
import polars as pl

from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.pipeline.runner import FunctionError, Job, Runner, cancelling
from doctoragents_local.pipeline.wire import as_arrow

BATCH_EVENTS = 1_000_000
BATCH_SAMPLES = 5_000
MAX_COLUMNS = 10_000  # of one function
PROBE_SAMPLES = 200


class Features:
    """The features of one set of samples. Each function is computed once, whatever pipeline holds it."""

    def __init__(self, runner: Runner, events: pl.DataFrame, static: pl.DataFrame) -> None:
        self.runner, self.events, self.static = runner, events, static
        self._computed: dict[str, pl.DataFrame] = {}
        self._failed: dict[str, FunctionError] = {}
        self._checked: set[str] = set()

    def table(self, pipeline: Pipeline) -> pl.DataFrame:
        """Return a Float32 column for each feature, with a row for each row of `static`."""
        return pl.concat(self.parts(pipeline).values(), how="horizontal")

    def parts(self, pipeline: Pipeline, only: Collection[str] = ()) -> dict[str, pl.DataFrame]:
        """Return each function's columns, or `only` those functions'. Only new functions are computed."""
        units = {name: unit for name, unit in _units(pipeline).items() if name in only or not only}
        for unit in self._failed.keys() & units.values():
            raise self._failed[unit]
        new = [name for name, unit in units.items() if unit not in self._computed]
        task, batches = "pipeline.worker:features", self._batches if new else []
        jobs = [
            job
            for batch in batches
            for job in self.runner.submit(task, pipeline, "features", new, batch, len(batches))
        ]
        with cancelling(jobs):
            for name in new:
                try:
                    found = pl.concat([_validated(job) for job in jobs if job.name == name], how="diagonal")
                    self._computed[units[name]] = self._in_order(found, name)
                except FunctionError as error:
                    self._failed[units[name]] = error  # or a time-out would be sat through twice
                    raise
        return {name: self._computed[unit] for name, unit in units.items()}

    def check(self, pipeline: Pipeline) -> None:
        """Refuse a new function whose values depend on other samples or on a sample's number."""
        parts, units = self.parts(pipeline), _units(pipeline)
        new = [name for name, unit in units.items() if not (unit in self._checked or pipeline.built_in(name))]
        if not new:
            return
        for rows, probe in self._probes:
            again = probe.parts(pipeline, new)
            for name in new:
                if rows is not None and (column := _first_difference(parts[name][rows], again[name])):
                    raise FunctionError(
                        "features",
                        name,
                        f"Its column {column} changes with the other samples or with the sample's number. "
                        "Use only each sample's own rows; scaling and imputing belong in model.py.",
                    )
        self._checked.update(units.values())

    def forget(self, keep: Pipeline) -> None:
        """Free the columns of functions that were not accepted."""
        units = set(_units(keep).values())
        self._computed = {unit: part for unit, part in self._computed.items() if unit in units}

    @cached_property
    def _probes(self) -> list[tuple[list[int] | None, "Features"]]:
        """A renumbered subset and a lone sample. Then no data and new words, on which code must not fail."""
        order = np.random.default_rng(0).permutation(self.static.height).tolist()
        subsets = [order[: min(PROBE_SAMPLES, len(order) // 2)], order[-1:]]
        probes: list[tuple[list[int] | None, Features]] = []
        for rows in subsets:
            numbers = {old: new for new, old in enumerate(self.static["sample"][rows])}
            renumber = pl.col("sample").replace_strict(numbers, return_dtype=pl.UInt32)
            events = self.events.filter(pl.col("sample").is_in(list(numbers))).with_columns(renumber)
            static = self.static[rows].with_columns(renumber)
            probes.append((rows, Features(self.runner, events.sort("sample", maintain_order=True), static)))
        events, static = probes[0][1].events, probes[0][1].static
        words = pl.when(pl.selectors.string().is_not_null()).then(pl.lit("never seen before")).name.keep()
        strangers = [
            (
                events.clear(),
                static[:1].select("sample").hstack(static.drop("sample").clear(1).get_columns()),
            ),
            (
                events.with_columns(text=pl.col("text").str.replace("(?s).+", "never seen before")),
                static.with_columns(words),
            ),
        ]
        return probes + [(None, Features(self.runner, *frames)) for frames in strangers]

    @cached_property
    def _batches(self) -> list[dict[str, bytes]]:
        """Whole samples, in batches of bounded size."""
        ends = self.events["sample"].search_sorted(self.static["sample"], side="right").to_numpy()
        batches, first, start = [], 0, 0
        while first < len(ends):
            fitting = int(np.searchsorted(ends, start + BATCH_EVENTS, side="right"))
            last = min(max(fitting, first + 1), first + BATCH_SAMPLES)
            end = int(ends[last - 1])
            frames = {"events.arrow": self.events[start:end], "static.arrow": self.static[first:last]}
            batches.append({name: as_arrow(frame) for name, frame in frames.items()})
            first, start = last, end
        return batches

    def _in_order(self, found: pl.DataFrame, name: str) -> pl.DataFrame:
        if found["sample"].is_duplicated().any():
            raise FunctionError("features", name, "It returns several rows for one sample.")
        if not found["sample"].is_in(self.static["sample"].implode(), nulls_equal=True).all():
            raise FunctionError("features", name, "It returns a `sample` that it was not given.")
        return (
            self.static.select("sample")
            .join(found, on="sample", how="left", maintain_order="left")
            .drop("sample")
        )


def _units(pipeline: Pipeline) -> dict[str, str]:
    module = pipeline.module("features")
    return {name: f"{name}\n{module.unit(name)}" for name in module.functions}


def _validated(job: Job) -> pl.DataFrame:
    try:
        frame = pl.read_ipc(job.output("features"))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise FunctionError("features", job.name, "Its result is not a table of numbers.") from None
    if "sample" not in frame.columns or not frame.schema["sample"].is_integer():
        raise FunctionError("features", job.name, "It must return the column `sample` as it was given.")
    if frame.width > MAX_COLUMNS:
        raise FunctionError("features", job.name, f"It returns more than {MAX_COLUMNS:,} columns.")
    for label, kind in frame.schema.items():
        if not (kind.is_numeric() or kind in (pl.Boolean, pl.Null)):
            raise FunctionError(
                "features", job.name, f"Its column {label!r} is {kind}; features are numbers."
            )
    columns = [column for column in frame.get_columns() if column.name != "sample"]
    values = np.zeros((frame.height, len(columns)), np.float32, order="F")
    for i, column in enumerate(columns):
        values[:, i] = column.cast(pl.Float32).to_numpy()
    values[np.isinf(values)] = np.nan
    named = {column_name(job.name, column.name): values[:, i] for i, column in enumerate(columns)}
    return pl.DataFrame({"sample": frame["sample"].cast(pl.UInt32, strict=False), **named}, nan_to_null=True)


def column_name(function: str, label: str) -> str:
    """Return a column name that every learner accepts, and from which the label can be read back."""
    return f"{function}__{quote_plus(label)}"


def column_parts(column: str) -> tuple[str, str]:
    """Return the function that made a column, and the column's label."""
    function, _, label = column.partition("__")
    return function, unquote_plus(label)


def aligned(table: pl.DataFrame, columns: Sequence[str], height: int) -> pl.DataFrame:
    """Return exactly these columns of the table, with nulls for any that it lacks."""
    missing = pl.repeat(None, height, dtype=pl.Float32, eager=True)
    found = table.to_dict()
    return pl.DataFrame({column: found.get(column, missing) for column in columns})


def _first_difference(whole: pl.DataFrame, again: pl.DataFrame) -> str | None:
    columns = list(dict.fromkeys(whole.columns + again.columns))
    height = max(whole.height, again.height)
    a, b = (aligned(frame, columns, height).to_numpy() for frame in (whole, again))
    same = np.isclose(a, b, rtol=1e-4, atol=1e-6 * np.nan_to_num(np.abs(a)).mean(axis=0), equal_nan=True)
    return next((column_parts(columns[i])[1] for i in np.flatnonzero(~same.all(axis=0))), None)
