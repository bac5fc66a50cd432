"""The Repairer mends code that failed or ran into a limit."""

from pydantic import BaseModel, ConfigDict

from doctoragents_local.agents import briefing
from doctoragents_local.agents.context import AgentContext, Question, TooLong
from doctoragents_local.agents.proposals import code_edit
from doctoragents_local.evaluation.trial import Trial

TRIES = 5


class Repair(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: str


def repaired(context: AgentContext, trial: Trial) -> Trial:
    """Have failed code repaired, and return the trial of the last repair. Other trials pass through."""
    for attempt in range(1, TRIES + 1):
        edit = trial.edit
        if trial.verdict != "failed" or edit.form != "code":
            break
        whole = {
            "stage": edit.stage,
            "estimator": context.validator.outcome.describe(),
            "why": edit.why,
            "code": edit.source,
            "attempt": attempt,
        }
        used = [v for v in context.validator.profile.variables if v.name in edit.source]
        lists = {
            "error": trial.detail.splitlines(),
            "variables": [briefing.card(variable) for variable in used],
        }
        try:
            [reply] = context.ask("repairer", [Question(Repair, whole, lists)])
        except TooLong:
            break
        if reply:
            replaceable = [edit.name] if edit.action == "replace" else []
            mended = context.search.attempt(code_edit(edit.stage, edit.why, reply.code, replaceable))
            trial = trial if mended.verdict == "repeat" else mended
        trial = trial.model_copy(update={"repairs": attempt})
    return trial
