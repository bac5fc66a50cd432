"""What the roles share: the search, and a way to ask the LLM that always fits its context."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

import jinja2
from pydantic import BaseModel, Field

from doctoragents_local.agents.search import Search
from doctoragents_local.errors import InputError
from doctoragents_local.files import shipped
from doctoragents_local.llm.asking import ask
from doctoragents_local.llm.fitting import lines_that_fit, shortened, with_lists_cut
from doctoragents_local.llm.protocol import LLM, Request

T = TypeVar("T", bound=BaseModel)


class TooLong(InputError):
    """Even the parts of a prompt that cannot be cut do not fit."""


@dataclass(frozen=True)
class Question(Generic[T]):
    """The values for a role's prompt, and the type of its answer."""

    output: type[T]
    whole: Mapping[str, Any] = field(default_factory=dict)  # never cut
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)  # most important first; cut from the end


class AgentContext:
    """Gives every role the search, the system prompt, and a way to ask the LLM."""

    def __init__(
        self, llm: LLM, search: Search, background: str, *, code: bool, without: Collection[str] = ()
    ) -> None:
        self.llm, self.search, self.preset = llm, search, llm.preset
        self.validator = search.selector.validator
        self.code = code and "code" in llm.preset.forms
        self.without = without  # parts of the method that an ablation leaves out
        self.usable = 0  # replies that met their schema
        room = min(llm.preset.prompt_tokens, llm.room(llm.preset.reply_tokens))
        words = shortened(background, llm.count, room // 4).split()
        if len(words) < len(background.split()) and search.journal.search.fold is None:
            search.reporter.tell(
                f"{llm.name} has room for only the first {len(words)} words of the background."
            )
        profile = self.validator.profile
        self.system = render(
            "system",
            background=quoted(" ".join(words)),
            metric=self.validator.outcome.metric,
            samples=profile.samples,
            unit=profile.unit,
            span=f"{profile.span:.4g}",
        )
        self.room = room - llm.count(self.system)  # for a role's own prompt

    def text(self, share: float) -> Any:
        """Return the type of a free-text field that may take this share of a reply, and no more."""
        return Annotated[str, Field(max_length=int(self.preset.reply_tokens * share * 1.5))]

    def ask(self, role: str, questions: Sequence[Question[T]], temperature: float = 0.4) -> list[T | None]:
        """Ask the questions together, and log the calls. None stands for one that got no usable reply."""
        self.search.reporter.doing(role.title())
        requests: list[Request] = []
        for question in questions:
            prompt = fitted(self.llm, self.room, role, question.whole, question.lists)
            seed = self.search.random(role, len(requests), prompt).getrandbits(31)
            requests.append(
                Request(self.system, prompt, question.output, self.preset.reply_tokens, temperature, seed)
            )
        responses = ask(self.llm, requests)
        answers: list[T | None] = [each.value for each in responses]
        calls = [
            (request, each.reply, each.finish) for request, each in zip(requests, responses, strict=True)
        ]
        self.search.reporter.check()
        self.search.journal.log_calls(self.search.step, role, self.llm.name, calls)
        self.usable += sum(answer is not None for answer in answers)
        return answers

    def fitting(self, lines: Sequence[str], share: float) -> int:
        """Return how many of the first lines fit in this share of a prompt; at least one."""
        budget = int(self.room * share)
        first = lines[: max(budget // 5, 1)]  # no line is shorter, so the rest need not be counted
        count = lines_that_fit(first, lambda size: "\n".join(first[:size]), self.llm.count, budget)
        return min(max(count, 1), len(lines))


def fitted(
    llm: LLM, room: int, role: str, whole: Mapping[str, Any], given: Mapping[str, Sequence[str]]
) -> str:
    """Return the role's prompt, with its lists cut from the end until it fits."""
    prompt = with_lists_cut(given, lambda lists: render(role, **whole, **lists), llm.count, room)
    if (tokens := llm.count(prompt)) > room:
        raise TooLong(
            f"The {role}'s prompt needs {tokens} tokens, and there is room for {room}.\n"
            "Use a model, or a server, with a longer context."
        )
    return prompt


def quoted(text: str) -> str:
    """Return text from records on one line and in quotes that it cannot close."""
    return json.dumps(text, ensure_ascii=False)


def one_line(text: str) -> str:
    """Collapse each run of whitespace into one space."""
    return " ".join(text.split())


def render(template: str, **values: Any) -> str:
    """Fill in the template of this name from `prompts/`."""
    return _templates().get_template(f"{template}.jinja").render(values)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FunctionLoader(lambda name: (shipped("prompts") / name).read_text(encoding="utf-8"))
    return jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True)
