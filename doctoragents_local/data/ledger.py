"""forgotten.json: who was forgotten, and what had learned from them. It outlives the database."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from doctoragents_local.errors import DalError
from doctoragents_local.files import AUDIT_LOG, write_private

FILE = "forgotten.json"


class Erasure(BaseModel):
    """One forgotten subject's salt, what had learned from them, and whether their erasure is finished."""

    model_config = ConfigDict(extra="forbid")

    salt: str
    releases: list[int]  # that were trained on the subject
    trajectory: list[str]  # the same for adapters and trajectory releases
    latest: int  # the newest release at the time. Any up to it may have inherited the subject's values
    done: bool  # or else `dal forget` was cut short


class Ledger(BaseModel):
    """Every erasure, by the subject's hash."""

    model_config = ConfigDict(extra="forbid")

    erasures: dict[str, Erasure]  # by the hash of the salt and the subject

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a study's ledger, which is empty if there is no file."""
        try:
            return cls.model_validate_json((folder / FILE).read_bytes())
        except FileNotFoundError:
            return cls(erasures={})
        except ValidationError:
            raise DalError(
                f"{folder / FILE} is damaged.\n"
                "Restore it from a backup, or delete it: the next job writes it again from the database."
            ) from None

    def save(self, folder: Path) -> None:
        """Write the ledger, whole or not at all."""
        write_private(folder / FILE, self.model_dump_json(indent=1).encode())


def knew_forgotten(folder: Path, release: int | str) -> bool:
    """Return whether a release was trained on a subject who has since been forgotten.

    A trajectory release is given by its path within the study. No database is opened.
    """
    named = list(logged_erasures(folder).values())
    with suppress(OSError, DalError):  # a list that cannot be read must not seem to stop a rollback
        named += [(each.releases, each.trajectory) for each in Ledger.read(folder).erasures.values()]
    return any(release in (*numbers, *paths) for numbers, paths in named)


def logged_erasures(folder: Path) -> dict[str, tuple[list[int], list[str]]]:
    """The erasures in the audit log, oldest first: each hash, with its releases and trajectory files."""
    found: dict[str, tuple[list[int], list[str]]] = {}
    with suppress(OSError), (folder / AUDIT_LOG).open("rb") as log:
        for line in (line for line in log if b'"forget"' in line):
            with suppress(ValueError, KeyError, TypeError):  # a torn line, or a call that failed
                entry = json.loads(line)
                releases, trajectory = found.setdefault(entry["subject"], ([], []))
                releases += entry["releases"]
                trajectory += entry["trajectory"]
    return found
