"""The Generator writes the first task-specific functions, on top of the built-in ones."""

from doctoragents_local.agents import briefing
from doctoragents_local.agents.briefing import Scope
from doctoragents_local.agents.context import AgentContext
from doctoragents_local.agents.proposals import propose
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.pipeline.pipeline import Edit


def generate(context: AgentContext, scope: Scope) -> list[Edit | Trial]:
    """Ask for the first edits, which may only add functions."""
    lists = {
        "pipeline": briefing.outline(context, scope),
        "advice": context.search.state.advice,
        "digest": briefing.digest(context, scope),
    }
    return propose(context, "generator", scope, lists, changes=False)
