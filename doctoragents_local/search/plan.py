"""Whole searches: profile, starting pipeline, steps, ensemble. One alone, or one in each outer fold."""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Event

import numpy as np

from doctoragents_local.agents import explorer, loop
from doctoragents_local.agents.context import AgentContext
from doctoragents_local.agents.journal import Journal
from doctoragents_local.agents.search import Search
from doctoragents_local.agents.state import State
from doctoragents_local.data.profile import Profile, build_profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.erasure.unlearning import predates_erasure, relearned
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.cross_validation import CrossValidator
from doctoragents_local.evaluation.holdout import MIN_LOCKED
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import FeatureTable, Model, Recipe
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.splits import Rows, assign_folds
from doctoragents_local.evaluation.trial import EditSelector
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.notices import Notice
from doctoragents_local.pipeline.definitions import names
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.pipeline import Edit, Pipeline, parsed
from doctoragents_local.pipeline.runner import FunctionError, Runner
from doctoragents_local.pipeline.source import SourceError
from doctoragents_local.pipeline.start import starting_pipeline
from doctoragents_local.progress import Reporter
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.search.lineage import amend_live_state, live_folds, live_state
from doctoragents_local.search.results import HeldOutPredictions
from doctoragents_local.search.runs import Run
from doctoragents_local.search.settings import learners
from doctoragents_local.search.threads import in_threads

GROWTH = 1.25  # of the cohort, from which a refit also fits the ensemble's weights again


