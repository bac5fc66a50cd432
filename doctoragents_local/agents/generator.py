"""The Generator writes the first task-specific functions, on top of the built-in ones."""

from doctoragents_local.agents import briefing
from doctoragents_local.agents.briefing import Scope
from doctoragents_local.agents.context import AgentContext
from doctoragents_local.agents.proposals import propose
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.pipeline.pipeline import Edit


def generate(desk: AgentContext, scope: Scope) -> list[Edit | Trial]:
    lists = {
        "pipeline": briefing.outline(desk, scope),
        "advice": desk.search.state.advice,
        "digest": briefing.digest(desk, scope),
    }
    return propose(desk, "generator", scope, lists, changes=False)
