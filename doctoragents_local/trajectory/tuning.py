"""Trains a worker and a manager adapter on the runs that agreed with the outcome."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from doctoragents_local.errors import HeldBack, InputError
from doctoragents_local.evaluation.estimate import resamples
from doctoragents_local.evaluation.outcomes.base import LOSSES
from doctoragents_local.llm.connect import find_weights
from doctoragents_local.llm.fingerprint import fingerprint, mark_of
from doctoragents_local.llm.presets import presets
from doctoragents_local.trajectory.calls import digest
from doctoragents_local.trajectory.choosing import Choice
from doctoragents_local.trajectory.examples import Examples, accepted
from doctoragents_local.trajectory.reader import Arm
from doctoragents_local.trajectory.releases import Agent, TrajectoryStore, Tuning
from doctoragents_local.trajectory.roles import Roles
from doctoragents_local.trajectory.session import Session


def weights_folder(session: Session, given: str | Path | None) -> Path:
    """Find the reader's weights on this machine: training runs here, even where a server reads."""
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


def sample_examples(
    session: Session, roles: Roles, cohort: pl.DataFrame, arm: Arm, examples: dict[Agent, Examples]
) -> tuple[dict[str, int], set[str]]:
    """Run the chain on the cohort, and add the calls of accepted runs to `examples`.

    Returns the number of accepted runs of each class, and the subjects whose text the examples hold.
    """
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


def train_adapters(
    session: Session, weights: Path, examples: dict[Agent, Examples], users: set[str], samples: int
) -> Tuning:
    """Train and store both adapters, unless some were already trained on these very examples."""
    from doctoragents_local.llm import lora

    store, seed = TrajectoryStore(session.folder), session.method.seed
    same = digest(seed, str(weights), *(each.digest for each in examples.values()))
    for tuning in session.tunings(usable=True):
        if tuning.examples == same:
            return tuning
    files, losses = {}, {}
    for agent, own in examples.items():
        report = session.counting(f"Training the {agent}", len(own))
        files[agent], losses[agent] = lora.train(weights, own, seed, report, quantized=lora.has_gpu())
    method = digest(session.method.model_dump())
    return store.add_adapters(
        files, users, model=session.model, method=method, examples=same, samples=samples, losses=losses
    )


def share_of_wins(new: Choice, old: Choice, metric: str, cohort: pl.DataFrame) -> float:
    """Return the share of paired bootstrap resamples in which `new` beats `old`."""
    sign = -1 if metric in LOSSES else 1
    gains = [sign * (new.metrics[metric](w) - old.metrics[metric](w)) for w in resamples(cohort["group"], 1)]
    known = np.concatenate(gains)
    return float((known[~np.isnan(known)] > 0).mean())
