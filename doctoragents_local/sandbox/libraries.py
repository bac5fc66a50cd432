"""The files that a worker may read."""

import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from doctoragents_local.errors import InputError

SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
    "/dev/urandom",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
)


def libraries(preload: Sequence[str]) -> list[Path]:
    """Return the paths of Python, installed packages and shared libraries.

    That is never all of sys.path, which holds checkouts.
    """
    paths = [Path(name) for name in (*SYSTEM, sys.executable, *site.getsitepackages())]
    paths += [Path(sysconfig.get_path("stdlib")), Path(sys.prefix, "pyvenv.cfg")]
    paths += [Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
    personal = (Path.cwd(), Path(os.environ.get("HOME", "/")))
    paths += [p for p in map(Path, search_path()) if p not in personal and any(p.glob("*.dist-info"))]
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        paths += Path(folder).glob("lib*.so*")
    for package in {name.partition(".")[0] for name in (__name__, *preload)}:
        if spec := importlib.util.find_spec(package):
            own_file = [spec.origin] if spec.origin and spec.has_location else []
            paths += map(Path, spec.submodule_search_locations or own_file)
    return [path.absolute() for path in paths if os.access(path, os.R_OK)]


def search_path() -> list[str]:
    """Return sys.path as absolute paths."""
    return [str(Path(entry).absolute()) for entry in sys.path]


def readable(paths: Sequence[Path], private: Sequence[Path]) -> list[Path]:
    """Return the real places of `paths`, less the private folders. A library inside one (a .venv) stays."""
    hidden = {path.resolve() for path in private}
    roots = {path.resolve() for path in paths}
    if both := hidden & roots:
        raise InputError(
            f"{min(both)} holds both patient data and libraries, so generated code could read the data.\n"
            "Move the study and its data to a folder of their own."
        )
    parts = {part for root in roots for part in _around(root, hidden)}
    return sorted(part for part in parts if parts.isdisjoint(part.parents))


def _around(path: Path, hidden: set[Path]) -> Iterator[Path]:
    """Yield paths that cover all of `path` but the hidden folders, since a grant covers all beneath it."""
    if not any(folder.is_relative_to(path) for folder in hidden):
        yield path
    elif path not in hidden:
        for child in path.iterdir():
            yield from _around(child, hidden)
