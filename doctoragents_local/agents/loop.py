"""One step of DoctorAgents."""

from functools import partial
from typing import Literal

from doctoragents_local.agents import evaluator, logger, optimizer
from doctoragents_local.agents.backward import backward
from doctoragents_local.agents.briefing import Scope
from doctoragents_local.agents.consultant import consult
from doctoragents_local.agents.context import AgentContext
from doctoragents_local.agents.generator import generate
from doctoragents_local.agents.repairer import repaired
from doctoragents_local.llm.protocol import LLMError

Variant = Literal["specialized", "general"]

# The specialized agents refine the features, then the models with the new feature table in view.
SCOPES: dict[Variant, tuple[Scope, ...]] = {
    "specialized": (("features",), ("model",)),
    "general": (("features", "model"),),
}
STEPS: dict[Variant, int] = {"specialized": 15, "general": 20}


def take_step(context: AgentContext, variant: Variant) -> None:
    """Take one step: generate edits in step 0, and later review, criticise and edit the pipeline."""
    search, usable, repair = context.search, context.usable, partial(repaired, context)
    if search.step == 0 and "consultant" not in context.without:
        logger.note(context, search.judge(consult(context)))
    for scope in SCOPES[variant]:
        if search.step == 0:
            edits = generate(context, scope)
        else:
            review = evaluator.review(context, scope)
            gradient = backward(context, scope, review)
            edits = optimizer.edits(context, scope, gradient)
        logger.note(context, search.judge(edits, repair))
    logger.condense(context)
    if context.usable == usable or (search.step and not search.state.results):
        what = "reply" if context.usable == usable else "proposal"
        raise LLMError(
            f"Every {what} of {context.llm.name} in step {search.step} was cut off, empty or invalid."
        )
