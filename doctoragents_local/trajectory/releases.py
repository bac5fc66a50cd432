"""What is kept under trajectory/: numbered releases, and numbered versions of the two adapters."""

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
from doctoragents_local.errors import DalError
from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.files import write_private
from doctoragents_local.llm.fingerprint import mark_of, same_name
from doctoragents_local.llm.protocol import LLM, Adapter
from doctoragents_local.release.sealing import MANIFEST, ReleaseKind, sha256
from doctoragents_local.release.store import NumberedFolders, ReleaseStore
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
    """The LLM that read the records for a release or for adapters."""

    model_config = ConfigDict(frozen=True)

    backend: str
    name: str
    preset: str
    url: str | None

    def is_(self, llm: LLM) -> bool:
        """Return whether `llm` is this model, though two back ends may name the same weights differently."""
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
    """All of a trajectory release but its pool and its adapters, which it names by their hashes."""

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
    validation_auroc: Interval | None = None


TRAJECTORY = ReleaseKind(
    noun="trajectory release",
    folder=f"{FOLDER}/releases",
    manifest=TrajectoryManifest,
    format=FORMAT,
    sealed_text=lambda fields: json.dumps([fields]),
    make="dal trajectory learn",
    use="dal trajectory releases use",
)


@dataclass(frozen=True)
class TrajectoryRelease:
    """A trajectory release, as read from its folder."""

    number: int
    manifest: TrajectoryManifest
    pool: Pool


