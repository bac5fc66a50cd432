"""Measurements of one part of dal. Each takes a scratch study."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any

from benchmarks import scripted
from doctoragents_local import Study
from doctoragents_local.checks.inputs import Inputs, read_inputs
from doctoragents_local.data.config import load_config
from doctoragents_local.data.profile import build_profile
from doctoragents_local.data.store import Store
from doctoragents_local.evaluation.cross_validation import CrossValidator
from doctoragents_local.evaluation.trial import EditSelector
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.learners import LEARNERS
from doctoragents_local.pipeline.pipeline import Edit, Pipeline
from doctoragents_local.pipeline.render import feature_edit
from doctoragents_local.pipeline.runner import Runner, open_sandbox
from doctoragents_local.pipeline.specs import Combination
from doctoragents_local.pipeline.start import starting_pipeline
from tests.support import slopes

EMPTY = Pipeline(features="", model="")
SUMMARIES = """
def summaries(events, static):
    kinds = ("min", "max", "mean", "median", "sum", "std", "count")
    return _by_code(events, static, {codes!r}, {{kind: getattr(pl.col("value"), kind)() for kind in kinds}})
"""


@contextmanager
def opened(folder: Path) -> Iterator[tuple[Inputs, CrossValidator]]:
    """The study, and a validator on all of its labelled samples."""
    inputs = read_inputs(folder, load_config(folder), Store(folder))
    with open_sandbox([folder]) as sandbox:
        profile = build_profile(inputs.samples)
        yield (
            inputs,
            CrossValidator(Runner(sandbox), inputs.outcome, profile, inputs.samples, 0, searching=True),
        )


def planted(folder: Path) -> dict[str, Any]:
    study = Study.open(folder)
    study.optimize(llm=scripted.planted(), steps=2)
    verdicts = {trial.edit.name: trial.verdict for step in study.history().steps for trial in step.trials}
    decoys = [verdict for name, verdict in verdicts.items() if name.startswith("decoy")]
    return {"verdict": verdicts["planted"], "decoys": len(decoys), "accepted": decoys.count("accepted")}


def screening(folder: Path) -> dict[str, Any]:
    """Wall seconds and verdicts of ten edits: products of the trends of the five densest variables."""
    with opened(folder) as (inputs, validator):
        start = starting_pipeline(validator.profile, inputs.outcome.estimator, frozenset(LEARNERS))
        selector, trials = EditSelector(validator, start, {}, 0), []
        dense = sorted(validator.profile.variables, key=lambda each: -each.per_sample * each.coverage)[:5]
        for at, (a, b) in enumerate(combinations(dense, 2)):
            spec = Combination.model_validate(slopes(a.name, b.name))  # type: ignore[no-untyped-call]
            edit = feature_edit(f"trends_{at}", "Two trends.", [spec], validator.profile)
            began = time.monotonic()
            trial = selector.run(edit)
            trials.append({"verdict": trial.verdict, "seconds": time.monotonic() - began})
    return {"trials": trials}


def features(folder: Path) -> dict[str, Any]:
    """Wall seconds for tsfresh's summaries, by the starting pipeline's own route: there and back through
    the sandbox. All on one core, as tsfresh is."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with opened(folder) as (_, validator):
        events, static = validator.features.events, validator.features.static
        source = SUMMARIES.format(codes=events["code"].unique().sort().to_list())
        pipeline = EMPTY.edited(Edit(stage="features", action="add", name="summaries", source=source))
        validator.features.table(pipeline)  # waits for imports, as tsfresh's are not timed either
        began = time.monotonic()
        table = Features(validator.runner, events, static).table(pipeline)
        return {"seconds": time.monotonic() - began, "columns": table.width}
