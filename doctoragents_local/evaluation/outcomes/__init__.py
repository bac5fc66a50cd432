"""The kinds of outcome. All that differs between them is in their own modules, behind `Outcome`."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field, TypeAdapter

from doctoragents_local.evaluation.outcomes.base import Outcome
from doctoragents_local.evaluation.outcomes.binary import Binary
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.outcomes.regression import Regression
from doctoragents_local.evaluation.outcomes.survival import Survival

AnyOutcome = Annotated[Binary | Multiclass | Regression | Survival, Field(discriminator="kind")]
OUTCOMES: dict[str, type[Binary | Multiclass | Regression | Survival]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "regression": Regression,
    "survival": Survival,
}
load_outcome: Callable[[str], Outcome] = TypeAdapter(AnyOutcome).validate_json

__all__ = ["OUTCOMES", "AnyOutcome", "Outcome", "load_outcome"]
