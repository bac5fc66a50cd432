"""A sample's record as numbered entries of XML, in which its text can only be text."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby
from pathlib import Path
from xml.sax import saxutils

import polars as pl

from doctoragents_local.data.config import Config
from doctoragents_local.data.durations import DAY
from doctoragents_local.data.extract import Extract, read_extract
from doctoragents_local.data.folder import as_frames
from doctoragents_local.data.samples import Samples, build_samples
from doctoragents_local.data.times import BORN, TIMELESS
from doctoragents_local.data.variables import WORD_LENGTH

REPEAT = 80  # characters from which repeated text gives way to a reference
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_SAME = re.compile(r'<same as="(\d+)"/>')

Event = tuple[float, str, float | None, str | None, str | None]  # ago, code, value, text, unit


@dataclass(frozen=True, slots=True)
class Entry:
    """One note, or all else that has one timestamp."""

    number: int
    ago: float
    at: str
    body: str = field(repr=False)  # XML
    kind: str | None = None  # of a note

    @property
    def text(self) -> str:
        """The body as plain text."""
        return saxutils.unescape(_SAME.sub(r"[as in entry \1]", self.body))

    def xml(self, previous: "Entry | None") -> str:
        """Return the entry as XML, without its date if the `previous` entry has just given that."""
        day, _, clock = self.at.partition(", ")
        at = clock if clock and previous and previous.at.partition(", ")[0] == day else self.at
        if self.kind is None:
            return f'<e n="{self.number}" at="{at}">{self.body}</e>'
        kind = escape(self.kind).replace('"', "&quot;")
        return f'<note n="{self.number}" at="{at}" kind="{kind}">{self.body}</note>'


@dataclass(frozen=True)
class Record:
    """All that may be read of one sample: its demographics, and its entries up to the prediction time."""

    subject: str = field(repr=False)  # for the cache and the pool, never for a prompt
    time: float
    now: str
    demographics: str = field(repr=False)
    entries: list[Entry] = field(repr=False)  # numbered from 1

    @property
    def patient(self) -> str:
        """The demographics as XML."""
        return f"<patient>{escape(self.demographics)}</patient>"

    @cached_property
    def digest(self) -> str:
        """A hash of all that a prompt can show of the record."""
        digest = hashlib.sha256(f"{self.now}{self.patient}".encode())
        for entry in self.entries:
            digest.update(entry.xml(None).encode())
        return digest.hexdigest()


class Records:
    """The records of some samples. Each is made when it is asked for, and from its own sample alone."""

    def __init__(self, extract: Extract, samples: Samples) -> None:
        self.extract, self.samples = extract, samples
        self._dated = extract.config.task.time_unit is None
        self._standing, self._ages = _codes(extract, TIMELESS), _codes(extract, BORN)

    def of(self, cohort: pl.DataFrame, *, repeats: bool = False) -> Iterator[Record]:
        """Yield each row's record. With `repeats`, copied text stays, for readers who see only a part."""
        for sample, subject, time in cohort.select("sample", "subject", "time").iter_rows():
            static = _rows(self.samples.static, sample).row(0, named=True)
            facts = [f"{name}: {value}" for name, value in static.items() if value and name != "sample"]
            events: list[Event] = []
            for event in _rows(self.samples.events, sample).drop("sample").iter_rows():
                ago, code, value = event[:3]
                if not ago and code in self._standing:
                    facts.append(" ".join(filter(None, self._fact(event))))
                    continue
                if not ago and code in self._ages and value is not None and self._dated:
                    # Unlike the age, this stays the same, and with it the cached reading of the first chunk.
                    facts.append(f"born: {self._at(time - value * 365.25 + 0.5)[:4]}")
                events.append(event)
            entries = self._entries(events, time, None if repeats else _Earlier())
            yield Record(subject, time, self._at(time), "; ".join(facts), entries)

    def _entries(self, events: list[Event], now: float, earlier: "_Earlier | None") -> list[Entry]:
        entries: list[Entry] = []
        for ago, together in groupby(events, lambda event: event[0]):
            at, notes = self._at(now - ago), []
            kinds: dict[str, list[str]] = {}
            for event in together:
                _, code, value, text, unit = event
                if text and len(text) > WORD_LENGTH:
                    notes.append((self.samples.names.get(code, code), text))
                    if value is None:
                        continue
                    event = (ago, code, value, None, unit)
                kind, fact = self._fact(event)
                kinds.setdefault(kind, []).append(fact)
            if lines := [f"{kind} {'; '.join(facts)}".lstrip() for kind, facts in kinds.items()]:
                entries.append(Entry(len(entries) + 1, ago, at, escape("\n".join(lines))))
            for name, text in notes:
                number = len(entries) + 1
                entries.append(
                    Entry(
                        number,
                        ago,
                        at,
                        earlier.xml_without_repeats(text, number) if earlier else escape(text),
                        name,
                    )
                )
        return entries

    def _fact(self, event: Event) -> tuple[str, str]:
        """A code such as LAB//50912 gives its kind, which is written once for all of that kind."""
        _, code, value, text, unit = event
        name = self.samples.names.get(code)
        kind, _, rest = code.partition("/" if name else "//")
        kind, name = (f"{kind}:", name or rest) if rest else ("", name or code)
        bound = value is not None and text is not None and _is_bound(text, value)
        number, words = (text, None) if bound else (None if value is None else f"{value:.12g}", text)
        unit = unit or self.samples.units.get(code)
        result = " ".join(filter(None, (number, number and unit, words)))
        return kind, f"{name}={result}" if result else name

    def _at(self, time: float) -> str:
        if not self._dated:
            return f"{self.samples.unit[:-1]} {round(time, 6) + 0.0:.10g}"
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(time * DAY))
        return moment.isoformat("T").replace("T00:00:00", "").replace("T", ", ").removesuffix(":00")


