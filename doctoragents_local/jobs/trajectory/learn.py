"""`dal trajectory learn`: bring the experience pool up to date with the known outcomes, and release it."""

from pathlib import Path

from doctoragents_local.data.config import within
from doctoragents_local.errors import DalError, HeldBack
from doctoragents_local.llm.connect import open_embedder
from doctoragents_local.trajectory.choosing import choose, promote_or_stage, write_release
from doctoragents_local.trajectory.growth import Growth, grow
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.releases import TrajectoryManifest, TrajectoryStore
from doctoragents_local.trajectory.roles import read_roles
from doctoragents_local.trajectory.session import ReaderResult, open_session


class Learned(Growth, ReaderResult):
    """The pool, and the release that holds it."""

    release: int
    live: bool
    staged_because: list[str]
    k: int
    adapters: int | None
    validation_auroc: float  # optimistic, since these patients chose k
    data: str


def learn(
    folder: Path, options: ReaderOptions, *, embedder: str | None, accept: bool, stage: bool
) -> Learned:
    """Grow the pool, choose k and the calibration, and release them with the live release's adapters."""
    roles, store = read_roles(folder), TrajectoryStore(folder)
    was_live = store.releases.live()
    live = _manifest(store, was_live)
    subjects, earlier = roles.inputs.cohort["subject"], live.model if live else None
    with open_session(folder, roles.config, options, subjects, earlier=earlier) as session:
        configured = roles.config.trajectory.embedder
        name = embedder or (configured and within(folder, configured)) or (live and live.embedder)
        encoder = session.own_embedder = session.own_embedder or open_embedder(
            name or session.llm.preset.embedder
        )
        pool, growth = grow(session, roles, encoder)
        if not len(pool):
            raise HeldBack(
                "No training patient could be read, so there is no pool.\nUse a more capable model."
            )
        tuning = live.tuning if live else None
        if tuning and not (store.suits(tuning, session.llm, session.method) and store.tuned_on(tuning)):
            session.warnings.append(f"Adapters {tuning.number} are retired, or do not suit this release.")
            tuning = None
        choice = choose(session, roles, tuning, pool, encoder.name)
        number = write_release(session, roles, tuning, pool, encoder.name, choice, accept=accept)
        reasons = promote_or_stage(store, number, instead_of=was_live, stage=stage)
        return Learned(
            **dict(growth),
            **session.facts,
            release=number,
            live=not reasons,
            staged_because=reasons,
            k=choice.k,
            adapters=tuning.number if tuning else None,
            validation_auroc=choice.value("auroc"),
            data=roles.inputs.extract.digest,
        )


def _manifest(store: TrajectoryStore, number: int | None) -> TrajectoryManifest | None:
    """Return a release's manifest, or None if there is none or it is damaged, which learning again mends."""
    try:
        return store.releases.manifest(number) if number else None
    except DalError:
        return None
