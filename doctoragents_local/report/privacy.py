"""What lets a report be handed around: no count under 11, and no identifier, date or text from a record."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.notices import UNTYPED, Notice, Part, Share

Places = NDArray[np.intp]

FEWEST = 11
SEVERAL = 3  # subjects. The name of a variable that fewer have may be words from their record
WITHHELD = "[withheld]"
PHRASE = 4  # so many words in a row from a note are a quotation

_WORD = re.compile(r"(?<!\d\.)(?<![^\W_])[^\W_]+")  # but not a number's decimals
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"(?<!\d)(?:\d{{4}}([-/.])\d\d?\1\d\d?(?:[T ]\d\d:\d\d(?::\d\d)?)?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}"
    rf"|\d\d?[-. ]*{_MONTH}[-., ]*(?:\d\d){{1,2}}|{_MONTH}\.? \d\d?,? \d{{4}}"
    r"|(?:19|20)\d\d[01]\d[0-3]\d)(?!\d)",
    re.I,
)
_WHOLE_NUMBER = re.compile(r"(?<![\w.,])\d+(?:,\d{3})*(?![\w%]|\.\d)")


@dataclass(frozen=True)
class Count:
    """A number of patients, or the range that stands for it."""

    low: int
    high: int

    def __add__(self, other: "Count") -> "Count":
        return Count(self.low + other.low, self.high + other.high)

    def __str__(self) -> str:
        if self.exact:
            return f"{self.low:,}"
        if self.low < FEWEST:
            return f"<{self.high + 1:,}"
        return f"{self.low:,} to {self.high:,}"

    @property
    def exact(self) -> bool:
        """Whether it is one number, and no range."""
        return self.low == self.high

    def of(self, total: int) -> str:
        """Format it with its percentage of `total`, where that gives nothing away."""
        if self.low < FEWEST:
            return str(self)
        if not self.exact:
            return f"{self} (about {(self.low + self.high) / 2 / total:.0%})"
        share = self.low / total
        return f"{self} ({share:.0%})" if 0.01 <= share <= 0.99 or share == 1 else f"{self} ({share:.1%})"


def count(number: int) -> Count:
    """Return the number as it may be shown: a range if it is from 1 to 10."""
    return Count(1, FEWEST - 1) if 0 < number < FEWEST else Count(number, number)


def parts(numbers: Sequence[int]) -> list[Count]:
    """Blur the small parts of a total that is shown, and the largest, which would give them away."""
    counts = [count(int(number)) for number in numbers]
    largest = max(range(len(numbers)), key=numbers.__getitem__, default=0)
    small = [at for at, each in enumerate(counts) if not each.exact and at != largest]
    if not small:
        return counts
    joint = int(sum(numbers[at] for at in (*small, largest)))
    counts[largest] = Count(joint - len(small) * (FEWEST - 1), joint - len(small))
    if counts[largest].low < FEWEST:  # all could be small, and two of "<11" that make 20 are each 10
        for at in (*small, largest):
            counts[at] = Count(1, max(joint - len(small), FEWEST - 1))
    return counts


def total(counts: Iterable[Count]) -> Count:
    """Add counts, and so their ranges."""
    return sum(counts, Count(0, 0))


def pools(places: Places, subjects: pl.Series, sides: Sequence[Mask]) -> Places:
    """The pool of each place, from 0 up. A pool is a run of places with 11 subjects on each of the sides.

    `places` has each sample's. What is left at the end joins the last pool.
    """
    order, who = np.argsort(places), subjects.rank("dense").to_numpy()
    found, pool, held = [], 0, [set[int]() for _ in sides]
    for rows in np.split(order, np.cumsum(np.bincount(places))[:-1]):
        found.append(pool)
        for seen, side in zip(held, sides, strict=True):
            seen.update(who[rows[side[rows]]].tolist())
        if min(map(len, held)) >= FEWEST:
            pool, held = pool + 1, [set() for _ in sides]
    return np.minimum(found, max(pool - 1, 0))


def mask_counts(warning: str) -> str:
    """Return a warning as a report may show it: without small counts, dates or a notice's `names`."""
    notice = Notice.of(warning)
    if notice.code == UNTYPED:
        return _without_small_numbers(undated(notice))
    first, *rest = map(_shown, notice.parts)
    if not isinstance(notice.parts[0], str):
        first = first.capitalize()
    return undated("".join([first, *rest, "." if notice.names else ""]))


def _shown(part: Part) -> str:
    if isinstance(part, str):
        return part
    if 0 < (part.some if isinstance(part, Share) else part) < FEWEST:
        return f"fewer than {FEWEST}"
    if isinstance(part, Share) and 0 < part.of - part.some < FEWEST:
        return f"nearly all of {part.of:,}"
    return f"{part:,}"


