"""A study as `check` and `optimize` both see it: read, labelled and split. Nothing is stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from doctoragents_local.checks.meaning import stop_on_questions
from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import Extract, read_extract
from doctoragents_local.data.profile import Profile, build_profile
from doctoragents_local.data.samples import Samples, build_samples, has_outcome
from doctoragents_local.data.store import Store
from doctoragents_local.evaluation.holdout import Split, split_subjects
from doctoragents_local.evaluation.outcomes import Outcome, define_outcome


@dataclass(frozen=True)
class Inputs:
    """A study's extract, its samples, its outcome, and its split into development and holdout."""

    extract: Extract
    everyone: Samples  # also those without a label
    samples: Samples  # those with one
    outcome: Outcome
    split: Split

    @property
    def cohort(self) -> pl.DataFrame:
        """A row for every sample, labelled or not."""
        return self.everyone.cohort

    @cached_property
    def development(self) -> Samples:
        """The labelled samples outside the holdout."""
        return self.samples.take(self.split.development)

    @cached_property
    def profile(self) -> Profile:
        """The variables' profile, learned from the development samples."""
        return build_profile(self.development)


def read_inputs(
    folder: Path,
    config: Config,
    store: Store,
    *,
    add_events: Callable[[Extract, Samples], Samples] | None = None,
    asking: bool = True,
) -> Inputs:
    """Read the study's tables, define its outcome and split its subjects.

    `add_events` gives the samples any further events, such as those that an LLM extracted.
    `asking` stops at an open question about the outcome. A release's own config has answered them all.
    """
    extract = read_extract(config, folder / config.data, labelled=True, stored=store.load)
    extract = store.forgotten().removed_from(extract)
    if asking:
        stop_on_questions(extract)
    everyone = build_samples(extract)
    if add_events:
        everyone = add_events(extract, everyone)
    labelled = everyone.cohort.filter(has_outcome(config))["sample"]
    samples = everyone.take(labelled) if len(labelled) < everyone.cohort.height else everyone
    outcome = define_outcome(config, samples.cohort)
    split = split_subjects(store, config.holdout, outcome, samples.cohort, matched=bool(config.cohort.match))
    return Inputs(extract, everyone, samples, outcome, split)
