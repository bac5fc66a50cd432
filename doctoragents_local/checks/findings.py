"""Runs the checks that come before training. Values and leaks are looked at in development subjects only."""

import json
from collections.abc import Iterable

from pydantic import BaseModel

from doctoragents_local.checks.config_warnings import find_config_warnings
from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.checks.leaks import Leak, find_leaks
from doctoragents_local.data.config import Config
from doctoragents_local.data.names import listed
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import UNREAD
from doctoragents_local.data.tables import Tally
from doctoragents_local.data.variables import Variable
from doctoragents_local.errors import HeldBack
from doctoragents_local.notices import Notice

CANDIDATE = 0.05  # the coverage from which a variable counts towards the parameters


class SampleCounts(BaseModel):
    subjects: int
    samples: int
    labelled: int  # samples, as are the next two
    development: int
    holdout: int
    events: int  # that labelled samples see


class SampleSize(BaseModel):
    """The number of subjects, beside that which Riley's criteria ask for."""

    subjects: int
    needed: int
    parameters: int
    r2: float  # assumed


class Findings(BaseModel):
    """What `dal check` reports."""

    outcome: str
    tables: dict[str, Tally]
    counts: SampleCounts
    left_out: dict[str, int]
    labels: dict[str, float]
    sample_size: SampleSize
    variables: tuple[Variable, ...]
    leaks: list[Leak]
    warnings: tuple[Notice, ...]

    def stop_on_leaks(self) -> None:
        """Raise `HeldBack` if a likely leak is neither excluded nor allowed."""
        if leaks := [leak for leak in self.leaks if leak.likely and not leak.allowed]:
            names = json.dumps([leak.variable for leak in leaks], ensure_ascii=False)
            raise HeldBack(
                "".join(f"Likely leak in {leak.variable!r}: {leak.evidence}.\n" for leak in leaks[:10])
                + f"Under [variables] in dal.toml, add  exclude = {names}  or, for what is truly known "
                "at the prediction time,  allow = [...]"
            )


def examine(inputs: Inputs) -> Findings:
    """Describe a study, and run every check that needs no release."""
    config, samples, outcome = inputs.extract.config, inputs.samples, inputs.outcome
    profile = inputs.profile
    leaks = find_leaks(profile, inputs.development, outcome, config.variables.allow)
    target, parameters = outcome.target(samples.cohort), count_parameters(profile)
    needed, r2 = outcome.needed(target, parameters)
    size = SampleSize(
        subjects=samples.cohort["subject"].n_unique(), needed=needed, parameters=parameters, r2=r2
    )
    return Findings(
        outcome=config.task.outcome,
        tables=inputs.extract.tallies,
        counts=SampleCounts(
            subjects=inputs.cohort["subject"].n_unique(),
            samples=inputs.cohort.height,
            labelled=samples.cohort.height,
            development=len(inputs.split.development),
            holdout=len(inputs.split.holdout),
            events=samples.events.height,
        ),
        left_out=samples.tallies,
        labels=outcome.label_facts(target),
        sample_size=size,
        variables=profile.variables,
        leaks=leaks,
        warnings=(
            *_about_leaks(leaks),
            *find_config_warnings(inputs.extract, profile),
            *outcome.caveats(config, inputs.cohort),
            *_about_data(size, profile),
            *about_timing(config, profile),
            *_about_design(config, samples.tallies.get(UNREAD, 0)),
        ),
    )


def count_parameters(profile: Profile) -> int:
    """Count the plainest model's parameters: one a variable, or one for each category but its first."""
    candidates = [each for each in profile.variables if each.coverage >= CANDIDATE]
    return sum(max(len(each.categories) - 1, 1) if each.kind == "category" else 1 for each in candidates) or 1


def _about_leaks(leaks: list[Leak]) -> Iterable[Notice]:
    if allowed := [leak.variable for leak in leaks if leak.allowed and leak.likely]:
        yield Notice("allowed_leak", f"Allowed in dal.toml, though it looks like a leak: {listed(allowed)}.")
    if doubtful := [leak.variable for leak in leaks if not leak.allowed and not leak.likely]:
        yield Notice(
            "possible_leak",
            f"Either a very strong predictor or a leak; too few subjects to tell: {listed(doubtful)}.",
        )


def _about_data(size: SampleSize, profile: Profile) -> Iterable[Notice]:
    if size.subjects < size.needed:
        parameters = f"{size.parameters:,} parameter{'' if size.parameters == 1 else 's'}"
        yield Notice(
            "sample_size",
            f"Riley's criteria ask for {size.needed:,} subjects for {parameters} at an "
            f"assumed R² of {size.r2:.3f}, and there are ",
            size.subjects,
            ". Expect an unstable model.",
        )
    if blank := [each.name for each in profile.variables if not each.coverage]:
        yield Notice(
            "blank_columns", f"These static columns are blank in every development sample: {listed(blank)}."
        )
    if odd := sorted((v for v in profile.variables if v.implausible), key=lambda v: -v.implausible):
        yield Notice(
            "implausible",
            sum(each.implausible for each in odd),
            " values of development subjects are implausible or stand for unknown, and are ignored: "
            f"{listed([each.name for each in odd])}.",
        )


def about_timing(config: Config, profile: Profile) -> Iterable[Notice]:
    """Warn of the columns and tables that dal cannot verify were known at the prediction time."""
    if static := [each.name for each in profile.variables if each.static]:
        yield Notice(
            "timing",
            "Static columns have no date, so dal cannot verify that they were known at the prediction "
            f"time: {listed(static, most=20)}.",
        )
    if tables := [table.path for table in config.events if not table.available]:
        yield Notice(
            "timing",
            "Without  available, events are taken to be known the moment they happened, which dal cannot "
            f"verify: {listed(list(dict.fromkeys(tables)), most=20)}.",
        )


def _about_design(config: Config, unread: int) -> Iterable[Notice]:
    if model := config.trajectory.extracted:
        yield Notice("needs_llm", f"This model needs an LLM: {model} reads each record, also at prediction.")
    if unread:
        yield Notice(
            "unread",
            unread,
            " samples lack extracted events: the LLM failed on them, or has yet to read them.",
        )
