"""The options that every trajectory job takes. This module is quick to import."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from doctoragents_local.llm.protocol import LLM, Embedder
    from doctoragents_local.progress import Progress

ReaderBackend = Literal["vllm", "transformers"]


class ReaderOptions(TypedDict, total=False):
    """Which models read the records, and who is told of progress. None leaves the default."""

    backend: ReaderBackend | None
    model: str | None
    url: str | None
    llm: LLM | None
    encoder: Embedder | None
    progress: Callable[[Progress], None] | None
