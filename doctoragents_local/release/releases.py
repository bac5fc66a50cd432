"""The numbered folders under releases/, and the links to the live and the staged one."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from doctoragents_local.errors import InputError
from doctoragents_local.files import flush_folder, locked, write_private
from doctoragents_local.release.contents import Release, read_manifest, read_release
from doctoragents_local.release.manifest import Manifest

CHOSEN = "chosen"  # an empty file in each release that a person has made live


class Releases:
    def __init__(self, study: Path) -> None:
        self.folder = study / "releases"

    def path(self, number: int) -> Path:
        return self.folder / f"{number:04d}"

    def numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("[0-9]*") if path.name.isdecimal())

    def next_number(self) -> int:
        """Also past a release that was deleted while a link pointed at it."""
        return max([*self.numbers(), self.live() or 0, self._linked("staged") or 0]) + 1

    def live(self) -> int | None:
        return self._linked("live")

    def staged(self) -> int | None:
        number = self._linked("staged")
        return number if number != self.live() and number in self.numbers() else None

    def find(self, number: int | None) -> int:
        """The given release, or the live one."""
        number = self.live() if number is None else number
        if number is None and (staged := self.staged()):
            raise InputError(
                f"{self.folder.parent} has no live release, and release {staged} awaits approval.\n"
                f"Read its report. To approve it, run  dal releases use {staged}"
            )
        if number is None:
            raise InputError(f"{self.folder.parent} has no live release.\nRun  dal optimize  there first.")
        if not self.path(number).is_dir():
            raise InputError(
                f"There is no release {number}. The releases are: {self.numbers() or 'none'}.\n"
                "Name one of those, or make one live with  dal releases use N"
            )
        return number

    def manifest(self, number: int | None = None) -> Manifest:
        return read_manifest(self.path(self.find(number)))

    def load(self, number: int | None = None) -> Release:
        """After checking every file against its hash."""
        return read_release(self.path(self.find(number)))

    def add(self, number: int, files: Mapping[str, bytes]) -> None:
        """Write a release, whole or not at all. The caller holds the study's lock."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with self._scratch() as draft:
            draft.mkdir(mode=0o700)
            for name, content in files.items():
                write_private(draft / name, content)
            flush_folder(draft)
            draft.rename(self.path(number))
        flush_folder(self.folder)

    def stage(self, number: int) -> None:
        with locked(self.folder, wait=True):
            self._link("staged", number)

    def promote(self, number: int, instead_of: int | None) -> bool:
        """False, with nothing done, if a person has made another release live meanwhile."""
        with locked(self.folder, wait=True):
            if self.live() != instead_of:
                return False
            self._link("live", number)
            return True

    def use(self, number: int) -> None:
        """A person's choice. It does not wait for a running job, so a rollback is always at hand."""
        with locked(self.folder, wait=True):
            (self.path(self.find(number)) / CHOSEN).touch(0o600)
            self._link("live", number)
            with suppress(InputError):  # a damaged link must not seem to stop a rollback
                if self._linked("staged") == number:
                    (self.folder / "staged").unlink()

    def prune(self, among: list[int]) -> list[int]:
        """Removes these, but for the live, the staged and the chosen. The caller holds the study's lock."""
        with locked(self.folder, wait=True):
            needed = {self.live(), self.staged()}
            spare = [n for n in among if n not in needed and not (self.path(n) / CHOSEN).exists()]
            for number in spare:
                with self._scratch() as old:  # moved first, so that no half of a release has a number
                    self.path(number).rename(old)
            return spare

    def _linked(self, name: Literal["live", "staged"]) -> int | None:
        link = self.folder / name
        _refuse_copy(link)
        if not link.is_symlink():
            return None
        if not (target := link.readlink().name).isdecimal():
            remedy = "Run  dal releases use N" if name == "live" else "Delete it."
            raise InputError(f"{link} must be a link to a release, and points at {target}.\n{remedy}")
        return int(target)

    def _link(self, name: Literal["live", "staged"], number: int) -> None:
        _refuse_copy(self.folder / name)
        draft = self.folder / ".link"
        draft.unlink(missing_ok=True)
        draft.symlink_to(self.path(number).name)
        draft.replace(self.folder / name)
        flush_folder(self.folder)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        path = self.folder / ".draft"
        shutil.rmtree(path, ignore_errors=True)  # left by a job that was killed
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def _refuse_copy(link: Path) -> None:
    if link.exists() and not link.is_symlink():
        raise InputError(
            f"{link} must be a link to a release, and was copied as a folder.\n"
            "Delete it, and run  dal releases use N"
        )
