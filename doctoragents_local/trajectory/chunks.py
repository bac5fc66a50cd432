"""Pack a record into chunks of a number of tokens, which break between timestamps where they can."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from doctoragents_local.llm.fitting import Count, fitting
from doctoragents_local.trajectory.record import Entry, Record

# What a split must not cut through: a reference, an escaped character, a word of ordinary length.
_ATOM = re.compile(r"<same [^>]*/>|&\w+;|[^\s<&]{1,16}\s?|\s{1,16}")


class NoRoom(Exception):
    """What cannot be split any further is larger than a chunk."""


@dataclass(frozen=True)
class Chunk:
    entries: Sequence[Entry]
    xml: str = field(repr=False)
    tokens: int


def as_xml(entries: Sequence[Entry], patient: str = "") -> str:
    """Return the demographics and the entries as XML, as a prompt shows them."""
    lines = (entry.xml(previous) for previous, entry in zip((None, *entries), entries, strict=False))
    return "\n".join(filter(None, (patient, *lines)))


def chunks(record: Record, count: Count, budget: int) -> Iterator[Chunk]:
    """Yield the record's chunks, demographics first, each of at most `budget` tokens.

    A chunk depends only on the record up to about its end, so a longer record starts with the same chunks.
    """
    blocks = [list(block) for _, block in groupby(record.entries, lambda entry: entry.ago)]
    sizes = [_size(block) for block in blocks]
    patient = record.patient

    def render(size: int) -> str:
        return as_xml([entry for block in blocks[:size] for entry in block], patient)

    while blocks or patient:
        size, tokens = fitting(sizes, render, count, budget)
        if not size and blocks and (parts := _split(blocks[0], count, budget - count(patient) - 8)):
            blocks[:1], sizes[:1] = parts, map(_size, parts)
            continue
        if not size and (not patient or (tokens := count(patient)) > budget):
            raise NoRoom
        yield Chunk([entry for block in blocks[:size] for entry in block], render(size), tokens)
        del blocks[:size], sizes[:size]
        patient = ""


def _size(block: Sequence[Entry]) -> int:
    return sum(len(entry.body) + len(entry.kind or "") + 40 for entry in block)


def _split(block: list[Entry], count: Count, budget: int) -> list[list[Entry]]:
    """Split a timestamp into its entries, or an entry into the part that fits and the rest."""
    if len(block) > 1:
        return [[entry] for entry in block]
    [entry] = block
    atoms = _ATOM.findall(entry.body[: 20 * max(budget, 0) + 64])

    def part(size: int) -> Entry:
        return replace(entry, body="".join(atoms[:size]))

    size, _ = fitting([len(atom) for atom in atoms], lambda size: part(size).xml(None), count, budget)
    if size in (0, len(atoms)):
        return []
    # At the end of a line or sentence, if one is near.
    ends = (at for at in range(size, size * 3 // 4, -1) if atoms[at - 1].endswith(("\n", ". ", "; ")))
    head = part(next(ends, size))
    return [[head], [replace(entry, body=entry.body[len(head.body) :])]]


def pieces(record: Record, count: Count, budget: int) -> list[Entry]:
    """Return the entries, with each long one in parts of about this many tokens."""
    found = []
    for entry in record.entries:
        while len(entry.body) > 3 * budget and (parts := _split([entry], count, budget)):
            [head], [entry] = parts
            found.append(head)
        found.append(entry)
    return found
