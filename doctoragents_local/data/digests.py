"""Which bytes a job read."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.config import Config
from doctoragents_local.data.sources import files_of
from doctoragents_local.errors import InputError


def source_hashes(
    config: Config, root: Path, frames: Mapping[str, pl.DataFrame] | None = None
) -> dict[str, str]:
    """For each `path` in dal.toml, the SHA-256 of its file, or of its files end to end."""
    hashes = {}
    for path, source in {source.path: source for source in config.sources}.items():
        digest = hashlib.sha256()
        if frames and path in frames:
            hashes[path] = (
                "frame " + hashlib.sha256(frames[path].hash_rows().to_numpy().tobytes()).hexdigest()
            )
            continue
        with suppress(InputError):  # the reader reports what is missing or too large
            files = files_of(source, root)
            if sum(file.stat().st_size for file in files) <= limits.TABLE_BYTES:
                for file in files:
                    with file.open("rb") as content:
                        hashlib.file_digest(content, lambda: digest)  # noqa: B023
                hashes[path] = digest.hexdigest()
    return hashes
