"""Runs inside the sandbox: loads a function of a pipeline, and computes features."""

import linecache
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any

import polars as pl

from doctoragents_local.pipeline.wire import as_arrow, opened


def load(source: str, file: str, name: str) -> Callable[..., Any]:
    """Run the source and return one function. It becomes a module, so that fitted models can be pickled."""
    module = sys.modules[file] = types.ModuleType(file)
    linecache.cache[f"{file}.py"] = (len(source), None, source.splitlines(keepends=True), f"{file}.py")
    exec(compile(source, f"{file}.py", "exec"), module.__dict__)
    function: Callable[..., Any] = getattr(module, name)
    return function


def each(args: dict[str, Any], inputs: dict[str, bytes]) -> dict[str, bytes]:
    """Run one task for each function in `sources`. They share the inputs, which are read once."""
    task = pkgutil.resolve_name(f"doctoragents_local.{args['task']}")
    given = {key: opened(key, content) for key, content in inputs.items()}
    outputs = {}
    for name, source in args["sources"].items():
        for key, content in task(load(source, args["stage"], name), args | {"name": name}, given).items():
            outputs[f"{name}/{key}"] = content
    return outputs


def features(function: Callable[..., Any], args: dict[str, Any], inputs: dict[str, Any]) -> dict[str, bytes]:
    """Compute one feature function's table."""
    result = function(inputs["events.arrow"].lazy(), inputs["static.arrow"].lazy())
    if not isinstance(result, pl.LazyFrame | pl.DataFrame):
        raise TypeError(f"{args['name']} must return a Polars LazyFrame, not {type(result).__name__}.")
    return {"features": as_arrow(result.lazy().collect().cast({pl.Float64: pl.Float32}))}
