"""The formulary's TOML files, which explain their own keys."""

import tomllib
from functools import cache
from importlib.resources import files

from pydantic import BaseModel, ConfigDict

Range = tuple[float, float]


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Unit(_Entry):
    factor: float = 1
    offset: float = 0
    median: Range | None = None
    fifth: Range | None = None


class Concept(_Entry):
    aliases: tuple[str, ...]
    loinc: tuple[str, ...] = ()
    gives: str | None = None
    valid: Range = (0, 1)
    units: dict[str, Unit] = {}
    words: dict[str, int] = {}
    present: int | None = None


class Series(_Entry):
    formula: str
    of: tuple[str, ...]
    hours: float
    source: str


class Construct(_Entry):
    theme: str
    label: str
    source: str
    formulas: tuple[str, ...] = ()
    parts: dict[str, tuple[str, ...]] = {}
    least: int = 0
    needs: tuple[str, ...] = ()
    omits: str = ""
    total: str = "_clinical_sum"
    show_parts: bool = False


class Book(_Entry):
    fillers: frozenset[str]
    foreign: frozenset[str]
    answers: dict[str, int]
    spellings: dict[str, tuple[str, ...]]
    concept: dict[str, Concept]
    themes: dict[str, str]
    bedside: frozenset[str]
    series: dict[str, Series]
    constructs: dict[str, Construct]


def text_of(name: str) -> str:
    """Return the text of one of the formulary's files."""
    return (files(__package__) / name).read_text(encoding="utf-8")


@cache
def book() -> Book:
    """Return the whole formulary, which is read once."""
    concepts, formulas, scores = (
        tomllib.loads(text_of(f"{n}.toml")) for n in ("concepts", "formulas", "scores")
    )
    return Book(**concepts, **formulas | {"constructs": scores["constructs"] | formulas["constructs"]})
