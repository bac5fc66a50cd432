"""All that decides how a record is read, but the model: prompts, sizes, and the forms of replies."""

from functools import cache, lru_cache
from typing import Annotated, Any, Literal

from jinja2 import StrictUndefined, Template
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup
from pydantic import BaseModel, ConfigDict, Field, create_model

from doctoragents_local.data.config import Config
from doctoragents_local.errors import InputError
from doctoragents_local.files import shipped
from doctoragents_local.llm.presets import Preset
from doctoragents_local.trajectory.record import escape

Role = Literal["worker", "manager", "direct", "judge"]
ROLES: tuple[Role, ...] = ("worker", "manager", "direct", "judge")
RECALLED = 10  # the latest entries of the memory, which a worker sees


class Claim(BaseModel):
    """A finding as a worker reports it, before its quote is checked."""

    entry: int
    quote: str
    finding: str
    status: Literal["present", "absent"]


class Notes(BaseModel):
    """A worker's reply."""

    summary: str
    events: list[Claim]
    change: str
    risk: Literal["low", "moderate", "high"]


class Decision(BaseModel):
    """A manager's reply. Its score is one digit, as 10 often takes two tokens. Users see it plus 1."""

    rationale: str
    score: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]


class Method(BaseModel):
    """The question, prompts and sizes by which records are read. A release keeps its own."""

    model_config = ConfigDict(frozen=True)

    background: str
    chunk_tokens: int
    summary_characters: int
    chunk_events: int
    findings: tuple[str, ...]
    seed: int
    prompts: dict[Role, str]

    @staticmethod
    def of(config: Config, preset: Preset) -> "Method":
        """Build a study's method. Sizes come from the preset: a server's context could change unnoticed."""
        if not config.task.background.strip():
            raise InputError(
                'dal trajectory needs the question in words.\nAdd  background = "..."  to [task].'
            )
        own = config.trajectory
        return Method(
            background=" ".join(config.task.background.split()),
            chunk_tokens=own.chunk_tokens or preset.chunk_tokens,
            summary_characters=own.summary_characters or preset.summary_characters,
            chunk_events=own.chunk_events or preset.chunk_events,
            findings=own.findings,
            seed=own.seed,
            prompts={
                role: (shipped("prompts") / "trajectory" / f"{role}.jinja").read_text("utf-8")
                for role in ROLES
            },
        )

    def prompt(self, role: Role, **values: Any) -> tuple[str, str]:
        """Render the system and user messages. Every value that is not `Markup` is escaped."""
        values |= {"background": self.background, "findings": self.findings}
        made = _template(self.prompts[role]).make_module(values)
        return str(vars(made)["system"]).strip(), str(made).strip()

    def notes(self, first: int, last: int) -> type[Notes]:
        """Return the form of a worker's reply to entries `first` to `last`, with every text bounded."""
        return _notes(self.summary_characters, self.chunk_events, self.findings, first, last)

    @property
    def decision(self) -> type[Decision]:
        """The form of a manager's reply."""
        return _decision(self.summary_characters)

    @property
    def claim_tokens(self) -> int:
        """The most tokens that one claim takes."""
        return sum(_lengths(self.summary_characters)) // 2 + 25

    @property
    def notes_tokens(self) -> int:
        """The most tokens that a worker's reply takes."""
        return self.summary_characters * 2 // 3 + self.chunk_events * self.claim_tokens + 30

    @property
    def decision_tokens(self) -> int:
        """The most tokens that a manager's reply takes."""
        return self.summary_characters // 2 + 30


def text(most: int) -> Any:
    """Return a pydantic field type for 1 to `most` characters."""
    return Annotated[str, Field(min_length=1, max_length=most)]


def _lengths(summary: int) -> tuple[int, int]:
    """Of a quote, and of a finding's name."""
    return min(summary // 3, 200), min(max(summary // 8, 20), 60)


@lru_cache(maxsize=256)
def _notes(summary: int, events: int, findings: tuple[str, ...], first: int, last: int) -> type[Notes]:
    quote, name = _lengths(summary)
    named: Any = Literal[findings] if findings else text(name)
    claim: Any = create_model(
        "Claim",
        __base__=Claim,
        entry=Annotated[int, Field(ge=first, le=last)],
        quote=text(quote),
        finding=named,
    )
    return create_model(
        "Notes",
        __base__=Notes,
        summary=text(summary),
        events=Annotated[list[claim], Field(max_length=events)],
        change=text(summary // 3),
    )


@cache
def _decision(summary: int) -> type[Decision]:
    return create_model("Decision", __base__=Decision, rationale=text(summary))


@cache
def _template(source: str) -> Template:
    """Sandboxed, because a release brings its own prompts."""
    return SandboxedEnvironment(
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape(str(value)),
    ).from_string(source)