def _without_small_numbers(text: str) -> str:
    """Any whole number of a plain string may be a count. Withhold the small, and those just under another."""
    numbers = {written: int(written.replace(",", "")) for written in _WHOLE_NUMBER.findall(text)}

    def shown(found: re.Match[str]) -> str:
        number = numbers[found[0]]
        gaps = [number, *(other - number for other in numbers.values())]
        return WITHHELD if number and any(0 < gap < FEWEST for gap in gaps) else found[0]

    return _WHOLE_NUMBER.sub(shown, text)


def undated(text: str) -> str:
    """Withhold every date in the text."""
    return _DATE.sub(WITHHELD, text)


def redacted(texts: Iterable[str], samples: Samples, public: Iterable[str]) -> dict[str, str]:
    """Each text, less what it may have taken from a record. An LLM sees errors, which can quote any event.

    That is dates, subjects' IDs, phrases from notes, and any word that only a few subjects' records hold.
    Words of common_words.txt, of the `public` texts, and of several subjects' variables are never rare.
    """
    words = {text: list(_WORD.finditer(undated(text))) for text in set(texts)}
    phrases = {phrase for found in words.values() for phrase, *_ in _phrases(found)}
    codes = _by_text(samples, samples.events.lazy().select("sample", text="code"))
    lone = pl.col("subject").list.len() < SEVERAL
    names = [*samples.static.columns, *codes.remove(lone)["text"]]
    names += [samples.names.get(name, "") for name in names]
    common = common_words() | set(_WORD.findall(" ".join([*public, *names]).lower()))
    rare = {p for p in phrases if " " not in p and len(p) >= (5 if p.isdecimal() else 3) and p not in common}
    quotable = {phrase for phrase in phrases if phrase.count(" ") == PHRASE - 1}
    ids = _normalised(pl.concat([samples.cohort["subject"], samples.cohort["group"]]).unique())
    secret = {each for each in phrases.intersection(ids) if each in rare or (" " in each and len(each) > 4)}
    for phrase, subjects, longest in _occurrences(
        pl.concat([_texts(samples), codes.filter(lone)]), rare | quotable
    ):
        # A short text that many subjects share is a category, and no note.
        if subjects < FEWEST or (phrase in quotable and longest > 60):
            secret.add(phrase)
    return {text: _masked(undated(text), found, secret) for text, found in words.items()}


def _phrases(words: Sequence[re.Match[str]]) -> Iterator[tuple[str, int, int]]:
    """Each run of a few words, with where it starts and ends."""
    lower = [word[0].lower() for word in words]
    for first in range(len(words)):
        for last in range(first, min(first + PHRASE, len(words))):
            yield " ".join(lower[first : last + 1]), words[first].start(), words[last].end()


def _masked(text: str, words: Sequence[re.Match[str]], secret: set[str]) -> str:
    kept, reached = list[str](), 0
    for _, start, end in (each for each in _phrases(words) if each[0] in secret) if secret else ():
        if not kept or text[reached:start].strip():
            kept += [text[reached:start], WITHHELD]
        reached = max(reached, end)
    return "".join([*kept, text[reached:]])


def _texts(samples: Samples) -> pl.DataFrame:
    static = samples.static.unpivot(index="sample", value_name="text") if samples.static.width > 1 else None
    frames = [frame.select("sample", "text") for frame in (samples.events, static) if frame is not None]
    # IDs count as texts, since one such as a UUID has more words than a phrase, and may be quoted in part.
    frames += [samples.cohort.select("sample", text=name) for name in ("subject", "group")]
    return _by_text(samples, pl.concat(frame.lazy() for frame in frames))


def _by_text(samples: Samples, texts: pl.LazyFrame) -> pl.DataFrame:
    """Each text, with up to 11 of the subjects who have it."""
    held = texts.drop_nulls().unique().join(samples.cohort.lazy().select("sample", "subject"), on="sample")
    return held.group_by("text").agg(pl.col("subject").unique().head(FEWEST)).collect(engine="streaming")


def _occurrences(texts: pl.DataFrame, phrases: set[str]) -> list[tuple[str, int, int]]:
    """The phrases that these hold: each with its number of subjects, and the longest text that it is in."""
    if texts.is_empty() or not phrases:
        return []
    padded = " " + _normalised(texts["text"]) + " "
    found = padded.str.extract_many([f" {phrase} " for phrase in phrases], overlapping=True).list.unique()
    texts = texts.select("subject", pl.col("text").str.len_chars(), phrase=found).explode("phrase")
    held = texts.drop_nulls().explode("subject").group_by(pl.col("phrase").str.strip_chars())
    return held.agg(pl.col("subject").n_unique(), pl.col("text").max()).rows()


def _normalised(texts: pl.Series) -> pl.Series:
    return texts.str.to_lowercase().str.replace_all(r"[\W_]+", " ").str.strip_chars()


@cache
def common_words() -> frozenset[str]:
    """The words that say nothing of a patient, however few records hold them."""
    text = files(__package__).joinpath("common_words.txt").read_text(encoding="utf-8")
    return frozenset(re.sub("#.*", "", text).split())
