"""Subjects who were erased, and whom no later load may bring back."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

import polars as pl

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.tables import Table, Tally

REASON = "forgotten"


@dataclass(frozen=True)
class Forgotten:
    """The salted hashes of forgotten subjects. It holds no ID, but can tell whether an ID is one of them."""

    salts: tuple[str, ...] = ()  # more than one only if a list was lost, begun again and then restored
    hashes: tuple[str, ...] = ()
    lost: int = 0  # subjects who were forgotten under a salt that is gone, and so cannot be recognised

    @classmethod
    def of(cls, salts: Mapping[str, str], logged: Sequence[str]) -> Self:
        """Combine the known hashes and salts with the audit log's hashes: oldest first, without salts."""
        older = list(takewhile(lambda hashed: hashed not in salts, logged))
        usable = {*salts, *logged[len(older) :]}
        # Each subject who is forgotten again makes up for one who was lost.
        lost = max(len(older) - len(usable), 0)
        return cls(tuple(sorted(set(salts.values()))), tuple(sorted({*salts, *logged})), lost)

    def salted(self, subject: str) -> tuple[str, str]:
        """The salt and hash under which the subject was forgotten, or else those under which to do so."""
        salts = self.salts or (secrets.token_hex(16),)
        pairs = [(salt, _hash(salt, subject)) for salt in salts]
        return next((pair for pair in pairs if pair[1] in self.hashes), pairs[0])

    def hash(self, subject: str) -> str:
        """Return the hash that stands for a subject."""
        return self.salted(subject)[1]

    def removed_from(self, extract: Extract) -> Extract:
        """Return the extract without the forgotten subjects' rows."""
        if not self.hashes:
            return extract
        cohort, *events = (self._without(table) for table in (extract.cohort, *extract.events))
        # A matched set is often named after its case.
        groups = pl.col("group").replace(self.among(cohort.rows["group"]))
        rows = cohort.rows.with_columns(groups, row=pl.int_range(pl.len(), dtype=pl.UInt32))
        return replace(extract, cohort=replace(cohort, rows=rows), events=tuple(events))

    def among(self, ids: pl.Series) -> dict[str, str]:
        """Those of these IDs that were forgotten, each with its hash."""
        hashes, names = set(self.hashes), ids.unique().drop_nulls()
        return {
            name: hashed for salt in self.salts for name in names if (hashed := _hash(salt, name)) in hashes
        }

    def _without(self, table: Table) -> Table:
        if not (found := list(self.among(table.rows["subject"]))):
            return table
        rows, tally = table.rows.remove(pl.col("subject").is_in(found)), table.tally
        left_out = tally.left_out | {REASON: table.rows.height - rows.height}
        return replace(table, rows=rows, tally=Tally(tally.read, left_out, tally.samples))


def _hash(salt: str, subject: str) -> str:
    return hashlib.sha256(f"{salt}{subject}".encode()).hexdigest()
