"""The Evaluator judges the pipeline in the light of its result and the memory log."""

from pydantic import BaseModel, create_model

from doctoragents_local.agents import briefing
from doctoragents_local.agents.briefing import Scope
from doctoragents_local.agents.context import AgentContext, Question, one_line

PATIENCE = 5  # steps without gain before it must change strategy


class Review(BaseModel):
    lessons: str
    flaws: str
    next: str


def review(desk: AgentContext, scope: Scope) -> list[str]:
    state, text = desk.search.state, desk.text(0.3)
    lists = {
        "advice": state.advice,
        "pipeline": briefing.outline(desk, scope),
        "memory": briefing.remembered(desk),
        "digest": briefing.digest(desk, scope),
        "variables": briefing.key_cards(desk)[: desk.preset.variables] if "features" in scope else [],
    }
    whole = {"scope": scope, "stuck": state.stale if state.stale >= PATIENCE else 0}
    output = create_model("Review", __base__=Review, lessons=text, flaws=text, next=text)
    [reply] = desk.ask("evaluator", [Question(output, whole, lists)])
    if reply is None:
        return []
    return [
        one_line(line)
        for line in (f"Next: {reply.next}", f"Flaws: {reply.flaws}", f"Lessons: {reply.lessons}")
    ]
