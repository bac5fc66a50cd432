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


def review(context: AgentContext, scope: Scope) -> list[str]:
    """Ask for the pipeline's flaws, the lessons so far and the next move, and return them as lines."""
    state, text = context.search.state, context.text(0.3)
    lists = {
        "advice": state.advice,
        "pipeline": briefing.outline(context, scope),
        "memory": briefing.remembered(context),
        "digest": briefing.digest(context, scope),
        "variables": briefing.key_cards(context)[: context.preset.variables] if "features" in scope else [],
    }
    whole = {"scope": scope, "stuck": state.stale if state.stale >= PATIENCE else 0}
    output = create_model("Review", __base__=Review, lessons=text, flaws=text, next=text)
    [reply] = context.ask("evaluator", [Question(output, whole, lists)])
    if reply is None:
        return []
    return [
        one_line(line)
        for line in (f"Next: {reply.next}", f"Flaws: {reply.flaws}", f"Lessons: {reply.lessons}")
    ]
