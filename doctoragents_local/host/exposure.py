"""What other users and other machines can reach."""

from contextlib import suppress
from pathlib import Path

import httpx

from doctoragents_local.data.config import Config
from doctoragents_local.data.sources import files_of
from doctoragents_local.errors import InputError
from doctoragents_local.llm.address import Address

STORED = ("dal.duckdb*", "audit.jsonl", "retrain.log", "releases/**/*", "trajectory/**/*")
LISTENING = "0A"


def open_files(folder: Path, config: Config) -> tuple[list[Path], list[Path]]:
    """Return the files that others can read or change: those that dal stores, and the study's tables."""
    stored = [path for pattern in STORED for path in folder.glob(pattern) if path.is_file()]
    tables: list[Path] = []
    for source in config.sources:
        with suppress(InputError):  # `dal check` says which are missing
            tables += files_of(source, folder / config.data)
    # Whoever can change dal.toml can send prompts elsewhere, and whoever can change the folder, anything.
    changeable = [path for path in (folder, folder / "dal.toml") if _granted(path, 0o002)]
    return changeable + _open(stored), _open(tables)


def listens_everywhere(address: Address) -> bool:
    """Whether a server that is reached without TLS is bound to every interface."""
    url = httpx.URL(address.root)
    if address.unix_socket or url.scheme != "http":
        return False
    lines = [line for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    bound = [fields[1].split(":") for fields in map(str.split, lines) if fields[3] == LISTENING]
    return any(int(host, 16) == 0 and int(port, 16) == (url.port or 80) for host, port in bound)


def _open(paths: list[Path]) -> list[Path]:
    return sorted(path for path in {path.resolve() for path in paths} if _granted(path, 0o066))


def _granted(path: Path, bits: int) -> bool:
    """Whether others have these rights. A folder that only its owner can enter shields all that is in it."""
    return bool(path.stat().st_mode & bits) and all(folder.stat().st_mode & 0o011 for folder in path.parents)
