"""What is kept under trajectory/: numbered releases, and numbered versions of the two adapters."""

import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, ValidationError

from doctoragents_local.data.config import Config
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.files import write_private
from doctoragents_local.llm.fingerprint import mark_of, same_name
from doctoragents_local.llm.protocol import LLM, Adapter
from doctoragents_local.release.releases import Releases
from doctoragents_local.trajectory.calibration import Calibrator
from doctoragents_local.trajectory.calls import digest
from doctoragents_local.trajectory.method import Method
from doctoragents_local.trajectory.pool import Pool

FORMAT = 1
FOLDER, POOL = "trajectory", "pool.parquet"
RETIRED = "retired"  # an empty file beside adapters that learned from someone who was forgotten
Agent = Literal["worker", "manager"]
AGENTS: tuple[Agent, ...] = ("worker", "manager")
_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


class ReaderModel(BaseModel):
    model_config = ConfigDict(frozen=True)

    backend: str
    name: str
    preset: str
    url: str | None

    def is_(self, llm: LLM) -> bool:
        """The two back ends name the same weights differently."""
        if mark_of(self.name) and mark_of(llm.name):
            return mark_of(self.name) == mark_of(llm.name)
        named = self.backend != llm.backend or same_name(self.name, llm.name)
        return named and self.preset == llm.preset.name


class Tuning(BaseModel):
    """One version of the two adapters."""

    number: int
    model: ReaderModel
    method: str  # digests: of the method, of the examples, and of each adapter's files
    examples: str
    digests: dict[Agent, str]
    samples: int  # in the tuning set
    losses: dict[Agent, list[float]]
    auroc: float | None = None  # on the validation patients, with the pool
    untuned_auroc: float | None = None


class TrajectoryManifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    config: Config
    method: Method
    model: ReaderModel
    embedder: str
    k: int
    calibrator: Calibrator
    tuning: Tuning | None
    format: int = FORMAT
    created: str = ""
    version: str = ""
    pool: str = ""  # its SHA-256
    forgotten: int = 0  # entries that have left the pool since


@dataclass(frozen=True)
class TrajectoryRelease:
    number: int
    manifest: TrajectoryManifest
    pool: Pool


