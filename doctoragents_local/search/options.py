"""What the caller asks of a job that searches. This imports nothing heavy, so that `dal` starts quickly."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from doctoragents_local.errors import InputError

if TYPE_CHECKING:
    from doctoragents_local.llm.choice import Backend
    from doctoragents_local.llm.protocol import LLM
    from doctoragents_local.progress import Progress


@dataclass(frozen=True)
class SearchOptions:
    """The arguments of `Study.optimize`, `validate` and `retrain`. None leaves a value at its default."""

    backend: Backend | None = None
    model: str | None = None
    url: str | None = None
    llm: LLM | None = None
    agents: Literal["specialized", "general"] | None = None
    steps: int | None = None
    time_limit: float | None = None
    seed: int | None = None
    code_seconds: float | None = None
    start: str | Path | None = None
    without: Collection[Literal["consultant", "memory"]] = ()
    folds: int | None = None
    everyone: bool = False
    resume: bool = False
    progress: Callable[[Progress], None] | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Take the keyword arguments of a call. A misspelled one is bad input."""
        if unknown := keywords.keys() - {each.name for each in fields(cls)}:
            raise InputError(f"{min(unknown)} is not an option. help(Study.optimize) lists them.")
        return cls(**keywords)
