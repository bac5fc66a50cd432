"""What the caller asks of a job that searches. This imports nothing heavy, so that `dal` starts quickly."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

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
