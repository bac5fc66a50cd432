"""Train a worker and a manager adapter on runs that agreed with the outcome, and adopt them if they help."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import polars as pl

from doctoragents_local.errors import HeldBack, InputError
from doctoragents_local.evaluation.estimate import resamples
from doctoragents_local.evaluation.outcomes.base import LOSSES
from doctoragents_local.jobs.trajectory.learn import sampling
from doctoragents_local.llm.connect import find_weights
from doctoragents_local.llm.extras import extra
from doctoragents_local.llm.fingerprint import fingerprint, mark_of
from doctoragents_local.llm.presets import presets
from doctoragents_local.trajectory.calls import digest
from doctoragents_local.trajectory.choosing import Choice, choose, of_training, publish
from doctoragents_local.trajectory.examples import Examples, accepted
from doctoragents_local.trajectory.reader import Arm
from doctoragents_local.trajectory.releases import AGENTS, Agent, TrajectoryStore, Tuning
from doctoragents_local.trajectory.roles import Roles, read_roles
from doctoragents_local.trajectory.session import Options, ReaderResult, Session, open_session

SURE = 0.8  # the share of paired resamples of the validation patients in which new adapters must do better


class Tuned(ReaderResult):
    adapters: int
    adopted: bool
    release: int  # the live one
    accepted_runs: dict[str, int]
    examples: dict[Agent, int]
    losses: dict[Agent, list[float]]
    metric: str
    before: float
    after: float
    wins: float
    data: str


def tune(folder: Path, options: Options) -> Tuned:
    shelf = TrajectoryStore(folder)
    release = shelf.required(None)
    roles = read_roles(folder, release)
    manifest, pool = release.manifest, of_training(release.pool, roles)
    with extra("tune", "Tuning"):
        import doctoragents_local.llm.lora  # noqa: F401  # before hours of sampling
    subjects = roles.inputs.cohort["subject"]
    with (
        open_session(folder, roles.config, options, subjects, release=manifest) as session,
        TemporaryFile(dir=shelf.make()) as spool,
    ):
        weights = _weights(session, options.get("weights"))
        roles.save(session.calls.store)
        # The untuned model samples, as it did for the pool, so the workers' replies are in the cache.
        arm = replace(sampling(roles), pool=pool, embedder=session.embedder(manifest.embedder), k=manifest.k)
        examples = {agent: Examples(spool) for agent in AGENTS}
        cohort = roles.some(roles.training, options.get("limit"))
        counts, users = _sample(session, roles, cohort, replace(arm, examples=True), examples)
        tuning = _trained(session, weights, examples, users, cohort.height)

        untuned = choose(session, roles, None, pool, manifest.embedder)
        before = (
            choose(session, roles, manifest.tuning, pool, manifest.embedder) if manifest.tuning else untuned
        )
        after, metric = choose(session, roles, tuning, pool, manifest.embedder), roles.inputs.outcome.metric
        tuning = tuning.model_copy(
            update={"auroc": after.value("auroc"), "untuned_auroc": untuned.value("auroc")}
        )
        shelf.save_tuning(tuning)
        wins, number = _wins(after, before, metric, roles.validation), release.number
        if adopted := wins >= SURE and not after.performance.useless:
            number = publish(session, roles, tuning, pool, manifest.embedder, after)
        return Tuned(
            **session.facts,
            adapters=tuning.number,
            adopted=adopted or bool(manifest.tuning and manifest.tuning.number == tuning.number),
            release=number,
            accepted_runs=counts,
            examples={agent: len(each) for agent, each in examples.items()},
            losses=tuning.losses,
            metric=metric,
            before=before.value(metric),
            after=after.value(metric),
            wins=wins,
            data=roles.inputs.extract.digest,
        )


def _weights(session: Session, given: str | Path | None) -> Path:
    """Training happens in this process, also where a server does the reading."""
    llm = session.llm
    served = llm.preset.name if llm.preset.name in presets() else llm.preset.repo
    try:
        folder = find_weights(str(given or (llm.name if llm.backend == "transformers" else served)))[0]
        if mark_of(llm.name) not in ("", fingerprint(folder)):
            raise InputError(f"{folder} holds other weights.")
    except InputError as error:
        raise InputError(
            f"{error}\nTuning needs the weights of {llm.name} here: name them with --weights."
        ) from None
    return folder


def _sample(
    session: Session, roles: Roles, cohort: pl.DataFrame, arm: Arm, examples: dict[Agent, Examples]
) -> tuple[dict[str, int], set[str]]:
    """Gives the number of accepted runs of each class, and the subjects whose text the examples hold."""
    labels, counts, users = roles.labels(cohort), Counter(cases=0, controls=0), set()
    chain = partial(session.reader.run, arm=arm)
    for at, runs in session.each("Sampling", roles.records.of(cohort), cohort.height, chain):
        for run in runs:
            if accepted(run, bool(labels[at])):
                assert run.manager
                counts["cases" if labels[at] else "controls"] += 1
                users |= {cohort["subject"][at], *(each.subject for each in run.neighbours)}
                examples["worker"].extend(run.workers)
                examples["manager"].extend([run.manager])
    for kind, needed in (("cases", "6 or more"), ("controls", "4 or less")):
        if not counts[kind]:
            raise HeldBack(
                f"No run of the {kind} scored {needed}, so nothing was trained: the adapters would learn "
                "only one answer.\nAdd patients, raise  runs  in [trajectory], or use a more capable model."
            )
    return dict(counts), users


def _trained(
    session: Session, weights: Path, examples: dict[Agent, Examples], users: set[str], samples: int
) -> Tuning:
    """Adapters that were trained on these very examples are used again."""
    from doctoragents_local.llm import lora

    shelf, seed = TrajectoryStore(session.folder), session.method.seed
    same = digest(seed, str(weights), *(each.digest for each in examples.values()))
    for tuning in session.tunings(usable=True):
        if tuning.examples == same:
            return tuning
    files, losses = {}, {}
    for agent, own in examples.items():
        report = session.counting(f"Training the {agent}", len(own))
        files[agent], losses[agent] = lora.train(weights, own, seed, report, quantized=lora.has_gpu())
    method = digest(session.method.model_dump())
    return shelf.add_adapters(
        files, users, model=session.model, method=method, examples=same, samples=samples, losses=losses
    )


def _wins(new: Choice, old: Choice, metric: str, cohort: pl.DataFrame) -> float:
    sign = -1 if metric in LOSSES else 1
    gains = [sign * (new.metrics[metric](w) - old.metrics[metric](w)) for w in resamples(cohort["group"], 1)]
    known = np.concatenate(gains)
    return float((known[~np.isnan(known)] > 0).mean())
