"""The calls that tuning learns from. They outgrow memory, so they wait in a file."""

import hashlib
import json
import os
from bisect import insort
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import IO, Any

from doctoragents_local.llm.protocol import Example
from doctoragents_local.trajectory.reader import Reading

CASE_FROM, CONTROL_UP_TO = 6, 4


def accepted(run: Reading, case: bool) -> bool:
    """Return whether a run's score agrees with the outcome, so that tuning may learn from it."""
    return run.score is not None and (run.score >= CASE_FROM if case else run.score <= CONTROL_UP_TO)


class Examples(Sequence[Example]):
    """Training examples in a file, in the order of their hashes, whichever chain ended first."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[tuple[bytes, int, int]] = []  # hash, offset and size

    def extend(self, examples: Iterable[Example]) -> None:
        """Write more examples to the file."""
        for example in examples:
            content = json.dumps(astuple(example)).encode()
            place = (
                hashlib.sha256(content).digest(),
                self._file.seek(0, os.SEEK_END),
                self._file.write(content),
            )
            insort(self._places, place)

    @property
    def digest(self) -> str:
        """A hash of all the examples."""
        return hashlib.sha256(b"".join(hashed for hashed, _, _ in self._places)).hexdigest()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, at: Any) -> Any:
        _, offset, size = self._places[at]
        self._file.seek(offset)
        return Example(*json.loads(self._file.read(size)))
