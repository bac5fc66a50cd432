"""A run's searches, and where each starts: afresh, from an interrupted run, or from the live release."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from doctoragents_local.agents.journal import SearchId, SearchKind
from doctoragents_local.agents.state import State
from doctoragents_local.data.profile import Profile, build_profile
from doctoragents_local.erasure.unlearning import predates_erasure, relearned
from doctoragents_local.evaluation.holdout import MIN_LOCKED
from doctoragents_local.evaluation.model import Recipe
from doctoragents_local.notices import Notice
from doctoragents_local.pipeline.definitions import names
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.search.journal import StoredJournal, amend_live_state, live_state
from doctoragents_local.search.runs import Run
from doctoragents_local.search.searcher import Budget, Found, SearchData, Searcher

GROWTH = 1.25  # of the cohort, from which a refit also fits the ensemble's weights again
SERVED_FOLDS = 5  # the most outer folds that ask one server at a time


@dataclass(frozen=True)
class SearchPlan:
    """Runs the main search of a run, or its repeat in an outer fold."""

    run: Run
    searcher: Searcher
    deadline: float = math.inf  # for all of its searches, on the clock of time.monotonic
    live: LiveRelease | None = None  # each search goes on from its counterpart behind this release
    kind: SearchKind = "own"

    @property
    def refits_only(self) -> bool:
        """Whether it keeps the live pipeline as it is, and tries no edit."""
        return self.live is not None and (self.kind == "incumbent" or not self.run.settings.steps)

    @cached_property
    def main_data(self) -> SearchData:
        """The development samples, and the holdout, which is empty in a small cohort."""
        inputs = self.run.inputs
        return SearchData(inputs.development, inputs.samples.take(inputs.split.holdout))

    @property
    def folds_at_once(self) -> int:
        """How many outer folds run side by side. A model in this process serves one at a time."""
        folds, llm = self.run.settings.folds, self.searcher.llm
        if llm is None:
            return min(folds, self.searcher.runner.sandbox.workers)
        return min(folds, SERVED_FOLDS) if llm.backend == "vllm" else 1

    @property
    def fold_rounds(self) -> int:
        """How many batches of outer folds run one after another."""
        return math.ceil(self.run.settings.folds / self.folds_at_once)

    def for_incumbent(self, live: LiveRelease) -> Self:
        """Return a plan that refits the live pipeline on this run's data, for comparison."""
        return replace(
            self, searcher=replace(self.searcher, llm=None, warnings=[]), live=live, kind="incumbent"
        )

    def search_main(self) -> Found:
        """Run the search whose pipeline is released."""
        if self.main_data.unseen.cohort.height:
            return self.search(None, self.main_data)
        self.searcher.warnings.append(
            Notice(
                "no_holdout",
                f"A holdout would have under {MIN_LOCKED} subjects with the rarer outcome, so the estimate "
                "comes from repeating the whole search in outer folds.",
            )
        )
        return self.search(None, self.main_data, later_rounds=self.fold_rounds)

    def search(self, fold: int | None, data: SearchData, later_rounds: int = 0) -> Found:
        """Run the search of this outer fold, or with None the main one.

        `later_rounds` of searches will follow it, and share the time limit.
        """
        if self.live and self.refits_only:
            return self._refit(self.live, fold, data)
        journal = StoredJournal(self.run, SearchId(self.kind, fold))
        budget = Budget(self.run.settings.steps, self.deadline, later_rounds)
        if self.live:
            return self._continue_live(self.live, journal, data, budget)
        if saved := journal.latest():
            return self._resume(saved, journal, data, budget)
        return self._start_afresh(journal, data, budget)

    def _start_afresh(self, journal: StoredJournal, data: SearchData, budget: Budget) -> Found:
        """Search from the starting pipeline."""
        profile = self._begin(journal.search.fold, data, budget.last_step)
        state = State(pipeline=self.searcher.starting_pipeline(profile))
        return self.searcher.search(data, profile, state, journal, budget)

    def _resume(self, saved: State, journal: StoredJournal, data: SearchData, budget: Budget) -> Found:
        """Take the steps that an interrupted run had left."""
        profile = self._begin(journal.search.fold, data, budget.last_step)
        return self.searcher.search(data, profile, saved, journal, budget)

    def _continue_live(
        self, live: LiveRelease, journal: StoredJournal, data: SearchData, budget: Budget
    ) -> Found:
        """Take further steps from the live pipeline, with the memory of the search that found it."""
        state = live_state(live, journal.search.fold)
        # An outer fold catches up with the main search, which may have gone on without it.
        budget = replace(budget, last_step=live_state(live, None).step + self.run.settings.steps)
        profile = self._begin(journal.search.fold, data, budget.last_step)
        return self.searcher.search(data, profile, state, journal, budget)

    def _refit(self, live: LiveRelease, fold: int | None, data: SearchData) -> Found:
        """Keep the live pipeline. Fit its ensemble's weights again only where the old ones will not do."""
        state = live_state(live, fold)
        if recipe := self._with_kept_weights(live, fold, state, data):
            return Found(recipe, state)
        found = self.searcher.fit_ensemble(data, self._begin(fold, data, state.step), state)
        if fold is not None and self.kind == "own":  # a release holds only the main search's weights
            amend_live_state(live, fold, found.state)
        return found

    def _with_kept_weights(
        self, live: LiveRelease, fold: int | None, state: State, data: SearchData
    ) -> Recipe | None:
        """Return the live recipe with its old weights, unless the cohort has grown enough for better ones."""
        outcome, size = self.searcher.outcome, data.samples.cohort.height
        if outcome != live.recipe.outcome:  # its calibration did not allow for loss to follow-up
            return None
        if fold is None:
            if size >= GROWTH * live.manifest.origin.weighed:
                return None
            return replace(live.recipe, outcome=outcome, profile=self._live_profile(live))
        if not state.ensemble or size >= GROWTH * state.weighed:
            return None
        profile = build_profile(data.samples)
        if self.searcher.runnable(state.pipeline, profile, data.unseen) != state.pipeline:
            return None
        return Recipe(outcome, profile, state.pipeline, state.ensemble)

    def _begin(self, fold: int | None, data: SearchData, last_step: int) -> Profile:
        """Report that a search begins, and return the profile of the variables that it works with."""
        reporter = self.searcher.reporter
        reporter.search_begun(fold, last_step, self.searcher.outcome.metric)
        reporter.doing("Harness", "the live pipeline" if self.live else "the starting pipeline")
        if fold is not None:
            return build_profile(data.samples)
        # A pipeline is written in its profile's names and units, so the two stay together.
        return self._live_profile(self.live) if self.live else self.run.inputs.profile

    def _live_profile(self, live: LiveRelease) -> Profile:
        """Return the live profile, less the variables that nobody has any more and no feature reads."""
        if predates_erasure(live):
            return relearned(live.recipe.profile, self.run.inputs)
        profile, source = live.recipe.profile, live.recipe.pipeline.features
        codes = set(self.run.inputs.samples.events["code"].unique())
        kept = (v for v in profile.variables if v.static or (v.code or v.name) in codes or names(source, v))
        return profile.model_copy(update={"variables": tuple(kept)})
