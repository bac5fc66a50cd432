"""The Logger keeps the memory log. The figures in it are the harness's; the LLM adds only words."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, create_model

from doctoragents_local.agents import briefing
from doctoragents_local.agents.context import AgentContext, Question, one_line, quoted
from doctoragents_local.agents.state import TrialResult
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.pipeline.features import column_parts

CONDENSE_STEPS = 15
CONDENSE_TOKENS = 5000
KEPT = 3  # of the latest notes, the largest gains, the largest losses and the commonest failures


class LogEntry(BaseModel):
    note: str


class LogSummary(BaseModel):
    summary: str


def note(context: AgentContext, trials: Sequence[Trial]) -> None:
    """Add these trials' results to the memory log, with the LLM's comment."""
    if not trials or "memory" in context.without:
        return
    search, score = context.search, context.search.selector.score
    facts = [_line(result) for result in search.state.results[-len(trials) :]]
    leading = ", ".join(quoted(column_parts(column)[1][:60]) for column in list(score.importance)[:3])
    facts.append(f"Now {context.validator.outcome.metric} {score.value:.4f}; leading by SHAP: {leading}.")
    diffs = [line[:300] for trial in trials for line in trial.diff.splitlines() if line.strip("+- ")]
    output = create_model("Entry", __base__=LogEntry, note=context.text(0.3))
    [reply] = context.ask("logger", [Question(output, lists={"results": facts, "diffs": diffs})])
    words = _grounded(reply.note, facts + diffs) if reply else []
    search.state.memory.append(search.note("note", "\n".join([*facts, *words])))


def condense(context: AgentContext) -> None:
    """When due, fold all but the latest notes into a summary."""
    search, state = context.search, context.search.state
    log = briefing.remembered(context)
    due = search.step % CONDENSE_STEPS == 0 or context.llm.count("\n".join(log)) >= CONDENSE_TOKENS
    if not due or len(state.memory) <= KEPT:
        return
    output = create_model("Summary", __base__=LogSummary, summary=context.text(0.8))
    [reply] = context.ask("condense", [Question(output, lists={"memory": log})])
    scored = sorted((r for r in state.results if r.gain is not None), key=lambda r: r.gain or 0)
    gains = [r for r in reversed(scored) if r.verdict == "accepted"][:KEPT]
    losses = [r for r in scored if (r.gain or 0) < 0][:KEPT]
    failures = Counter(one_line(r.detail)[:120] for r in state.results if r.verdict == "failed")
    lines = [
        *(f"{_line(result)} Its reason: {result.why}" for result in gains + losses),
        *(
            f"Failed {count} times: {quoted(error)}"
            for error, count in failures.most_common(KEPT)
            if count > 1
        ),
        *(_grounded(reply.summary, log) if reply else []),
    ]
    state.memory = [search.note("summary", "\n".join(lines)), *state.memory[-KEPT:]]


def _line(result: TrialResult) -> str:
    return one_line(str(result))[:400]


def _grounded(text: str, sources: Sequence[str]) -> list[str]:
    """Return the text as one line, less any sentence with a figure that the sources do not hold."""
    figures = re.compile(r"\d+(?:\.\d+)?").findall
    known = set(figures(" ".join(sources)))
    kept = [sentence for sentence in re.split(r"(?<=[.!?])\s+", text) if set(figures(sentence)) <= known]
    return [line] if (line := one_line(" ".join(kept))) else []