@dataclass(frozen=True)
class SearchPlan:
    run: Run
    runner: Runner
    llm: LLM | None
    reporter: Reporter
    deadline: float
    warnings: list[str]
    steps: int
    live: LiveRelease | None = None  # each search goes on from its namesake behind this release
    prefix: str = ""  # keeps its records apart from those of the run's own searches

    @property
    def outcome(self) -> Outcome:
        return self.run.inputs.outcome

    @property
    def searches(self) -> bool:
        """Or else it only refits."""
        return self.steps > 0 or not self.live

    @property
    def development(self) -> Samples:
        return self.run.inputs.development

    @cached_property
    def holdout(self) -> Samples:
        return self.run.inputs.samples.take(self.run.split.holdout)

    def main(self) -> tuple[Recipe, State, FeatureTable | None]:
        """The search whose pipeline is released."""
        if self.holdout.cohort.height:
            return self.search("main", self.development, self.holdout)
        self.warnings.append(
            Notice(
                "no_holdout",
                f"A holdout would have under {MIN_LOCKED} subjects with the rarer outcome, so the estimate "
                "comes from repeating the whole search in outer folds.",
            )
        )
        return self.search("main", self.development, self.holdout, self.rounds)

    def measure(self, recipe: Recipe, known: FeatureTable | None) -> HeldOutPredictions:
        if self.holdout.cohort.is_empty():
            return HeldOutPredictions(self.development, *self.outer_folds(self.development))
        self.reporter.doing("Scoring the holdout")
        return HeldOutPredictions(
            self.holdout, self.test("main", self.development, self.holdout, recipe, known), None
        )

    def cross_validated(self, recipe: Recipe) -> Array:
        """Margins for the development samples, in folds that are the same for any recipe."""
        samples, seed = self.development, self.run.settings.seed
        harness = CrossValidator(self.runner, self.outcome, recipe.profile, samples, seed, searching=False)
        return harness.score(recipe.pipeline).margin + self.outcome.shift(harness.target)

    def search(
        self, name: str, samples: Samples, rest: Samples, later: int = 0
    ) -> tuple[Recipe, State, FeatureTable | None]:
        """The pipeline must also run on the `rest`. `later` rounds of searches share the time limit."""
        settings, config, begun = self.run.settings, self.run.extract.config, time.monotonic()
        journal = Journal(self.run.store, self.run.number, self.prefix + name)
        state = journal.latest() if self.run.recorded else None
        if live := self.live:
            state = state or live_state(live, name)
            # An outer fold catches up with the main search, which may have gone on without it.
            steps = live_state(live, "main").step + self.steps if self.steps else state.step
            if not self.steps and (recipe := self._kept(live, name, state, samples, rest)):
                return recipe, state, None
        else:
            steps = self.steps
        self.reporter.update(search=name, step=0, steps=steps, metric=self.outcome.metric, score=None)
        self.reporter.doing("Harness", "the live pipeline" if live else "the starting pipeline")
        if name != "main":
            profile = build_profile(samples)
        else:  # a pipeline is written in its profile's names and units, so the two stay together
            profile = self._inherited(live) if live else self.run.inputs.profile
        state = state or State(pipeline=self._start(profile))
        limited = Runner(self.runner.sandbox, settings.code_seconds)
        harness = CrossValidator(
            limited, self.outcome, profile, samples, settings.seed, searching=self.steps > 0
        )
        if state.step >= 0:
            limited.prove(state.pipeline)
        try:
            referee = EditSelector(harness, state.pipeline, state.tried, state.tries)
        except FunctionError as error:
            if state.step < 0 and (error.stage, error.name) in state.pipeline.coded:
                raise InputError(f"{error}\nMend that function in the --start folder.") from None
            raise
        search = Search(referee, state, journal, self.reporter, settings.seed, learners(config), begun)
        step = partial(explorer.take_step, search)
        if self.llm:
            confined = self.runner.sandbox.confinement != "none"
            desk = AgentContext(
                self.llm, search, config.task.background, code=confined, without=settings.without
            )
            step = partial(loop.take_step, desk, settings.agents)
        now = time.monotonic()
        search.run(step, steps, now + (self.deadline - now) / (1 + later), later)
        if live and not self.steps and name != "main":  # no step has saved this fold's new weights
            state.ensemble, state.weighed = referee.score.ensemble, samples.cohort.height
            amend_live_state(live, name, state)
        pipeline = self._runnable(referee.best, profile, rest)
        return harness.recipe(pipeline), state, harness.table(pipeline)

    def test(
        self,
        name: str,
        train: Samples,
        test: Samples,
        recipe: Recipe | None = None,
        known: FeatureTable | None = None,
        later: int = 0,
    ) -> Array:
        """Margins for `test`, from a search and a fit on `train`. They are kept for a resumed run."""
        margins = self.run.margins(self.prefix + name, test.cohort)
        if margins is None:
            if recipe is None:
                recipe, _, known = self.search(name, train, test, later)
            margins = Model.fit(self.runner, recipe, train, known).margin(self.runner, test, known)
            self.reporter.check()
            self.run.save_margins(self.prefix + name, test.cohort, margins)
        return margins

    @property
    def rounds(self) -> int:
        """How many outer folds run one after another."""
        return math.ceil(self.run.settings.folds / self._at_once)

    def outer_folds(self, samples: Samples) -> tuple[Array, Rows]:
        """Each sample's margin from a whole search that never saw its subject, and its fold."""
        cohort, folds, stop = samples.cohort, self.run.settings.folds, Event()
        strata = self.outcome.strata(self.outcome.target(cohort))
        seed, live = self.run.settings.seed, self.live
        parts = (
            live_folds(live, cohort, strata, folds)
            if live
            else assign_folds(cohort["group"], strata, folds, seed)
        )
        margins = np.zeros((cohort.height, self.outcome.width))

        def run_fold(fold: int) -> None:
            train, test = (
                samples.take(cohort["sample"].filter(rows)) for rows in (parts != fold, parts == fold)
            )
            own = replace(self, reporter=Reporter(self.reporter.show, stop))
            later = self.rounds - 1 - fold // self._at_once
            margins[parts == fold] = own.test(f"fold {fold + 1}", train, test, later=later)

        in_threads(run_fold, range(folds), self._at_once, on_failure=[stop.set, self.runner.sandbox.close])
        return margins, parts

    @property
    def _at_once(self) -> int:
        """A server takes every fold's requests together. A model in this process takes one fold's."""
        if self.llm is None:
            return min(self.run.settings.folds, self.runner.sandbox.workers)
        return min(self.run.settings.folds, 5) if self.llm.backend == "vllm" else 1

    def _inherited(self, live: LiveRelease) -> Profile:
        """The live profile, less the variables that nobody has any more and no feature reads."""
        if predates_erasure(live):
            return relearned(live.recipe.profile, self.run.inputs)
        profile, source = live.recipe.profile, live.recipe.pipeline.features
        codes = set(self.run.inputs.samples.events["code"].unique())
        kept = (v for v in profile.variables if v.static or (v.code or v.name) in codes or names(source, v))
        return profile.model_copy(update={"variables": tuple(kept)})

    def _kept(
        self, live: LiveRelease, name: str, state: State, samples: Samples, rest: Samples
    ) -> Recipe | None:
        """A refit keeps the ensemble's weights, until the cohort has grown enough to fit them better."""
        if self.outcome != live.recipe.outcome:  # its calibration did not allow for those who were lost
            return None
        if name == "main":
            if samples.cohort.height >= GROWTH * live.manifest.origin.weighed:
                return None
            return replace(live.recipe, outcome=self.outcome, profile=self._inherited(live))
        if not state.ensemble or samples.cohort.height >= GROWTH * state.weighed:
            return None
        profile = build_profile(samples)
        whole = self._runnable(state.pipeline, profile, rest) == state.pipeline
        return Recipe(self.outcome, profile, state.pipeline, state.ensemble) if whole else None

    def _runnable(self, pipeline: Pipeline, profile: Profile, rest: Samples) -> Pipeline:
        """Without the agents' feature code that fails on other patients. No label or value is looked at."""
        written = {name for stage, name in pipeline.coded if stage == "features"}
        written -= set(parsed(self.run.settings.start.get("features", "")).functions)
        if not written or rest.cohort.is_empty():
            return pipeline
        try:
            Features(self.runner, *profile.prepare(rest)).parts(pipeline)
        except FunctionError as error:
            if error.name not in written:
                raise
            self.warnings.append(
                f"{error.name} was accepted, but failed on other patients and was taken out."
            )
            start = self._start(profile).module("features")
            undo = Edit(stage="features", action="remove", name=error.name)
            if error.name in start.functions:  # it had replaced a built-in function, which comes back
                undo = Edit(
                    stage="features", action="replace", name=error.name, source=start.unit(error.name)
                )
            return self._runnable(pipeline.edited(undo), profile, rest)
        return pipeline

    def _start(self, profile: Profile) -> Pipeline:
        config = self.run.extract.config
        pipeline = starting_pipeline(
            profile, self.outcome.estimator, learners(config), config.variables.require
        )
        for stage, source in self.run.settings.start.items():
            try:
                pipeline = pipeline.joined(stage, source)
            except SourceError as error:
                raise InputError(f"{stage}.py in the --start folder: {error}") from None
        return pipeline
