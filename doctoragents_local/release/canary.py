"""Made-up patients and a release's predictions for them, by which other library versions are tested."""

import json

import numpy as np
import polars as pl

from doctoragents_local.data.samples import Samples
from doctoragents_local.data.variables import QUANTILES, Variable
from doctoragents_local.data.visibility import oldest_first
from doctoragents_local.evaluation.model import Model
from doctoragents_local.pipeline.runner import FunctionError, Runner

SAMPLES = 32
TOLERANCE = 1e-5  # of a margin, and as a share of it
_EVENTS = pl.Schema(
    {"sample": pl.UInt32, "ago": pl.Float64, "code": pl.String, "value": pl.Float64}
    | dict.fromkeys(("text", "unit"), pl.String)
)


def record(model: Model, runner: Runner) -> bytes:
    """Return canary.json: made-up patients, drawn from the profile, and the model's margins for them."""
    profile, rng = model.recipe.profile, np.random.default_rng(0)
    named = model.recipe.pipeline.features
    used = [each for at, each in enumerate(profile.variables) if at < 100 or repr(each.name) in named]
    events: list[tuple[object, ...]] = []
    for each in (each for each in used if not each.static):
        seen = np.flatnonzero(rng.random(SAMPLES) < np.clip(each.coverage, 0.1, 0.9))
        for sample in np.repeat(seen, min(round(each.per_sample), 6)).tolist():
            ago = round(profile.span * rng.random() ** 2, 3)
            events.append((sample, ago, each.code or each.name, *_reading(each, rng), each.unit))
    static = {
        each.name: [text or (None if value is None else f"{value:f}") for value, text in readings]
        for each in profile.variables
        if each.static and (readings := [_reading(each, rng) for _ in range(SAMPLES)])
    }
    margin = model.margin(runner, _samples(events, static))
    return json.dumps({"events": events, "static": static, "margin": margin.tolist()}).encode()


def reproduces(model: Model, runner: Runner, recorded: bytes) -> bool:
    """Return whether the model still gives the margins that `record` stored."""
    canary = json.loads(recorded)
    try:
        margin = model.margin(runner, _samples(canary["events"], canary["static"]))
    except FunctionError:
        return False
    return bool(np.allclose(margin, canary["margin"], rtol=TOLERANCE, atol=TOLERANCE))


def _reading(variable: Variable, rng: np.random.Generator) -> tuple[float | None, str | None]:
    if variable.kind == "number" and variable.quantiles:
        return float(np.interp(rng.uniform(0.05, 0.95), QUANTILES, variable.quantiles)), None
    return None, str(rng.choice(variable.categories)) if variable.categories else None


def _samples(events: list[tuple[object, ...]], static: dict[str, list[str | None]]) -> Samples:
    cohort = pl.DataFrame({"sample": range(SAMPLES)}, schema={"sample": pl.UInt32})
    columns = [pl.Series(name, cells, pl.String) for name, cells in static.items()]
    rows = pl.DataFrame(events, schema=_EVENTS, orient="row")
    return Samples(
        cohort, cohort, oldest_first(rows) if events else rows, cohort.hstack(columns), {}, {}, "", {}
    )
