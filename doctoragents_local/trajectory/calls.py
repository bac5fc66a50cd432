"""Advance many patients' chains together, and ask the LLM only what it was never asked before.

A chain is a generator: it yields the calls that it is waiting for, and is sent their answers.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import polars as pl
from pydantic import BaseModel

from doctoragents_local.data.store import Store, query
from doctoragents_local.llm.asking import ask
from doctoragents_local.llm.protocol import LLM, Adapter, Example, Reply, Request

T = TypeVar("T")
# Calls between two saves. A server takes them together; a model in this process takes a few at a time.
AT_ONCE = {"vllm": 128, "transformers": 32}
SPARE = 10  # the replies that a subject keeps beside each one that a job used
_ROW: dict[str, Any] = {
    "key": pl.String,
    "subject": pl.String,
    "quotes": pl.List(pl.String),
    "role": pl.String,
    "model": pl.String,
    "adapter": pl.String,
    "reply": pl.String,
    "digits": pl.List(pl.Float64),
    "prompt_tokens": pl.Int32,
    "reply_tokens": pl.Int32,
}


@dataclass(frozen=True)
class Call:
    """A question about one subject, on which a chain waits."""

    role: str
    subject: str = field(repr=False)
    prompt: tuple[str, str] = field(repr=False)
    output: type[BaseModel]
    max_tokens: int
    temperature: float = 0.0
    replicate: int = 0
    adapter: Adapter | None = None
    quotes: tuple[str, ...] = field(default=(), repr=False)  # the other subjects of whom the prompt speaks


@dataclass(frozen=True)
class _Request(Request):
    call: Call = field(kw_only=True)  # the one that it answers


@dataclass(frozen=True)
class Answer:
    value: Any = field(repr=False)  # of the call's output type
    digits: Sequence[float] | None
    example: Example


Steps = Generator[list[Call], list[Answer | None], T]


class Usage(BaseModel):
    llm_calls: int = 0
    cached_calls: int = 0
    llm_tokens: int = 0


class Calls:
    """Answers chains' calls from the study's cache of replies, or else from the LLM."""

    def __init__(self, llm: LLM, store: Store, seed: int, unsaved: Collection[str] = ()) -> None:
        """Nothing is stored of the `unsaved` subjects."""
        self.llm, self.store, self._seed, self.unsaved = llm, store, seed, unsaved
        self.at_once = AT_ONCE.get(llm.backend, 32)
        self.usage = Usage()
        self._used: list[pl.DataFrame] = []

    def run(self, chains: Iterable[Steps[T]], report: Callable[[int], None]) -> Iterator[tuple[int, T]]:
        """Yield each chain's position and result as it ends. A new chain starts whenever there is room."""
        start: Any = None  # what a new chain is sent
        waiting, done = enumerate(chains), 0
        ready: list[tuple[int, Steps[T], Any]] = []
        while True:
            active: list[tuple[int, Steps[T], list[Call]]] = []
            asked = 0
            while ready or (
                asked < self.at_once and (ready := [(*new, start) for new in islice(waiting, 1)])
            ):
                at, chain, sent = ready.pop(0)
                try:
                    active.append((at, chain, chain.send(sent)))
                    asked += len(active[-1][2])
                except StopIteration as end:
                    done += 1
                    yield at, end.value
            report(done)
            if not active:
                return
            answers = iter(self._answers([call for _, _, calls in active for call in calls]))
            ready = [(at, chain, list(islice(answers, len(calls)))) for at, chain, calls in active]

    def prune(self) -> None:
        """Delete the job's subjects' oldest unused replies. Call it once the job is complete.

        Otherwise a patient who is read every day would fill the database.
        """
        if self._used:
            with self.store.connect() as db:
                db.register("incoming", pl.concat(self._used))
                db.execute(query("trajectory_calls_prune"), [SPARE])

    def _answers(self, calls: list[Call]) -> list[Answer | None]:
        """Return each call's answer, or None where no attempt gave a usable reply."""
        responses = ask(self.llm, [self._request(call) for call in calls], self._replies)
        return [
            None
            if each.value is None
            else Answer(each.value, each.reply.digits, Example(*call.prompt, each.reply.text))
            for call, each in zip(calls, responses, strict=True)
        ]

    def _replies(self, requests: Sequence[_Request]) -> list[Reply]:
        """Reply from the cache where it can, and save what the LLM replies to the rest."""
        calls = [request.call for request in requests]
        keys = [self._key(request.call, request.attempt) for request in requests]
        with self.store.connect() as db:
            db.register("incoming", pl.DataFrame({"key": keys}))
            known = {
                key: Reply(text, "stop", 0, 0, 0.0, digits and tuple(digits))
                for key, text, digits in db.execute(query("trajectory_calls_find")).fetchall()
            }
        new = {key: at for at, key in enumerate(keys) if key not in known}
        # The start of a key is enough to spare its reply, and a job may use millions.
        used = [(call.subject, key[:12], key in new) for call, key in zip(calls, keys, strict=True)]
        self._used.append(pl.DataFrame(used, schema=("subject", "start", "new"), orient="row"))
        self.usage.llm_calls += len(new)
        self.usage.cached_calls += len(calls) - len(new)
        rows = []
        replies = self.llm.complete([requests[at] for at in new.values()]) if new else []
        for (key, at), reply in zip(new.items(), replies, strict=True):
            call, known[key] = calls[at], reply
            self.usage.llm_tokens += reply.prompt_tokens + reply.reply_tokens
            if call.subject not in self.unsaved:
                about = (key, call.subject, list(call.quotes), call.role, self.llm.name)
                said = (
                    reply.text,
                    reply.digits and list(reply.digits),
                    reply.prompt_tokens,
                    reply.reply_tokens,
                )
                rows.append((*about, call.adapter and call.adapter.digest, *said))
        if rows:
            with self.store.connect() as db:
                db.register("incoming", pl.DataFrame(rows, schema=_ROW, orient="row"))
                db.execute(query("trajectory_calls_add"))
        return [known[key] for key in keys]

    def _request(self, call: Call) -> _Request:
        return _Request(
            *call.prompt,
            call.output,
            call.max_tokens,
            call.temperature,
            self._seed_of(call, attempt=0),
            call.adapter,
            ends_in_digit="score" in call.output.model_fields,
            call=call,
        )

    def _seed_of(self, call: Call, attempt: int) -> int:
        """Derive a seed from the prompt, so a reply depends neither on the subject's ID nor on others."""
        return int(digest(self._seed, call.prompt, call.replicate, attempt)[:12], 16)

    def _key(self, call: Call, attempt: int) -> str:
        """Return the key of an attempt's reply. Any change here loses every study's cache."""
        preset = self.llm.preset
        return digest(
            (call.subject, call.quotes, call.prompt, _schema(call.output), call.replicate),
            (self._seed_of(call, attempt), call.temperature, call.max_tokens * (1 + attempt)),
            (preset.repetition_penalty, preset.reasoning_effort, preset.reasoning_tokens),
            (self.llm.backend, self.llm.name, preset.repo, call.adapter and call.adapter.digest),
        )


def digest(*parts: Any) -> str:
    """Return the SHA-256 of the parts as JSON."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@lru_cache(maxsize=256)
def _schema(output: type[BaseModel]) -> str:
    return digest(output.model_json_schema())
