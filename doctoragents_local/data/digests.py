"""Whether two jobs had the same data. Ask `is_same_data`; the digests are what it compares.

`source_hashes` names the bytes of each file, for the audit log. `files_digest` joins those with what
dal.toml says they mean. `data_digest` does the same for the rows as read, whatever their order and spelling.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import READING_RULES, Extract
from doctoragents_local.data.sources import files_of
from doctoragents_local.data.store import Store
from doctoragents_local.errors import InputError


def is_same_data(recorded: Collection[str], read: Callable[[], Extract], files: str | None = None) -> bool:
    """Whether the extract that `read` gives has one of the `recorded` digests.

    If `files`, its `files_digest`, is among them, the tables are not read at all.
    """
    return files in recorded or data_digest(read()) in recorded


def data_digest(extract: Extract) -> str:
    """Return a hash of all that a run's result depends on, but for its settings."""
    return _with_meaning(extract.config, extract.digest)


def files_digest(config: Config, files: dict[str, str], store: Store) -> str:
    """Return a hash like `data_digest` from the `source_hashes`, without reading a table.

    It also changes when the same rows are only written otherwise.
    """
    return _with_meaning(config, files, READING_RULES, store.forgotten().hashes)


def _with_meaning(config: Config, *data: object) -> str:
    meaning = config.model_dump(mode="json", exclude={"data", "llm", "report", "retrain", "cluster"})
    return hashlib.sha256(json.dumps([meaning, *data]).encode()).hexdigest()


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
