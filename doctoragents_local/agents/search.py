"""A search in progress: its best pipeline, and the trials and notes of the step in hand."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from doctoragents_local.agents.journal import Journal
from doctoragents_local.agents.state import Note, State, TrialResult
from doctoragents_local.evaluation.trial import EditSelector, Trial
from doctoragents_local.pipeline.pipeline import Edit
from doctoragents_local.progress import Reporter


@dataclass
class Search:
    """Takes steps, has their edits judged, and saves the state after each."""

    selector: EditSelector
    state: State
    journal: Journal
    reporter: Reporter
    seed: int
    learners: frozenset[str]
    begun: float  # with its profile and first score, on the clock of time.monotonic
    _trials: list[Trial] = field(default_factory=list)
    _notes: list[Note] = field(default_factory=list)

    @property
    def step(self) -> int:
        """The number of the step in hand."""
        return self.state.step + 1

    @property
    def single_model(self) -> bool:
        """Whether the study asks for one linear model in place of an ensemble."""
        return self.learners == {"linear"}

    def run(self, take_step: Callable[[], None], steps: int, deadline: float, later: int) -> None:
        """Take and save steps up to `steps`, or until the deadline. `later` searches follow this one."""
        times: list[float] = []
        if self.state.ended:
            self.reporter.tell(
                f"This search had reached its time limit at step {self.state.step}, and stays there."
            )
        while self.step <= steps and not self.state.ended:
            began = time.monotonic()
            pace = sum(times) / len(times) if times else 0
            if self.step and began + pace > deadline:
                self.state.ended = True
                self.journal.amend(self.state)
                self.reporter.tell(f"The time limit ends this search after step {self.state.step}.")
                break
            left = min(pace * (steps + 1 - self.step), deadline - began)
            ends = began + left + later * (began + left - self.begun) if times else self.reporter.now.ends
            self.reporter.step_begun(self.step, self.selector.score.value, ends)
            take_step()
            if self.step or self._trials:  # an empty first step says nothing of the pace
                times.append(time.monotonic() - began)
            self._save()

    def judge(
        self, edits: Sequence[Edit | Trial], mend: Callable[[Trial], Trial] = lambda trial: trial
    ) -> list[Trial]:
        """Screen the edits, cross-validate the finalists one after another, and record every verdict.

        A `Trial` among the edits is already judged. `mend` may repair one that failed.
        """
        self.reporter.doing("Harness", "screening the edits")
        finalists, outranked = self.selector.shortlist([edit for edit in edits if isinstance(edit, Edit)])
        settled = [edit for edit in edits if isinstance(edit, Trial)] + outranked
        return [
            self._record(trial) for trial in chain(settled, (mend(self.attempt(edit)) for edit in finalists))
        ]

    def attempt(self, edit: Edit) -> Trial:
        """Try one edit on the best pipeline, without recording it."""
        self.reporter.doing("Harness", edit.title)
        return self.selector.run(edit)

    def _record(self, trial: Trial) -> Trial:
        edit = trial.edit
        result = TrialResult(
            step=self.step,
            stage=edit.stage,
            title=edit.title,
            verdict=trial.verdict,
            why=edit.why,
            detail=trial.detail,
            gain=trial.gain,
        )
        self._trials.append(trial)
        self.state.results.append(result)
        # An error can quote patients' values, so only its verdict is shown.
        detail = "" if trial.verdict == "failed" else f" {trial.detail}"
        fold = self.journal.search.fold
        place = "Step" if fold is None else f"Outer fold {fold}, step"
        news = f"{place} {self.step}, {edit.title}: {trial.verdict}.{detail}"
        self.reporter.edit_judged(news, self.selector.score.value, accepted=trial.verdict == "accepted")
        return trial

    def note(self, kind: Literal["advice", "note", "summary"], text: str) -> Note:
        """Make a note that is saved with this step."""
        self._notes.append(Note(step=self.step, kind=kind, text=text))
        return self._notes[-1]

    def random(self, *purpose: object) -> random.Random:
        """Return a generator that is the same for the same step and purpose, also after a resume."""
        return random.Random(repr((self.seed, self.journal.search.name, self.step, *purpose)))

    def _save(self) -> None:
        state, selector = self.state, self.selector
        selector.validator.forget(selector.best)
        self.reporter.check()
        state.step, state.tried, state.tries = self.step, selector.tried, selector.tries
        state.pipeline, state.ensemble = selector.best, selector.score.ensemble
        state.weighed = len(selector.validator.target)
        self.journal.save(
            state, selector.validator.outcome.metric, selector.score.value, self._trials, self._notes
        )
        self._trials, self._notes = [], []
