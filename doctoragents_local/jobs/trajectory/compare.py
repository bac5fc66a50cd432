"""A judge compares two arms' rationales on the test patients."""

from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from pydantic import BaseModel
from scipy.stats import binomtest

from doctoragents_local.errors import InputError
from doctoragents_local.llm.connect import open_llm
from doctoragents_local.trajectory.calls import Calls
from doctoragents_local.trajectory.judge import CRITERIA, judge
from doctoragents_local.trajectory.session import Options, ReaderResult
from doctoragents_local.trajectory.testing import open_testing


class Votes(BaseModel):
    """For the first arm. A win or a loss holds in both orders."""

    wins: int = 0
    losses: int = 0
    ties: int = 0
    order_dependent: int = 0
    failed: int = 0
    p: float | None = None  # of a two-sided sign test, which takes the samples to be independent


class Compared(ReaderResult):
    release: int
    first: str
    second: str
    judge: str
    samples: int
    criteria: dict[str, Votes]


def compare(folder: Path, options: Options) -> Compared:
    given = [name for name in (options.get("first"), options.get("second")) if name]
    with ExitStack() as stack:
        testing = stack.enter_context(open_testing(folder, options, given))
        session, cohort = testing.session, testing.cohort
        names = (options.get("first") or testing.released, options.get("second") or "chain")
        if "optimize" in names or names[0] == names[1]:
            raise InputError("Name two different arms that write rationales.")
        if {"tuned", "both"} & set(names) and not testing.tuning:
            raise InputError("No adapters suit this release.\nRun  dal trajectory tune  first.")
        asked = {
            "backend": options.get("judge_backend"),
            "model": options.get("judge"),
            "url": options.get("judge_url"),
        }
        llm = session.llm
        if any(asked.values()):
            asked["backend"] = asked["backend"] or ("vllm" if asked["url"] else session.model.backend)
            asked["url"] = asked["url"] or session.model.url
            llm = stack.enter_context(closing(open_llm(testing.roles.config.llm, folder, **asked)))
        if session.model.is_(llm):
            session.warnings.append(
                "The judge is the model that wrote the rationales. Name a larger one with --judge."
            )
        ours, theirs = (
            session.runs(f"Testing {name}", testing.records, cohort, testing.arm(name)) for name in names
        )

        calls = Calls(llm, session.calls.store, session.method.seed, session.calls.unsaved)
        calls.usage = session.calls.usage
        pairs = zip(testing.records.of(cohort), ours, theirs, strict=True)
        chains = (judge(session.method, llm.preset.summary_characters, *pair) for pair in pairs)
        verdicts = [each for _, each in calls.run(chains, session.counting("Judging", cohort.height))]
        return Compared(
            **session.facts,
            release=testing.release.number,
            first=names[0],
            second=names[1],
            judge=llm.name,
            samples=cohort.height,
            criteria={name: _tally(Counter(each[name] for each in verdicts)) for name in CRITERIA},
        )


def _tally(counts: Counter[str]) -> Votes:
    decided = counts["wins"] + counts["losses"]
    return Votes(**counts, p=binomtest(counts["wins"], decided).pvalue if decided else None)
