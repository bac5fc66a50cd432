"""One search on given samples. It needs a sandbox and a journal, but no database and no release."""

import math
import time
from dataclasses import dataclass, field
from functools import partial

from doctoragents_local.agents import explorer, loop
from doctoragents_local.agents.context import AgentContext
from doctoragents_local.agents.journal import Journal
from doctoragents_local.agents.search import Search
from doctoragents_local.agents.state import State
from doctoragents_local.data.config import Config
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.cross_validation import CrossValidator
from doctoragents_local.evaluation.model import FeatureTable, Recipe
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.trial import EditSelector
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.pipeline import Edit, Pipeline, parsed
from doctoragents_local.pipeline.runner import FunctionError, Runner
from doctoragents_local.pipeline.source import SourceError
from doctoragents_local.pipeline.start import starting_pipeline
from doctoragents_local.progress import Reporter
from doctoragents_local.search.settings import Settings, learners


@dataclass(frozen=True)
class SearchData:
    """The samples of one search."""

    samples: Samples  # those that it learns from
    unseen: Samples  # those that its pipeline must also run on. No label or value of theirs is looked at


@dataclass(frozen=True)
class Budget:
    """How far a search may go. Times are on the clock of time.monotonic."""

    last_step: int
    deadline: float = math.inf
    later_rounds: int = 0  # of searches that must end by the same deadline
    begun: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Found:
    """What a search ends with."""

    recipe: Recipe
    state: State
    table: FeatureTable | None = None  # the recipe's features, for the samples that have them so far


@dataclass(frozen=True)
class Searcher:
    """Improves a pipeline: by the agents where there is an `llm`, or else by the explorer."""

    config: Config
    outcome: Outcome
    settings: Settings
    runner: Runner
    llm: LLM | None = None
    reporter: Reporter = field(default_factory=Reporter)
    warnings: list[str] = field(default_factory=list)  # for the run's result. Searches add to them

    def starting_pipeline(self, profile: Profile) -> Pipeline:
        """Return the built-in pipeline for these variables, joined by the user's own `--start` code."""
        pipeline = starting_pipeline(
            profile, self.outcome.estimator, learners(self.config), self.config.variables.require
        )
        for stage, source in self.settings.start.items():
            try:
                pipeline = pipeline.joined(stage, source)
            except SourceError as error:
                raise InputError(f"{stage}.py in the --start folder: {error}") from None
        return pipeline

    def search(
        self, data: SearchData, profile: Profile, state: State, journal: Journal, budget: Budget
    ) -> Found:
        """Take steps from `state` until the budget is spent, and return the best pipeline."""
        settings = self.settings
        selector = self._score(data.samples, profile, state, searching=settings.steps > 0)
        search = Search(
            selector, state, journal, self.reporter, settings.seed, learners(self.config), budget.begun
        )
        take_step = partial(explorer.take_step, search)
        if self.llm:
            confined = self.runner.sandbox.confinement != "none"
            agents = AgentContext(
                self.llm, search, self.config.task.background, code=confined, without=settings.without
            )
            take_step = partial(loop.take_step, agents, settings.agents)
        now = time.monotonic()
        own_deadline = now + (budget.deadline - now) / (1 + budget.later_rounds)
        search.run(take_step, budget.last_step, own_deadline, budget.later_rounds)
        return self._found(selector, data, state)

    def fit_ensemble(self, data: SearchData, profile: Profile, state: State) -> Found:
        """Fit the ensemble's weights for the state's pipeline again, and take no step."""
        selector = self._score(data.samples, profile, state, searching=False)
        fitted = {"ensemble": selector.score.ensemble, "weighed": data.samples.cohort.height}
        return self._found(selector, data, state.model_copy(update=fitted))

    def runnable(self, pipeline: Pipeline, profile: Profile, unseen: Samples) -> Pipeline:
        """Return the pipeline without any feature code of the agents' that fails on the `unseen` samples."""
        written = {name for stage, name in pipeline.coded if stage == "features"}
        written -= set(parsed(self.settings.start.get("features", "")).functions)
        if not written or unseen.cohort.is_empty():
            return pipeline
        try:
            Features(self.runner, *profile.prepare(unseen)).parts(pipeline)
        except FunctionError as error:
            if error.name not in written:
                raise
            self.warnings.append(
                f"{error.name} was accepted, but failed on other patients and was taken out."
            )
            start = self.starting_pipeline(profile).module("features")
            undo = Edit(stage="features", action="remove", name=error.name)
            if error.name in start.functions:  # it had replaced a built-in function, which comes back
                undo = Edit(
                    stage="features", action="replace", name=error.name, source=start.unit(error.name)
                )
            return self.runnable(pipeline.edited(undo), profile, unseen)
        return pipeline

    def _found(self, selector: EditSelector, data: SearchData, state: State) -> Found:
        validator = selector.validator
        pipeline = self.runnable(selector.best, validator.profile, data.unseen)
        return Found(validator.recipe(pipeline), state, validator.table(pipeline))

    def _score(self, samples: Samples, profile: Profile, state: State, *, searching: bool) -> EditSelector:
        """Cross-validate the state's pipeline, which edits must then beat."""
        limited = Runner(self.runner.sandbox, self.settings.code_seconds)
        validator = CrossValidator(
            limited, self.outcome, profile, samples, self.settings.seed, searching=searching
        )
        has_run = state.step >= 0
        if has_run:
            limited.prove(state.pipeline)
        try:
            return EditSelector(validator, state.pipeline, state.tried, state.tries)
        except FunctionError as error:
            if not has_run and (error.stage, error.name) in state.pipeline.coded:
                raise InputError(f"{error}\nMend that function in the --start folder.") from None
            raise
