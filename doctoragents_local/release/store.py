"""The store of both kinds of release: numbered folders, and links to the live and the staged one."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, Literal

from doctoragents_local.errors import InputError
from doctoragents_local.files import flush_folder, locked, write_private
from doctoragents_local.release.sealing import M, ReleaseKind

CHOSEN = "chosen"  # an empty file in each release that a person has made live
ReleaseState = Literal["live", "staged", "kept"]


class NumberedFolders:
    """The folders 0001, 0002 and so on in `folder`. Each appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, number: int) -> Path:
        """Return the folder with this number, whether or not it exists."""
        return self.folder / f"{number:04d}"

    def numbers(self) -> list[int]:
        """Return the numbers in use, oldest first."""
        return sorted(int(path.name) for path in self.folder.glob("[0-9]*") if path.name.isdecimal())

    def next_number(self) -> int:
        """Return the number for a new folder."""
        return max(self.numbers(), default=0) + 1

    def add(self, number: int, files: Mapping[str, bytes]) -> None:
        """Write a new folder with these files. The caller holds the study's lock."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with self._scratch() as draft:
            draft.mkdir(mode=0o700)
            for name, content in files.items():
                write_private(draft / name, content)
            flush_folder(draft)
            draft.rename(self.path(number))
        flush_folder(self.folder)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        path = self.folder / ".draft"
        shutil.rmtree(path, ignore_errors=True)  # left by a job that was killed
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


class ReleaseStore(NumberedFolders, Generic[M]):
    """A study's releases of one kind. At most one is live, and at most one is staged for approval."""

    def __init__(self, study: Path, kind: ReleaseKind[M]) -> None:
        super().__init__(study / kind.folder)
        self.study, self.kind = study, kind

    def next_number(self) -> int:
        """Return the number for a new release, which is past any deleted one that a link still names."""
        return max(super().next_number(), (self.live() or 0) + 1, (self._linked("staged") or 0) + 1)

    def live(self) -> int | None:
        """Return the number of the release that predicts, if there is one."""
        return self._linked("live")

    def staged(self) -> int | None:
        """Return the number of the release that awaits approval, if there is one."""
        number = self._linked("staged")
        return number if number != self.live() and number in self.numbers() else None

    def states(self) -> dict[int, ReleaseState]:
        """Return each release's state by its number, oldest first."""
        linked: dict[int | None, ReleaseState] = {self.staged(): "staged", self.live(): "live"}
        return {number: linked.get(number, "kept") for number in self.numbers()}

    def find(self, number: int | None) -> int:
        """Return `number`, or for None the live release's. Raises `InputError` if there is none such."""
        noun, use = self.kind.noun, self.kind.use
        number = self.live() if number is None else number
        if number is None and (staged := self.staged()):
            raise InputError(
                f"{self.study} has no live {noun}, and release {staged} awaits approval.\n"
                f"Check its figures. To approve it, run  {use} {staged}"
            )
        if number is None:
            raise InputError(f"{self.study} has no live {noun}.\nRun  {self.kind.make}  there first.")
        if not self.path(number).is_dir():
            raise InputError(
                f"There is no {noun} {number}. The releases are: {self.numbers() or 'none'}.\n"
                f"Name one of those, or make one live with  {use} N"
            )
        return number

    def manifest(self, number: int | None = None) -> M:
        """Read the manifest of a release, by default the live one, and check its seal."""
        return self.kind.read_manifest(self.path(self.find(number)))

    def stage(self, number: int) -> None:
        """Mark a release as awaiting approval, in place of any other."""
        with locked(self.folder, wait=True):
            self._link("staged", number)

    def promote(self, number: int, instead_of: int | None) -> bool:
        """Make a job's release live. Returns False, with nothing done, if `instead_of` is no longer live."""
        with locked(self.folder, wait=True):
            if self.live() != instead_of:
                return False
            self._go_live(number)
            return True

    def use(self, number: int) -> None:
        """Make a release live by a person's choice. It does not wait for a running job."""
        with locked(self.folder, wait=True):
            (self.path(self.find(number)) / CHOSEN).touch(0o600)
            self._go_live(number)

    def prune(self, among: list[int]) -> list[int]:
        """Delete these releases, but for the live, the staged and the chosen, and return those deleted.

        The caller holds the study's lock.
        """
        with locked(self.folder, wait=True):
            needed = {self.live(), self.staged()}
            spare = [n for n in among if n not in needed and not (self.path(n) / CHOSEN).exists()]
            for number in spare:
                with self._scratch() as old:  # moved first, so that no half of a release has a number
                    self.path(number).rename(old)
            return spare

    def _go_live(self, number: int) -> None:
        self._link("live", number)
        with suppress(InputError):  # a damaged link must not seem to stop a rollback
            if self._linked("staged") == number:
                (self.folder / "staged").unlink()

    def _linked(self, name: Literal["live", "staged"]) -> int | None:
        link = self.folder / name
        self._refuse_copy(link)
        if not link.is_symlink():
            return None
        if not (target := link.readlink().name).isdecimal():
            remedy = f"Run  {self.kind.use} N" if name == "live" else "Delete it."
            raise InputError(f"{link} must be a link to a release, and points at {target}.\n{remedy}")
        return int(target)

    def _link(self, name: Literal["live", "staged"], number: int) -> None:
        self._refuse_copy(self.folder / name)
        draft = self.folder / ".link"
        draft.unlink(missing_ok=True)
        draft.symlink_to(self.path(number).name)
        draft.replace(self.folder / name)
        flush_folder(self.folder)

    def _refuse_copy(self, link: Path) -> None:
        if link.exists() and not link.is_symlink():
            raise InputError(
                f"{link} must be a link to a release, and was copied as a folder.\n"
                f"Delete it, and run  {self.kind.use} N"
            )
