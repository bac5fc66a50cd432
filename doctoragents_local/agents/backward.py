"""The backward pass turns an evaluation into a textual gradient: which part to change, and how."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, create_model

from doctoragents_local.agents import briefing
from doctoragents_local.agents.briefing import Scope
from doctoragents_local.agents.context import AgentContext, Question
from doctoragents_local.agents.proposals import one_of


class Gradient(BaseModel):
    criticism: str
    action: Literal["add", "replace", "remove"]
    function: str | None


def backward(context: AgentContext, scope: Scope, review: Sequence[str]) -> Gradient:
    """Ask which function the review blames, and whether to replace it, remove it or add another."""
    functions = [name for stage in scope for name in context.search.selector.best.editable(stage)]
    context.search.random("backward", scope).shuffle(functions)
    function: Any = one_of(functions) | None if functions else None
    output = create_model(
        "Gradient", __base__=Gradient, criticism=context.text(0.5), function=(function, ...)
    )
    lists = {"pipeline": briefing.outline(context, scope), "review": review}
    [gradient] = context.ask("backward", [Question(output, {"scope": scope}, lists)])
    return gradient or Gradient(criticism=" ".join(review), action="add", function=None)
