"""A folder's weights can change under one name, so their name ends in `@` and a fingerprint of them."""

import hashlib
import re
from pathlib import Path

_PLACES, _BYTES = 256, 4096  # read from each file. Reading all would take a minute, and tuning changes most
_MARK = re.compile(r"@[0-9a-f]{8}$")


def fingerprint(folder: Path) -> str:
    """Return `@` and a short hash of samples of the folder's weights."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            size = path.stat().st_size
            for start in range(0, size, max(size // _PLACES, _BYTES)):
                file.seek(start)
                digest.update(file.read(_BYTES))
    return f"@{digest.hexdigest()[:8]}"


def unmarked(name: str) -> str:
    """Return the name without its fingerprint."""
    return _MARK.sub("", name)


def mark_of(name: str) -> str:
    """Return a name's fingerprint. A preset has none, nor has a server that `dal serve` did not start."""
    return name.removeprefix(unmarked(name))


def same_name(a: str, b: str) -> bool:
    """Whether two names can mean the same weights. One without a fingerprint fits any fingerprint."""
    return a == b if mark_of(a) and mark_of(b) else unmarked(a) == unmarked(b)