def read_records(folder: Path, config: Config, data: object, *, labelled: bool) -> Records:
    """Read the records in `data`: a folder, a frame for each table, or None for the study's own."""
    frames = as_frames(data) if isinstance(data, Mapping) else None
    extract = read_extract(
        config, data_root(folder, config, data), labelled=labelled, frames=frames, named=True
    )
    return Records(extract, build_samples(extract, elsewhere=True))


def data_root(folder: Path, config: Config, data: object) -> Path:
    """Return the folder that `data` names, or else the study's data folder."""
    return Path(data).resolve() if isinstance(data, str | Path) else folder / config.data


class _Earlier:
    """The lines of a record's notes so far."""

    def __init__(self) -> None:
        self._places: dict[str, list[tuple[int, list[str], int]]] = {}  # a line's first and latest places

    def xml_without_repeats(self, text: str, number: int) -> str:
        """Write a note as XML, with a reference for each long run of lines that an earlier note has."""
        lines, kept, at = text.split("\n"), [], 0
        while at < len(lines):
            size, source = max(
                ((_common(lines, at, old, start), n) for n, old, start in self._places.get(lines[at], ())),
                key=lambda found: found[0],
                default=(0, 0),
            )
            repeated = sum(map(len, lines[at : at + size])) >= REPEAT
            kept.append(f'<same as="{source}"/>' if repeated else escape(lines[at]))
            at += size if repeated else 1
        for at, line in enumerate(lines):
            if line.strip():
                self._places.setdefault(line, [])[1:] = [(number, lines, at)]
        return "\n".join(kept)


def _is_bound(text: str, value: float) -> bool:
    """As <0.01 is for 0.01, however its number is written. A comment such as "> normal" is not."""
    found = re.match(r"[<>≤≥=]+\s*[-+]?([\d.,]+)", text)
    digits = f"{abs(value):.11e}".partition("e")[0]
    return bool(found and len({re.sub(r"\D", "", each).strip("0") for each in (found[1], digits)}) == 1)


def _common(lines: list[str], at: int, old: list[str], start: int) -> int:
    most = min(len(lines) - at, len(old) - start)
    return next((size for size in range(most) if lines[at + size] != old[start + size]), most)


def escape(text: str) -> str:
    """Escape text for XML, with a space for each character that XML forbids."""
    return saxutils.escape(_NOT_XML.sub(" ", text))


def _rows(table: pl.DataFrame, sample: int) -> pl.DataFrame:
    """Tables of samples are sorted."""
    start, end = (table["sample"].search_sorted(each, side="left") for each in (sample, sample + 1))
    return table.slice(start, end - start)


def _codes(extract: Extract, precision: int) -> Collection[str]:
    return {
        code for table in extract.events for code in table.rows.filter(precision=precision)["code"].unique()
    }
