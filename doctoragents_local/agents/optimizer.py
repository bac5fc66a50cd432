"""The Optimizer answers the gradient with local edits."""

from doctoragents_local.agents import briefing
from doctoragents_local.agents.backward import Gradient
from doctoragents_local.agents.briefing import Scope
from doctoragents_local.agents.context import AgentContext, one_line
from doctoragents_local.agents.proposals import propose
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.pipeline.pipeline import Edit


def edits(context: AgentContext, scope: Scope, gradient: Gradient) -> list[Edit | Trial]:
    """Ask for edits that answer the gradient, showing what has been tried already."""
    target = gradient.function if gradient.action != "add" else None
    tried = [r for r in reversed(context.search.state.results) if r.stage in scope]
    if "memory" in context.without:
        tried = []
    lists = {
        "pipeline": briefing.outline(context, scope, first=target),
        "tried": [
            f"{result.title} ({result.why[:120]}): {result.verdict}"
            for result in tried
            if result.verdict != "outranked"
        ],
        "digest": briefing.digest(context, scope),
        "gradient": [
            one_line(gradient.criticism),
            *([f"Suggested: {gradient.action} {target}."] if target else []),
        ],
    }
    remove = target if gradient.action == "remove" else None
    return propose(context, "optimizer", scope, lists, changes=True, remove=remove)
