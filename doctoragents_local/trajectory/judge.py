"""Which of two rationales is better, asked in both orders because judges favour a position."""

from functools import cache
from typing import Literal

from markupsafe import Markup
from pydantic import BaseModel, create_model

from doctoragents_local.trajectory.calls import Call, Steps
from doctoragents_local.trajectory.method import Method, text
from doctoragents_local.trajectory.reader import Reading
from doctoragents_local.trajectory.record import Record

CRITERIA = ("detail", "reasoning", "coherence", "overall")
Choice = Literal["A", "B", "tie"]
Result = Literal["wins", "losses", "ties", "order_dependent", "failed"]
_RESULTS: dict[tuple[str, str], Result] = {("A", "B"): "wins", ("B", "A"): "losses", ("tie", "tie"): "ties"}


class Judgement(BaseModel):
    reasons: str
    detail: Choice
    reasoning: Choice
    coherence: Choice
    overall: Choice


def judge(
    method: Method, characters: int, record: Record, ours: Reading, theirs: Reading
) -> Steps[dict[str, Result]]:
    """For each criterion, how ours fares. It wins or loses only if both orders say so."""
    if ours.failure or theirs.failure:
        return dict.fromkeys(CRITERIA, "failed")
    if ours.rationale == theirs.rationale:
        return dict.fromkeys(CRITERIA, "ties")
    quotes = tuple(sorted({each.subject for run in (ours, theirs) for each in run.neighbours}))
    prompts = (
        method.prompt("judge", patient=Markup(record.patient), first=a.rationale, second=b.rationale)
        for a, b in ((ours, theirs), (theirs, ours))
    )
    forth, back = yield [
        Call("judge", record.subject, prompt, _judgement(characters), characters // 2 + 60, quotes=quotes)
        for prompt in prompts
    ]
    if not (forth and back):
        return dict.fromkeys(CRITERIA, "failed")
    return {
        name: _RESULTS.get((getattr(forth.value, name), getattr(back.value, name)), "order_dependent")
        for name in CRITERIA
    }


@cache
def _judgement(characters: int) -> type[Judgement]:
    return create_model("Judgement", __base__=Judgement, reasons=text(characters))
