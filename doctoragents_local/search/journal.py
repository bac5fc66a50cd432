"""Searches' records in the study's database: those of this run, and those behind the live release."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from doctoragents_local.agents.journal import LoggedCall, SearchId
from doctoragents_local.agents.state import Note, State
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.search.runs import Run


@dataclass(frozen=True)
class StoredJournal:
    """The `Journal` of one of a run's searches. Its first write records the run."""

    run: Run
    search: SearchId

    def latest(self) -> State | None:
        """Return the state after the last saved step, if this search has saved any."""
        if self.run.recorded is None:
            return None
        return _latest_state(self.run.store, [self.run.recorded], self.search)

    def save(
        self, state: State, metric: str, score: float, trials: Sequence[Trial], notes: Sequence[Note]
    ) -> None:
        """Store a finished step in one transaction."""
        place = [self.run.number(), self.search.name, state.step]
        with self.run.store.connect() as db:
            db.execute(query("steps_add"), [*place, metric, score, state.model_dump_json()])
            for position, trial in enumerate(trials):
                db.execute(query("trials_add"), [*place, position, trial.model_dump_json()])
            for position, note in enumerate(notes):
                db.execute(query("memory_add"), [*place, position, note.kind, note.text])

    def amend(self, state: State) -> None:
        """Replace the state that was stored with the latest step."""
        _amend_state(self.run.store, [self.run.number()], self.search, state)

    def log_calls(self, step: int, role: str, model: str, calls: Sequence[LoggedCall]) -> None:
        """Store a role's prompts and replies."""
        place = [self.run.number(), self.search.name, step, role, model]
        with self.run.store.connect() as db:
            for request, reply, finish in calls:
                usage = [reply.prompt_tokens, reply.reply_tokens, reply.seconds, time.time()]
                db.execute(
                    query("llm_calls_add"), [*place, request.system, request.user, reply.text, finish, *usage]
                )


def live_state(live: LiveRelease, fold: int | None) -> State:
    """Return where the main search behind the live release stands, or that of one of its outer folds."""
    state = _latest_state(live.store, live.lineage, SearchId(fold=fold))
    if state is None:
        raise InputError(
            "Too few subjects are left in the holdout to measure a model on.\n"
            "Run  dal optimize,  which will measure it in outer folds."
        )
    pipeline = live.recipe.pipeline if fold is None else state.pipeline
    return state.model_copy(update={"pipeline": pipeline, "ended": False})


def amend_live_state(live: LiveRelease, fold: int, state: State) -> None:
    """Replace the stored state of one of the live release's outer folds."""
    _amend_state(live.store, live.lineage, SearchId(fold=fold), state)


def _latest_state(store: Store, runs: list[int], search: SearchId) -> State | None:
    with store.connect() as db:
        row = db.execute(query("steps_latest"), [runs, search.name]).fetchone()
    return State.model_validate_json(row[0]) if row else None


def _amend_state(store: Store, runs: list[int], search: SearchId, state: State) -> None:
    with store.connect() as db:
        db.execute(query("steps_amend"), [state.model_dump_json(), runs, search.name, state.step])
