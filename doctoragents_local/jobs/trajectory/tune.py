"""`dal trajectory tune`: train a worker and a manager adapter, and release them if they help."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from doctoragents_local.llm.extras import extra
from doctoragents_local.trajectory.choosing import choose, of_training, promote_or_stage, write_release
from doctoragents_local.trajectory.examples import Examples
from doctoragents_local.trajectory.growth import sampling
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.releases import AGENTS, Agent, TrajectoryStore
from doctoragents_local.trajectory.roles import read_roles
from doctoragents_local.trajectory.session import ReaderResult, open_session
from doctoragents_local.trajectory.tuning import (
    sample_examples,
    share_of_wins,
    train_adapters,
    weights_folder,
)

SURE = 0.8  # the share of paired resamples of the validation patients in which new adapters must do better


class Tuned(ReaderResult):
    """New adapters, and how they did against the live release on the validation patients."""

    adapters: int
    adopted: bool
    release: int  # the one with these adapters if they were adopted, or else the one that they did not beat
    live: bool
    staged_because: list[str]
    accepted_runs: dict[str, int]
    examples: dict[Agent, int]
    losses: dict[Agent, list[float]]
    metric: str
    before: float
    after: float
    wins: float
    data: str


def tune(
    folder: Path, options: ReaderOptions, *, limit: int | None, weights: str | Path | None, stage: bool
) -> Tuned:
    """Sample runs, train on those that were right, and adopt the adapters if they beat the live release."""
    store = TrajectoryStore(folder)
    release = store.load()
    roles = read_roles(folder, release)
    manifest, pool = release.manifest, of_training(release.pool, roles)
    with extra("tune", "Tuning"):
        import doctoragents_local.llm.lora  # noqa: F401  # before hours of sampling
    subjects = roles.inputs.cohort["subject"]
    with (
        open_session(folder, roles.config, options, subjects, release=manifest) as session,
        TemporaryFile(dir=store.make()) as spool,
    ):
        base = weights_folder(session, weights)
        roles.save(session.job.store)
        # The untuned model samples, as it did for the pool, so the workers' replies are in the cache.
        arm = replace(sampling(roles), pool=pool, embedder=session.embedder(manifest.embedder), k=manifest.k)
        examples = {agent: Examples(spool) for agent in AGENTS}
        cohort = roles.some(roles.training, limit)
        counts, users = sample_examples(session, roles, cohort, replace(arm, examples=True), examples)
        tuning = train_adapters(session, base, examples, users, cohort.height)

        untuned = choose(session, roles, None, pool, manifest.embedder)
        before = (
            choose(session, roles, manifest.tuning, pool, manifest.embedder) if manifest.tuning else untuned
        )
        after, metric = choose(session, roles, tuning, pool, manifest.embedder), roles.inputs.outcome.metric
        tuning = tuning.model_copy(
            update={"auroc": after.value("auroc"), "untuned_auroc": untuned.value("auroc")}
        )
        store.save_tuning(tuning)
        wins, number = share_of_wins(after, before, metric, roles.validation), release.number
        reasons = []
        if adopted := wins >= SURE and not after.performance.useless:
            number = write_release(session, roles, tuning, pool, manifest.embedder, after)
            reasons = promote_or_stage(store, number, instead_of=release.number, stage=stage)
        return Tuned(
            **session.facts,
            adapters=tuning.number,
            adopted=adopted or bool(manifest.tuning and manifest.tuning.number == tuning.number),
            release=number,
            live=number == store.releases.live(),
            staged_because=reasons,
            accepted_runs=counts,
            examples={agent: len(each) for agent, each in examples.items()},
            losses=tuning.losses,
            metric=metric,
            before=before.value(metric),
            after=after.value(metric),
            wins=wins,
            data=roles.inputs.extract.digest,
        )
