"""What the roles share: the search, and a way to ask the LLM that always fits its context."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

import jinja2
from pydantic import BaseModel, Field, ValidationError

from doctoragents_local.agents.search import Search
from doctoragents_local.errors import InputError
from doctoragents_local.files import shipped
from doctoragents_local.llm.protocol import LLM, Request

T = TypeVar("T", bound=BaseModel)


class TooLong(InputError):
    """Even the parts of a prompt that cannot be cut do not fit."""


@dataclass(frozen=True)
class Question(Generic[T]):
    output: type[T]
    whole: Mapping[str, Any] = field(default_factory=dict)  # never cut
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)  # most important first; cut from the end


class AgentContext:
    def __init__(
        self, llm: LLM, search: Search, background: str, *, code: bool, without: Collection[str] = ()
    ) -> None:
        self.llm, self.search, self.preset = llm, search, llm.preset
        self.harness = search.referee.harness
        self.code = code and "code" in llm.preset.forms
        self.without = without  # parts of the method that an ablation leaves out
        self.usable = 0  # replies that met their schema
        room = min(llm.preset.prompt_tokens, llm.room(llm.preset.reply_tokens))
        words = shortened(llm, background, room // 4).split()
        if len(words) < len(background.split()) and search.journal.search == "main":
            search.reporter.tell(
                f"{llm.name} has room for only the first {len(words)} words of the background."
            )
        profile = self.harness.profile
        self.system = render(
            "system",
            background=quoted(" ".join(words)),
            metric=self.harness.outcome.metric,
            samples=profile.samples,
            unit=profile.unit,
            span=f"{profile.span:.4g}",
        )
        self.room = room - llm.count(self.system)  # for a role's own prompt

    def text(self, share: float) -> Any:
        """The type of a free-text field that may take this share of a reply, so that replies end in time."""
        return Annotated[str, Field(max_length=int(self.preset.reply_tokens * share * 1.5))]

    def ask(self, role: str, questions: Sequence[Question[T]], temperature: float = 0.4) -> list[T | None]:
        """All at once. None stands for a reply that was cut off, empty or against its schema."""
        self.search.reporter.doing(role.title())
        requests: list[Request] = []
        for question in questions:
            prompt = fitted(self.llm, self.room, role, question.whole, question.lists)
            seed = self.search.random(role, len(requests), prompt).getrandbits(31)
            requests.append(
                Request(self.system, prompt, question.output, self.preset.reply_tokens, temperature, seed)
            )
        answers: list[T | None] = []
        calls = []
        for question, request, reply in zip(questions, requests, self.llm.complete(requests), strict=True):
            answer, finish = None, str(reply.finish)
            if reply.finish == "stop":
                try:
                    answer = question.output.model_validate_json(reply.text)
                except ValidationError:
                    finish = "invalid"
            answers.append(answer)
            calls.append((request, reply, finish))
        self.search.reporter.check()
        self.search.journal.log_calls(self.search.step, role, self.llm.name, calls)
        self.usable += sum(answer is not None for answer in answers)
        return answers

    def fitting(self, lines: Sequence[str], share: float) -> int:
        """How many of the first lines fit in this share of a prompt; at least one."""
        budget = self.room * share
        count = min(len(lines), max(int(budget) // 5, 1))
        while count > 1 and (tokens := self.llm.count("\n".join(lines[:count]))) > budget:
            count = max(min(count - 1, int(count * budget / tokens)), 1)
        return count


def fitted(
    llm: LLM, room: int, role: str, whole: Mapping[str, Any], given: Mapping[str, Sequence[str]]
) -> str:
    """The role's prompt, with its lists cut from the end until it fits."""
    lists = {name: list(lines) for name, lines in given.items()}
    while (tokens := llm.count(prompt := render(role, **whole, **lists))) > room:
        if not any(lists.values()):
            raise TooLong(
                f"The {role}'s prompt needs {tokens} tokens, and there is room for {room}.\n"
                "Use a model, or a server, with a longer context."
            )
        # Take the excess from whichever list is longest at each moment, so that none is starved.
        sizes = {name: sum(map(len, lines)) for name, lines in lists.items()}
        excess = (tokens - room) * len(prompt) / tokens
        while excess > 0 and any(lists.values()):
            longest = max((name for name in lists if lists[name]), key=sizes.__getitem__)
            size = len(lists[longest].pop())
            sizes[longest] -= size
            excess -= size + 1
    return prompt


def shortened(llm: LLM, text: str, tokens: int) -> str:
    words = text.split()
    while words and llm.count(" ".join(words)) > tokens:
        words = words[: len(words) * 9 // 10]
    return " ".join(words)


def quoted(text: str) -> str:
    """Text from records, on one line and in quotes that it cannot close."""
    return json.dumps(text, ensure_ascii=False)


def one_line(text: str) -> str:
    return " ".join(text.split())


def render(template: str, **values: Any) -> str:
    return _templates().get_template(f"{template}.jinja").render(values)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FunctionLoader(lambda name: (shipped("prompts") / name).read_text(encoding="utf-8"))
    return jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True)
