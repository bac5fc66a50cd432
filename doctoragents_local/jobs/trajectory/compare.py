"""`dal trajectory compare`: a judge compares two arms' rationales on the test patients."""

from contextlib import closing
from pathlib import Path

from doctoragents_local.errors import InputError
from doctoragents_local.llm.choice import NO_FLAGS, LlmChoice, LlmFlags, backend_named
from doctoragents_local.llm.connect import start_llm
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.trajectory.judge import Votes, judge_all
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.session import ReaderResult, Session
from doctoragents_local.trajectory.testing import open_testing


class Compared(ReaderResult):
    """A judge's verdicts on the first arm's rationales against the second's."""

    release: int
    first: str
    second: str
    judge: str
    samples: int
    criteria: dict[str, Votes]


def compare(
    folder: Path,
    options: ReaderOptions,
    first: str | None,
    second: str | None,
    *,
    judge: LlmFlags,
    limit: int | None,
    release: int | None,
) -> Compared:
    """Run both arms, by default the release's and the chain, and have their rationales judged."""
    given = [name for name in (first, second) if name]
    with open_testing(folder, options, given, number=release, limit=limit) as testing:
        session, cohort = testing.session, testing.cohort
        names = (first or testing.released, second or "chain")
        if "optimize" in names or names[0] == names[1]:
            raise InputError("Name two different arms that write rationales.")
        if {"tuned", "both"} & set(names) and not testing.tuning:
            raise InputError("No adapters suit this release.\nRun  dal trajectory tune  first.")
        llm = _start_judge(session, judge)
        if session.model.is_(llm):
            session.warnings.append(
                "The judge is the model that wrote the rationales. Name a larger one with --judge."
            )
        ours, theirs = (
            session.runs(f"Testing {name}", testing.records, cohort, testing.arm(name)) for name in names
        )
        criteria = judge_all(session, llm, testing.records.of(cohort), ours, theirs)
        return Compared(
            **session.facts,
            release=testing.release.number,
            first=names[0],
            second=names[1],
            judge=llm.name,
            samples=cohort.height,
            criteria=criteria,
        )


def _start_judge(session: Session, flags: LlmFlags) -> LLM:
    """Start the LLM that the flags name, by default on the reader's back end. No flags mean the reader."""
    if flags == NO_FLAGS:
        return session.llm
    job, reader = session.job, LlmFlags(backend_named(session.model.backend), url=session.model.url)
    choice = LlmChoice.exactly(job.config.llm, job.folder, flags.over(reader))
    return job.enter_context(closing(start_llm(choice)))
