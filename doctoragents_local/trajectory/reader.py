"""The chain of agents: a worker for each chunk, a memory between them, and a manager who decides."""

import random
from dataclasses import dataclass, field

from markupsafe import Markup

from doctoragents_local.errors import InputError
from doctoragents_local.llm.fitting import lines_that_fit
from doctoragents_local.llm.protocol import LLM, Adapter, Embedder, Example
from doctoragents_local.trajectory.calls import Answer, Call, Steps
from doctoragents_local.trajectory.chunks import Chunk, NoRoom, chunks
from doctoragents_local.trajectory.memory import Memory
from doctoragents_local.trajectory.method import RECALLED, Method, Notes
from doctoragents_local.trajectory.pool import Neighbour, Pool, Vector
from doctoragents_local.trajectory.record import Record

MIDDLE = 2  # workers between the first and the last that tuning learns from


@dataclass(frozen=True)
class Arm:
    """One way to run the chain. The default is the chain alone, without sampling."""

    worker: Adapter | None = None
    manager: Adapter | None = None
    pool: Pool | None = None
    embedder: Embedder | None = None
    k: int = 0
    runs: int = 1
    temperature: float = 0.0
    examples: bool = False  # keep the calls that tuning learns from


@dataclass
class Reading:
    """One reading of one record."""

    replicate: int = 0
    chunks: int = 0
    last: Notes | None = field(default=None, repr=False)
    memory: Memory = field(default_factory=Memory)
    vector: Vector | None = field(default=None, repr=False)
    neighbours: list[Neighbour] = field(default_factory=list)
    unseen: int = 0  # findings and neighbours for which the manager's prompt had no room
    score: int | None = None  # 1 to 10
    expected: float | None = None  # the mean of the score's distribution
    tied: bool = False  # the back end gave no distribution
    rationale: str | None = field(default=None, repr=False)
    failure: str | None = None
    workers: list[Example] = field(default_factory=list)
    manager: Example | None = None

    def decide(self, answer: Answer | None) -> None:
        """Take the score and the rationale from the answer, or record that there was none."""
        if answer is None:
            self.failure = "no usable reply gave the score"
            return
        self.score, self.rationale = answer.value.score + 1, answer.value.rationale
        self.tied = not answer.digits
        self.expected = sum(n * p for n, p in enumerate(answer.digits, 1)) if answer.digits else self.score


class RecordReader:
    """Reads a record chunk by chunk, and scores it. Each method is a chain for `Calls.run`."""

    def __init__(self, llm: LLM, method: Method) -> None:
        self.llm, self.method = llm, method
        empty = method.prompt("worker", chunk="", previous=None, memory="")
        needed = sum(map(llm.count, empty)) + method.chunk_tokens + method.summary_characters * 2 // 3
        if (short := needed - llm.room(method.notes_tokens)) > 0:
            raise InputError(
                f"The context of {llm.name} is {short:,} tokens too short for a chunk."
                "\nServe it with a longer one, or lower  chunk_tokens  in [trajectory] and learn again."
            )

    def run(self, record: Record, arm: Arm) -> Steps[list[Reading]]:
        """Read the record `arm.runs` times, and have the manager score each reading."""
        runs = yield from self.read(record, arm)
        calls = [(run, self._manager(record, run, arm)) for run in runs if not run.failure]
        for (run, _), answer in zip(calls, (yield [call for _, call in calls]), strict=True):
            run.decide(answer)
            run.manager = answer.example if answer and arm.examples else None
        return runs

    def read(self, record: Record, arm: Arm) -> Steps[list[Reading]]:
        """Have the workers read the record. Its runs share each chunk, which a back end then reads once."""
        runs = [Reading(replicate) for replicate in range(arm.runs)]
        lots = random.Random(self.method.seed)
        try:
            for chunk in chunks(record, self.llm.count, self.method.chunk_tokens):
                going = [run for run in runs if not run.failure]
                answers = yield [self._worker(record, chunk, run, arm) for run in going]
                for run, answer in zip(going, answers, strict=True):
                    run.chunks += 1
                    if answer is None:
                        run.failure = f"no usable reply for chunk {run.chunks}"
                        continue
                    run.last = answer.value
                    run.memory.add(answer.value.events, chunk.entries)
                    if arm.examples:
                        _keep(run.workers, answer.example, run.chunks, lots)
                if all(run.failure for run in runs):
                    break
        except NoRoom:
            for run in runs:
                run.failure = "the demographics, or the name of a note, are longer than a chunk"
        return runs

    def _worker(self, record: Record, chunk: Chunk, run: Reading, arm: Arm) -> Call:
        method, lines = self.method, [each.line for each in run.memory.findings[-RECALLED:]]

        def prompt(xml: str, size: int) -> tuple[str, str]:
            recalled = Markup("\n".join(lines[len(lines) - size :]))
            return method.prompt("worker", chunk=Markup(xml), previous=run.last, memory=recalled)

        room = self.llm.room(method.notes_tokens) - chunk.tokens
        size = lines_that_fit(lines[::-1], lambda size: "".join(prompt("", size)), self.llm.count, room)
        numbers = [entry.number for entry in chunk.entries] or [0]
        output = method.notes(numbers[0], numbers[-1])
        sampling = (arm.temperature, run.replicate, arm.worker)
        return Call("worker", record.subject, prompt(chunk.xml, size), output, method.notes_tokens, *sampling)

    def _manager(self, record: Record, run: Reading, arm: Arm) -> Call:
        assert run.last
        method, near = self.method, []
        if arm.pool is not None and arm.embedder:
            run.vector = arm.embedder.embed(run.last.summary, query=True)
            near = arm.pool.nearest(run.vector, arm.k, record.subject)
        room, others = self.llm.room(method.decision_tokens), [each.line for each in near]
        shown = lines_that_fit(others, lambda size: "\n".join(others[:size]), self.llm.count, room // 2)
        run.neighbours = near[:shown]
        findings = run.memory.by_importance()

        def prompt(size: int) -> tuple[str, str]:
            return method.prompt(
                "manager",
                patient=Markup(record.patient),
                now=record.now,
                last=run.last,
                memory=Markup(
                    "\n".join(each.line for each in sorted(findings[:size], key=lambda f: f.entry))
                ),
                similar=Markup("\n".join(others[: len(run.neighbours)])),
            )

        size = lines_that_fit(
            [each.line for each in findings], lambda size: "".join(prompt(size)), self.llm.count, room
        )
        run.unseen = len(findings) - size + len(near) - len(run.neighbours)
        sampling = (arm.temperature, run.replicate, arm.manager)
        quotes = tuple(each.subject for each in run.neighbours)
        return Call(
            "manager",
            record.subject,
            prompt(size),
            method.decision,
            method.decision_tokens,
            *sampling,
            quotes,
        )


def _keep(kept: list[Example], example: Example, seen: int, lots: random.Random) -> None:
    """Keep the first example, the latest, and a reservoir sample of those between."""
    if len(kept) == MIDDLE + 2:
        previous = kept.pop()
        if (place := lots.randrange(seen - 2)) < MIDDLE:
            kept[1 + place] = previous
    kept.append(example)
