"""Which of two rationales is better, asked in both orders because judges favour a position."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Literal

from markupsafe import Markup
from pydantic import BaseModel, create_model
from scipy.stats import binomtest

from doctoragents_local.llm.protocol import LLM
from doctoragents_local.trajectory.calls import Call, Calls, Steps
from doctoragents_local.trajectory.method import Method, text
from doctoragents_local.trajectory.reader import Reading
from doctoragents_local.trajectory.record import Record
from doctoragents_local.trajectory.session import Session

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


class Votes(BaseModel):
    """The verdicts on the first arm. A win or a loss holds in both orders."""

    wins: int = 0
    losses: int = 0
    ties: int = 0
    order_dependent: int = 0
    failed: int = 0
    p: float | None = None  # of a two-sided sign test, which takes the samples to be independent


def judge_all(
    session: Session, llm: LLM, records: Iterable[Record], ours: Sequence[Reading], theirs: Sequence[Reading]
) -> dict[str, Votes]:
    """Have `llm` judge each record's two rationales, and count its verdicts on each criterion."""
    calls = Calls(llm, session.job.store, session.method.seed, session.calls.unsaved)
    calls.usage = session.calls.usage
    pairs = zip(records, ours, theirs, strict=True)
    chains = (_judge(session.method, llm.preset.summary_characters, *pair) for pair in pairs)
    verdicts = [each for _, each in calls.run(chains, session.counting("Judging", len(ours)))]
    return {name: _tally(Counter(each[name] for each in verdicts)) for name in CRITERIA}


def _tally(counts: Counter[str]) -> Votes:
    decided = counts["wins"] + counts["losses"]
    return Votes(**counts, p=binomtest(counts["wins"], decided).pvalue if decided else None)


def _judge(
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
