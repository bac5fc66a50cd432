"""Refuses a file that is being written, so that half of an export is never taken for the whole."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from doctoragents_local.data.keys import Source
from doctoragents_local.data.sources import matching_files
from doctoragents_local.errors import InputError

REMEDY = "Run the command again once the export has ended."
Stamps = dict[Path, tuple[int, int, int, int]]


class Watch:
    """Remembers the state of tables' files from when it first sees them."""

    def __init__(self, root: Path, sources: Iterable[Source] = ()) -> None:
        self.root = root
        self._seen = {source.path: (source, self._stamps(source)) for source in sources}

    @cached_property
    def _written(self) -> set[str]:
        return _open_for_writing()

    @contextmanager
    def reading(self, *sources: Source) -> Iterator[None]:
        """Raise `InputError` if a file of these tables, or of one seen before, is not at rest."""
        for source in sources:
            _, stamps = self._seen.setdefault(source.path, (source, self._stamps(source)))
            if busy := [path for path in stamps if str(path.resolve()) in self._written]:
                raise InputError(f"Another program is still writing {busy[0].name}.\n{REMEDY}")
        try:
            yield
        except InputError:
            self._check()  # a change would be the cause of that error
            raise
        self._check()

    def _check(self) -> None:
        for source, stamps in self._seen.values():
            if self._stamps(source) != stamps:
                raise InputError(f"{source.path} changed while the data was being read.\n{REMEDY}") from None

    def _stamps(self, source: Source) -> Stamps:
        try:
            found = {path: path.stat() for path in matching_files(source, self.root)}
        except OSError:  # a file has just gone
            return {}
        return {path: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found.items()}


def _open_for_writing() -> set[str]:
    """The files that this account's other processes have open to write and not to read, as an export does.

    An editor that only keeps a file open has it open for both.
    """
    paths = set()
    for process in Path("/proc").glob("[0-9]*"):
        if process.name == str(os.getpid()):
            continue
        with suppress(OSError):  # it has ended, or is another account's
            for link in list((process / "fd").iterdir()):
                with suppress(OSError):
                    if link.lstat().st_mode & (stat.S_IRUSR | stat.S_IWUSR) == stat.S_IWUSR:
                        paths.add(str(link.readlink()))
    return paths
