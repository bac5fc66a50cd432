"""The long-term memory: dated findings, each with a citation that code has checked."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from doctoragents_local.trajectory.method import Claim
from doctoragents_local.trajectory.record import Entry, escape


@dataclass(frozen=True)
class Finding:
    """A claim whose quote was found in the record, with the date of its entry."""

    entry: int
    ago: float
    at: str
    name: str = field(repr=False)
    present: bool
    quote: str = field(repr=False)

    @property
    def line(self) -> str:
        """The finding as a line of a prompt."""
        return escape(f'{self.at}: {self.name}{"" if self.present else " (absent)"}, "{self.quote}"')


class Memory:
    """The findings of one reading so far, each once a timestamp."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.unsupported = 0  # claims whose quote the chunk does not hold
        self._seen: set[tuple[str, str, bool]] = set()

    def add(self, claims: Iterable[Claim], entries: Sequence[Entry]) -> None:
        """Keep each claim whose quote is in the entry that it cites, or in exactly one other of the chunk."""
        texts = [(entry, f" {words(entry.text)} ") for entry in entries]
        for claim in claims:
            quote, name = words(claim.quote), words(claim.finding)
            # The limit on a quote's length may cut its last word short, but 1 must not pass for 16.
            sought = f" {quote} " if quote[-1:].isdigit() else f" {quote}"
            holders = {entry.number: entry for entry, text in texts if len(quote) > 2 and sought in text}
            entry = holders.get(claim.entry) or (holders.popitem()[1] if len(holders) == 1 else None)
            if entry is None or not name:
                self.unsupported += 1
                continue
            present = claim.status == "present"
            if (key := (entry.at, name, present)) not in self._seen:
                self._seen.add(key)
                shown = " ".join(claim.quote.split())
                self.findings.append(Finding(entry.number, entry.ago, entry.at, name, present, shown))
        self.findings.sort(key=lambda finding: finding.entry)

    def by_importance(self) -> list[Finding]:
        """Order the findings for a prompt that may lack room: latest mentions, first ones, then the rest."""
        latest = {(each.name, each.present): each for each in self.findings}
        first = {(each.name, each.present): each for each in reversed(self.findings)}
        recent = sorted(latest.values(), key=lambda each: -each.entry)
        return list(dict.fromkeys((*recent, *first.values(), *reversed(self.findings))))


def words(text: str) -> str:
    """Normalise text: drop letter case, spacing and punctuation, except for what changes a number."""
    text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    return " ".join(re.findall(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[^\W\d_]+|[<>]", text.casefold()))
