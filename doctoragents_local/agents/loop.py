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


def take_step(desk: AgentContext, variant: Variant) -> None:
    search, usable, repair = desk.search, desk.usable, partial(repaired, desk)
    if search.step == 0 and "consultant" not in desk.without:
        logger.note(desk, search.judge(consult(desk)))
    for scope in SCOPES[variant]:
        if search.step == 0:
            edits = generate(desk, scope)
        else:
            review = evaluator.review(desk, scope)
            gradient = backward(desk, scope, review)
            edits = optimizer.edits(desk, scope, gradient)
        logger.note(desk, search.judge(edits, repair))
    logger.condense(desk)
    if desk.usable == usable or (search.step and not search.state.results):
        what = "reply" if desk.usable == usable else "proposal"
        raise LLMError(
            f"Every {what} of {desk.llm.name} in step {search.step} was cut off, empty or invalid."
        )
