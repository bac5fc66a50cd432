"""The test patients and the arms, for `evaluate` and `compare`."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.holdout import record_look
from doctoragents_local.evaluation.outcomes.binary import Binary
from doctoragents_local.trajectory.baselines import Baselines
from doctoragents_local.trajectory.calls import Steps
from doctoragents_local.trajectory.choosing import choose
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.pool import Pool
from doctoragents_local.trajectory.reader import Arm, Reading
from doctoragents_local.trajectory.record import Record, Records, data_root, read_records
from doctoragents_local.trajectory.releases import TrajectoryRelease, TrajectoryStore, Tuning
from doctoragents_local.trajectory.roles import Roles, read_roles
from doctoragents_local.trajectory.session import Session, open_session

ARMS = ("chain", "pool", "tuned", "both", "latest", "retrieval", "optimize")


@dataclass(frozen=True)
class Testing:
    """A release, with the patients that it is to be tested on."""

    session: Session
    roles: Roles
    release: TrajectoryRelease
    pool: Pool
    tuning: Tuning | None  # the release's, or else the latest that suits it, adopted or not
    records: Records
    cohort: pl.DataFrame
    root: Path  # of their tables

    @property
    def released(self) -> str:
        """The name of the arm that the release predicts with."""
        return "both" if self.release.manifest.tuning else "pool"

    def arm(self, name: str) -> Arm | Callable[[Record], Steps[list[Reading]]]:
        """Return the named way to read a record. One with a pool has its k chosen on validation patients."""
        session, embedder = self.session, self.release.manifest.embedder
        if name in ("latest", "retrieval"):
            tokens = self.roles.config.trajectory.baseline_tokens
            baselines = Baselines(session.reader, session.embedder(embedder), tokens)
            return baselines.latest if name == "latest" else baselines.retrieval
        tuning = self.tuning if name in ("tuned", "both") else None
        if name in ("chain", "tuned"):
            return session.arm(tuning)
        k = (
            self.release.manifest.k
            if name == self.released
            else choose(session, self.roles, tuning, self.pool, embedder).k
        )
        return session.arm(tuning, self.pool, embedder, k)


@contextmanager
def open_testing(
    folder: Path,
    options: ReaderOptions,
    arms: Collection[str],
    *,
    number: int | None,
    data: object = None,
    limit: int | None = None,
) -> Iterator[Testing]:
    """Open release `number` for a test on at most `limit` samples of the test patients, or of `data`."""
    if unknown := set(arms) - set(ARMS):
        raise InputError(f'There is no arm "{min(unknown)}". Choose from: {", ".join(ARMS)}.')
    store = TrajectoryStore(folder)
    release = store.load(number)
    roles = read_roles(folder, release)
    manifest, seen = release.manifest, store.users(store.releases.path(release.number))
    if not seen:
        raise InputError(
            f"dal.duckdb does not say whom release {release.number} learned from, so it cannot be tested.\n"
            "Restore the database, or run  dal trajectory learn"
        )
    records, cohort, warnings = roles.records, roles.test, []
    if data is not None:
        records = read_records(folder, roles.config, data, labelled=True)
        cohort = records.samples.cohort.drop_nulls("label")
        seen |= {*roles.training["subject"], *roles.validation["subject"]}
        if isinstance(outcome := roles.inputs.outcome, Binary) and (prevalence := outcome.prevalence):
            warnings.append(f"The figures assume a prevalence of {prevalence:.3g}.")
    unseen = cohort.remove(pl.col("subject").is_in(list(seen)))
    if unseen.height < cohort.height:
        warnings.append(
            f"{cohort.height - unseen.height:,} samples of subjects whom it learned from were left out."
        )
    if unseen["label"].n_unique() < 2:
        raise InputError("The patients that this release has not learned from do not hold both outcomes.")
    with open_session(folder, roles.config, options, unseen["subject"], release=manifest) as session:
        roles.save(session.job.store)
        if data is None and len(roles.inputs.split.holdout):
            record_look(session.job.store, "trajectory")
        session.warnings += warnings
        tuning = manifest.tuning or next(reversed(session.tunings(usable=True)), None)
        some = roles.some(unseen, limit)
        root = data_root(folder, roles.config, data)
        yield Testing(session, roles, release, release.pool, tuning, records, some, root)