class TrajectoryStore:
    """A study's trajectory releases and adapters. Whoever writes them holds the study's lock."""

    def __init__(self, study: Path) -> None:
        self.study, self.folder = study, study / FOLDER
        self.releases = ReleaseStore(study, TRAJECTORY)
        self._adapters = {agent: NumberedFolders(self.folder / f"{agent}-adapters") for agent in AGENTS}

    def make(self) -> Path:
        """Create the folder trajectory/ if need be, and return it."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder

    def add_release(self, manifest: TrajectoryManifest, pool: Pool, subjects: Iterable[str]) -> int:
        """Write a release that learned from `subjects`, and return its number. It is not yet live or staged.

        If the live or the staged release is the same, nothing is written, and its number is returned.
        """
        content = _parquet(pool.table)
        facts = {
            "pool": sha256(content),
            "version": version("doctoragents-local"),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        manifest = manifest.model_copy(update=facts)
        for linked in (self.releases.live(), self.releases.staged()):
            if linked and self._is_same(linked, manifest):
                return linked
        self.make()
        number = self.releases.next_number()
        self.note_users(self.releases.path(number), subjects)
        self.releases.add(number, {POOL: content, MANIFEST: TRAJECTORY.seal(manifest)})
        return number

    def _is_same(self, number: int, manifest: TrajectoryManifest) -> bool:
        """A release that is damaged, or unknown to the database, is not the same: it must be replaced."""
        try:
            stored = self.load(number).manifest
        except DalError:
            return False
        aside = {"created", "validation_auroc"}
        same = stored.model_dump(exclude=aside) == manifest.model_dump(exclude=aside)
        return same and bool(self.users(self.releases.path(number)))

    def load(self, number: int | None = None) -> TrajectoryRelease:
        """Read a release, by default the live one, and check its manifest and pool against their hashes."""
        number = self.releases.find(number)
        manifest = self.releases.manifest(number)
        content = TRAJECTORY.read_file(self.releases.path(number), POOL, manifest.pool)
        return TrajectoryRelease(number, manifest, Pool(pl.read_parquet(content)))

    def load_with_adapters(self, number: int) -> TrajectoryRelease:
        """Read a release as `load` does, and also check its adapters' files."""
        release = self.load(number)
        if tuning := release.manifest.tuning:
            for agent in AGENTS:
                self.adapter(tuning, agent)
        return release

    def erase(self, number: int, subject: str | None) -> None:
        """Take the subject out of a release's pool. A damaged release loses its pool: it cannot be used."""
        folder = self.releases.path(number)
        # The new pool waits here until the manifest vouches for it, so that a kill in between loses nothing.
        waiting = folder / f"next-{POOL}"
        try:
            if waiting.exists() and sha256(waiting.read_bytes()) == self.releases.manifest(number).pool:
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
            changes = {"pool": sha256(content), "forgotten": release.manifest.forgotten + gone}
            write_private(waiting, content)
            write_private(folder / MANIFEST, TRAJECTORY.seal(release.manifest.model_copy(update=changes)))
            waiting.replace(folder / POOL)

    def add_adapters(
        self, files: Mapping[Agent, Mapping[str, bytes]], subjects: Iterable[str], **facts: object
    ) -> Tuning:
        """Write a new version of both adapters, which learned from `subjects`. `facts` fill its `Tuning`."""
        self.make()
        number = max(versions.next_number() for versions in self._adapters.values())
        digests = {agent: sha256(b"".join(files[agent][name] for name in _ADAPTER_FILES)) for agent in AGENTS}
        tuning, users = Tuning.model_validate({"number": number, "digests": digests, **facts}), list(subjects)
        for agent in AGENTS:
            self.note_users(self.adapter_path(agent, number), users)
            self._adapters[agent].add(number, files[agent])
        self.save_tuning(tuning)
        return tuning

    def save_tuning(self, tuning: Tuning) -> None:
        """Write the facts of one version of the adapters beside its files."""
        path = self.adapter_path("manager", tuning.number) / "tuning.json"
        write_private(path, tuning.model_dump_json(indent=1).encode())

    def tunings(self) -> list[Tuning]:
        """List the versions of the adapters, oldest first. A damaged one is left for `tune` to replace."""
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
        """Return the subjects whom the adapters learned from.

        It is empty if one of them was forgotten or the database was lost. Such adapters join no new release.
        """
        return set() if self.retired(tuning) else self.users(self.adapter_path("manager", tuning.number))

    def retired(self, tuning: Tuning) -> bool:
        """Return whether the adapters learned from a subject who has since been forgotten."""
        return (self.adapter_path("manager", tuning.number) / RETIRED).exists()

    def adapter_path(self, agent: Agent, number: int) -> Path:
        """Return the folder of one version of an agent's adapter."""
        return self._adapters[agent].path(number)

    def adapter(self, tuning: Tuning, agent: Agent) -> Adapter:
        """Return an agent's adapter, after checking its files against their hash."""
        folder = self.adapter_path(agent, tuning.number)
        files = [folder / name for name in _ADAPTER_FILES]
        there = all(map(Path.exists, files))
        if not there or sha256(b"".join(map(Path.read_bytes, files))) != tuning.digests[agent]:
            raise DalError(
                f"{folder} is missing, or has changed since it was validated.\n"
                "Restore it from a backup, or make a new release with  dal trajectory learn"
            )
        return Adapter(tuning.digests[agent], folder)

    def note_users(self, path: Path, subjects: Iterable[str]) -> None:
        """Record whose data the file at `path` holds. Call it before writing, so `dal forget` misses none."""
        name = self.name(path)
        rows = pl.DataFrame({"subject": sorted(set(subjects))}, schema={"subject": pl.String})
        with Store(self.study).connect() as db:
            db.execute(query("trajectory_uses_remove"), [name])
            db.register("incoming", rows.with_columns(path=pl.lit(name)))
            db.execute(query("trajectory_uses_add"))

    def users(self, path: Path) -> set[str]:
        """Return the subjects that `note_users` recorded for `path`."""
        with Store(self.study).connect() as db:
            return {who for (who,) in db.execute(query("trajectory_uses_read"), [self.name(path)]).fetchall()}

    def name(self, path: Path) -> str:
        """Return `path` as the database and `dal forget` name it: relative to the study."""
        return path.relative_to(self.study).as_posix()


def _parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
