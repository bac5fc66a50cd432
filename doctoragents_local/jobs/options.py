"""The types of the Python API's arguments, which the command line's options share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from doctoragents_local.llm.protocol import LLM
    from doctoragents_local.progress import Progress

# A folder, or a frame for each `path` in dal.toml.
Data: TypeAlias = "str | Path | Mapping[str, pl.DataFrame | pd.DataFrame]"
SharedIds = Literal["leave-out", "other-patients"]
Sampling = Literal["consecutive", "case-control"]


class RefineFlags(TypedDict, total=False):
    """The options that `optimize`, `validate` and `retrain` share. None leaves the default."""

    backend: Literal["vllm", "transformers", "none"] | None
    model: str | None
    url: str | None
    agents: Literal["specialized", "general"] | None
    steps: int | None
    time_limit: float | None
    seed: int | None
    code_seconds: float | None


class SearchFlags(RefineFlags, total=False):
    """The options of `optimize` and `validate`."""

    start: str | Path | None
    without: Collection[Literal["consultant", "memory"]]
    resume: bool


class ReportFlags(TypedDict, total=False):
    """The options of `report`. The LLM is the judge's."""

    release: int | None
    refits: int | None
    judge: bool
    backend: Literal["vllm", "transformers"] | None
    model: str | None
    url: str | None


class PythonOnly(TypedDict, total=False):
    """The arguments that have no option on the command line."""

    llm: LLM | None
    progress: Callable[[Progress], None] | None


class RefineArguments(RefineFlags, PythonOnly):
    """The keyword arguments of `Study.retrain`."""


class SearchArguments(SearchFlags, PythonOnly):
    """The keyword arguments of `Study.optimize` and `Study.validate`."""


class ReportArguments(ReportFlags, PythonOnly):
    """The keyword arguments of `Study.report`."""
