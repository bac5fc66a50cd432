"""The paper's one-shot baseline: the Generator's own functions, and nothing built in.

There is no Consultant, screening, repair, weighting or loop. A function that fails is left out.
"""

from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.probes import EMPTY, opened
from doctoragents_local.agents.context import AgentContext
from doctoragents_local.agents.journal import MemoryJournal
from doctoragents_local.agents.proposals import propose
from doctoragents_local.agents.search import Search
from doctoragents_local.agents.state import State
from doctoragents_local.data.samples import build_samples
from doctoragents_local.evaluation.cross_validation import CrossValidator
from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.model import Model, Recipe
from doctoragents_local.evaluation.trial import EditSelector
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.pipeline.learners import LEARNERS
from doctoragents_local.pipeline.pipeline import STAGES, Edit
from doctoragents_local.pipeline.runner import FunctionError
from doctoragents_local.pipeline.source import SourceError
from doctoragents_local.progress import Reporter


class _Absent(EditSelector):
    """Holds the pipeline, and scores nothing."""

    def __init__(self, validator: CrossValidator) -> None:
        self.validator, self.best = validator, EMPTY


def one_shot(folder: Path, llm: LLM) -> dict[str, Any]:
    """Predictions for the rows without a label. They are constant if no pipeline came of it."""
    with closing(llm), opened(folder) as (inputs, validator):
        everyone, runner, outcome = build_samples(inputs.extract), validator.runner, inputs.outcome
        tested = everyone.take(everyone.cohort.filter(pl.col("label").is_null())["sample"])
        selector, journal = _Absent(validator), MemoryJournal()
        search = Search(selector, State(pipeline=EMPTY), journal, Reporter(), 0, frozenset(LEARNERS), 0)
        background, confined = inputs.extract.config.task.background, runner.sandbox.confinement != "none"
        context = AgentContext(llm, search, background, code=confined)

        margins, tried = [], 0
        for stage in STAGES:
            lists: dict[str, list[str]] = {"pipeline": [], "advice": [], "digest": []}
            for edit in propose(context, "generator", (stage,), lists, changes=False):
                tried += 1
                if not isinstance(edit, Edit) or (stage == "model" and selector.best == EMPTY):
                    continue
                with suppress(FunctionError, SourceError):
                    edit = selector.best.placed(edit)
                    pipeline = selector.best.edited(edit)
                    validator.features.check(pipeline)
                    if stage == "model":
                        alone = Ensemble(weights={edit.name: 1.0}, intercept=(0.0,))
                        recipe = Recipe(outcome, validator.profile, pipeline, alone)
                        margins.append(Model.fit(runner, recipe, inputs.samples).margin(runner, tested))
                    selector.best = pipeline
        margin = np.mean(margins, axis=0) if margins else np.zeros((tested.cohort.height, 1))
        predictions = outcome.predictions(margin)["prediction"][tested.cohort["row"].arg_sort()]
        kept = sum(len(selector.best.module(stage).functions) for stage in STAGES)
        return {
            "predictions": predictions.to_list(),
            "tokens": sum(reply.prompt_tokens + reply.reply_tokens for _, reply in journal.replies),
            "tried": tried,
            "accepted": kept,
        }
