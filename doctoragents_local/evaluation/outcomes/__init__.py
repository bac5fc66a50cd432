"""The kinds of outcome. All that differs between them is in their own modules, behind `Outcome`."""

from collections.abc import Callable
from typing import Annotated

import polars as pl
from pydantic import Field, TypeAdapter

from doctoragents_local.data.config import Config
from doctoragents_local.evaluation.outcomes.base import Outcome
from doctoragents_local.evaluation.outcomes.binary import Binary
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.outcomes.regression import Regression
from doctoragents_local.evaluation.outcomes.survival import FollowedBinary, Survival

AnyOutcome = Annotated[
    Binary | FollowedBinary | Multiclass | Regression | Survival, Field(discriminator="kind")
]
OUTCOMES: dict[str, type[Binary | Multiclass | Regression | Survival]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "regression": Regression,
    "survival": Survival,
}
load_outcome: Callable[[str], Outcome] = TypeAdapter(AnyOutcome).validate_json

__all__ = ["AnyOutcome", "Outcome", "define_outcome", "load_outcome", "scoring_outcome"]


def define_outcome(config: Config, cohort: pl.DataFrame) -> Outcome:
    """Return the study's outcome, from the rows of its cohort that can be trained on."""
    kind = FollowedBinary if config.censors_blank_labels else OUTCOMES[config.task.outcome]
    return kind.define(config, cohort)


def scoring_outcome(config: Config, released: Outcome) -> Outcome:
    """Return the outcome to score a release by. One trained without follow-up is scored with it."""
    if isinstance(released, Binary) and config.censors_blank_labels:
        settings = released.model_dump(exclude={"kind", "prevalence"})
        return FollowedBinary.model_validate(settings | {"horizon": config.task.horizon_span})
    return released
