"""A search's record in the study's database."""

import time
from collections.abc import Callable, Sequence

from doctoragents_local.agents.state import Note, State
from doctoragents_local.data.store import Store, query
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.llm.protocol import Reply, Request


def latest_state(store: Store, runs: list[int], search: str) -> State | None:
    with store.connect() as db:
        row = db.execute(query("steps_latest"), [runs, search]).fetchone()
    return State.model_validate_json(row[0]) if row else None


def amend_state(store: Store, runs: list[int], search: str, state: State) -> None:
    with store.connect() as db:
        db.execute(query("steps_amend"), [state.model_dump_json(), runs, search, state.step])


class Journal:
    def __init__(self, store: Store, run: Callable[[], int], search: str) -> None:
        """`run` gives the run's number, and records the run when it is first needed."""
        self.store, self.run, self.search = store, run, search

    def latest(self) -> State | None:
        return latest_state(self.store, [self.run()], self.search)

    def save(
        self, state: State, metric: str, score: float, trials: Sequence[Trial], notes: Sequence[Note]
    ) -> None:
        place = [self.run(), self.search, state.step]
        with self.store.connect() as db:
            db.execute(query("steps_add"), [*place, metric, score, state.model_dump_json()])
            for position, trial in enumerate(trials):
                db.execute(query("trials_add"), [*place, position, trial.model_dump_json()])
            for position, note in enumerate(notes):
                db.execute(query("memory_add"), [*place, position, note.kind, note.text])

    def amend(self, state: State) -> None:
        amend_state(self.store, [self.run()], self.search, state)

    def log_calls(
        self, step: int, role: str, model: str, calls: Sequence[tuple[Request, Reply, str]]
    ) -> None:
        place = [self.run(), self.search, step, role, model]
        with self.store.connect() as db:
            for request, reply, finish in calls:
                usage = [reply.prompt_tokens, reply.reply_tokens, reply.seconds, time.time()]
                db.execute(
                    query("llm_calls_add"), [*place, request.system, request.user, reply.text, finish, *usage]
                )
