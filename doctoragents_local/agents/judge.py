"""The feature judge grades each feature's code against the task. It is no part of any search."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import BaseModel, Field

from doctoragents_local.agents.context import fitted, quoted, render
from doctoragents_local.llm.asking import ask
from doctoragents_local.llm.fitting import shortened
from doctoragents_local.llm.protocol import LLM, Request

Grade = Literal[
    "Invalid", "Weakly Justified", "Plausible but Uncertain", "Well Justified", "Clinically Reasonable"
]
HIGH_QUALITY = get_args(Grade)[-2:]
REASON = 240  # characters


class Verdict(BaseModel):
    reason: Annotated[str, Field(max_length=REASON)]
    grade: Grade


class Candidate(NamedTuple):
    label: str
    words: str
    code: str


def grade(
    llm: LLM, background: str, unit: str, features: Sequence[Candidate]
) -> tuple[list[Verdict | None], int]:
    """Return each feature's verdict, or None for a cut-off or invalid reply, and the tokens taken.

    The judge is told neither a feature's importance nor its author.
    """
    room = min(llm.preset.prompt_tokens, llm.room(llm.preset.reply_tokens))
    system = render("judge_system", background=quoted(shortened(background, llm.count, room // 4)), unit=unit)
    requests = []
    for feature in features:
        whole = {"label": quoted(feature.label[:300]), "words": quoted(feature.words[:600])}
        prompt = fitted(llm, room - llm.count(system), "judge", whole, {"code": feature.code.splitlines()})
        requests.append(Request(system, prompt, Verdict, llm.preset.reply_tokens, temperature=0, seed=0))
    responses = ask(llm, requests)
    tokens = sum(each.reply.prompt_tokens + each.reply.reply_tokens for each in responses)
    return [each.value for each in responses], tokens
