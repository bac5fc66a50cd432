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


def backward(desk: AgentContext, scope: Scope, review: Sequence[str]) -> Gradient:
    functions = [name for stage in scope for name in desk.search.referee.best.editable(stage)]
    desk.search.random("backward", scope).shuffle(functions)
    function: Any = one_of(functions) | None if functions else None
    output = create_model("Gradient", __base__=Gradient, criticism=desk.text(0.5), function=(function, ...))
    lists = {"pipeline": briefing.outline(desk, scope), "review": review}
    [gradient] = desk.ask("backward", [Question(output, {"scope": scope}, lists)])
    return gradient or Gradient(criticism=" ".join(review), action="add", function=None)