class TrajectoryStore:
    """Whoever writes holds the study's lock."""

    def __init__(self, study: Path) -> None:
        self.study, self.folder = study, study / FOLDER
        self.releases = Releases(self.folder)
        self._adapters = {agent: Releases(self.folder) for agent in AGENTS}
        for agent, versions in self._adapters.items():
            versions.folder = self.folder / f"{agent}-adapters"

    def make(self) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder

    def publish(self, manifest: TrajectoryManifest, pool: Pool, subjects: Iterable[str]) -> int:
        """Make this the live release, unless it already is. `subjects` are those whom it has learned from."""
        content, live = _parquet(pool.table), self.releases.live()
        manifest = manifest.model_copy(
            update={"pool": _sha256(content), "version": version("doctoragents-local")}
        )
        if live and self.users(self.releases.path(live)):
            with suppress(DalError):  # a damaged release is replaced
                if (now := self.load(live)) and now.manifest.model_copy(update={"created": ""}) == manifest:
                    return live
        self.make()
        number = self.releases.next_number()
        self.note_users(self.releases.path(number), subjects)
        manifest = manifest.model_copy(update={"created": datetime.now(UTC).isoformat(timespec="seconds")})
        self.releases.add(number, {POOL: content, "manifest.json": _sealed(manifest)})
        self.releases.use(number)
        return number

    def load(self, number: int | None) -> TrajectoryRelease | None:
        """The given release, or the live one if there is one, after checking it against its hashes."""
        if number is None and (number := self.releases.live()) is None:
            return None
        manifest, path = self.manifest(number), self.releases.path(number) / POOL
        if not path.exists() or _sha256(content := path.read_bytes()) != manifest.pool:
            raise _damaged(path)
        return TrajectoryRelease(number, manifest, Pool(pl.read_parquet(content)))

    def required(self, number: int | None) -> TrajectoryRelease:
        if release := self.load(number):
            return release
        raise InputError(f"{self.study} has no trajectory release.\nRun  dal trajectory learn  there first.")

    def manifest(self, number: int) -> TrajectoryManifest:
        path = self.releases.path(self.releases.find(number)) / "manifest.json"
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] > FORMAT:
                raise InputError(f"{path.parent} was written by a newer dal. Upgrade dal to use it.")
            if fields.pop("seal") != digest(fields):
                raise _damaged(path)
            return TrajectoryManifest.model_validate(fields)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise _damaged(path) from None

    def erase(self, number: int, subject: str | None) -> None:
        """Take the subject out of a release's pool. A damaged release loses its pool: it cannot be used."""
        folder = self.releases.path(number)
        # The new pool waits here until the manifest vouches for it, so that a kill in between loses nothing.
        waiting = folder / f"next-{POOL}"
        try:
            if waiting.exists() and _sha256(waiting.read_bytes()) == self.manifest(number).pool:
                waiting.replace(folder / POOL)
            release = self.load(number)
        except DalError:
            release = None
        waiting.unlink(missing_ok=True)
        if not release:
            (folder / POOL).unlink(missing_ok=True)
            return
        kept = release.pool.table.remove(pl.col("subject").eq_missing(subject))
        if gone := len(release.pool) - kept.height:
            content = _parquet(kept)
            changes = {"pool": _sha256(content), "forgotten": release.manifest.forgotten + gone}
            write_private(waiting, content)
            write_private(folder / "manifest.json", _sealed(release.manifest.model_copy(update=changes)))
            waiting.replace(folder / POOL)

    def add_adapters(
        self, files: Mapping[Agent, Mapping[str, bytes]], subjects: Iterable[str], **facts: object
    ) -> Tuning:
        self.make()
        number = max(versions.next_number() for versions in self._adapters.values())
        digests = {agent: _sha256(*(files[agent][name] for name in _ADAPTER_FILES)) for agent in AGENTS}
        tuning, users = Tuning.model_validate({"number": number, "digests": digests, **facts}), list(subjects)
        for agent in AGENTS:
            self.note_users(self.adapter_path(agent, number), users)
            self._adapters[agent].add(number, files[agent])
        self.save_tuning(tuning)
        return tuning

    def save_tuning(self, tuning: Tuning) -> None:
        path = self.adapter_path("manager", tuning.number) / "tuning.json"
        write_private(path, tuning.model_dump_json(indent=1).encode())

    def tunings(self) -> list[Tuning]:
        """A damaged version is passed over, so that `tune` can replace it."""
        found = []
        for path in sorted(self._adapters["manager"].folder.glob("[0-9]*/tuning.json")):
            with suppress(ValidationError):
                found.append(Tuning.model_validate_json(path.read_bytes()))
        return found

    def suits(self, tuning: Tuning, llm: LLM, method: Method) -> bool:
        """Whether the adapters are still there, and were trained for this model and these prompts."""
        there = all(self.adapter_path(agent, tuning.number).exists() for agent in AGENTS)
        return there and tuning.model.is_(llm) and tuning.method == digest(method.model_dump())

    def tuned_on(self, tuning: Tuning) -> set[str]:
        """Nobody, if one of them was forgotten or the database was lost: they join no new release."""
        return set() if self.retired(tuning) else self.users(self.adapter_path("manager", tuning.number))

    def retired(self, tuning: Tuning) -> bool:
        return (self.adapter_path("manager", tuning.number) / RETIRED).exists()

    def adapter_path(self, agent: Agent, number: int) -> Path:
        return self._adapters[agent].path(number)

    def adapter(self, tuning: Tuning, agent: Agent) -> Adapter:
        folder = self.adapter_path(agent, tuning.number)
        files = [folder / name for name in _ADAPTER_FILES]
        if not all(map(Path.exists, files)) or _sha256(*map(Path.read_bytes, files)) != tuning.digests[agent]:
            raise _damaged(folder)
        return Adapter(tuning.digests[agent], folder)

    def note_users(self, path: Path, subjects: Iterable[str]) -> None:
        """Before the file is written, so that `dal forget` can find whatever exists."""
        name = self.name(path)
        rows = pl.DataFrame({"subject": sorted(set(subjects))}, schema={"subject": pl.String})
        with Store(self.study).connect() as db:
            db.execute(query("trajectory_uses_remove"), [name])
            db.register("incoming", rows.with_columns(path=pl.lit(name)))
            db.execute(query("trajectory_uses_add"))

    def users(self, path: Path) -> set[str]:
        with Store(self.study).connect() as db:
            return {who for (who,) in db.execute(query("trajectory_uses_read"), [self.name(path)]).fetchall()}

    def name(self, path: Path) -> str:
        return path.relative_to(self.study).as_posix()


def _sealed(manifest: TrajectoryManifest) -> bytes:
    fields = manifest.model_dump(mode="json")
    return json.dumps(fields | {"seal": digest(fields)}, indent=1).encode()


def _parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def _sha256(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()


def _damaged(path: Path) -> DalError:
    return DalError(
        f"{path} is missing, or has changed since it was validated.\n"
        "Restore it from a backup, or make a new release with  dal trajectory learn"
    )
