"""Sealed manifests and hashed files, by which a release shows that it is as it was validated."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from doctoragents_local.errors import DalError, InputError

MANIFEST = "manifest.json"
M = TypeVar("M", bound=BaseModel)


class Unusable(DalError):
    """The release cannot predict as it did when it was validated."""


@dataclass(frozen=True)
class ReleaseKind(Generic[M]):
    """A kind of release: where it is kept, how its manifest is sealed, and what messages call it."""

    noun: str
    folder: str  # within the study
    manifest: type[M]
    format: int  # the newest that this dal can read
    sealed_text: Callable[[dict[str, Any]], str]  # from a manifest's fields, the text that its seal hashes
    make: str  # the command that makes a release
    use: str  # the command that makes one live

    def seal(self, manifest: M) -> bytes:
        """Return the content of manifest.json, with the hash that guards it."""
        fields = manifest.model_dump(mode="json")
        return json.dumps(fields | {"seal": self._seal(fields)}, indent=1).encode()

    def read_manifest(self, release: Path) -> M:
        """Read the manifest in a release's folder. Raises `Unusable` if it has changed."""
        try:
            fields = json.loads((release / MANIFEST).read_bytes())
            if fields["format"] > self.format:
                raise InputError(f"{self._title(release)} was written by a newer dal. Upgrade dal to use it.")
            if fields.pop("seal") != self._seal(fields):
                raise self.damaged(release, f"{MANIFEST} has changed since it was validated")
            return self.manifest.model_validate(fields)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise self.damaged(release, f"{MANIFEST} cannot be read") from None

    def read_file(self, release: Path, name: str, hashed: str, *, rebuild: str | None = None) -> bytes:
        """Read one of a release's files. Raises `Unusable` if it is missing or has another hash."""
        try:
            content = (release / name).read_bytes()
        except FileNotFoundError:
            raise self.damaged(release, f"{name} is missing", rebuild) from None
        if sha256(content) != hashed:
            raise self.damaged(release, f"{name} has changed since it was validated", rebuild)
        return content

    def damaged(self, release: Path, how: str, rebuild: str | None = None) -> Unusable:
        """Return the error for a damaged release. `rebuild` is a command that mends it sooner than `make`."""
        return Unusable(
            f"{self._title(release)} is damaged: {how}.\nRestore {release} from a backup, "
            f"choose another with  {self.use} N,  or run  {rebuild or self.make}"
        )

    def _title(self, release: Path) -> str:
        return f"{self.noun.capitalize()} {int(release.name)}"

    def _seal(self, fields: dict[str, Any]) -> str:
        return sha256(self.sealed_text(fields).encode())


def sha256(content: bytes) -> str:
    """Return the SHA-256 of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()
