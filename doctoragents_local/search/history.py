"""What a run did: its steps, each edit with its diff and verdict, and the memory log."""

from datetime import UTC, datetime

from pydantic import BaseModel

from doctoragents_local.agents.journal import SearchId
from doctoragents_local.agents.state import Note
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.search.runs import find_run


class Step(BaseModel):
    """One step of a search: the best score after it, the edits that it tried, and its notes."""

    step: int
    metric: str
    score: float  # in the search's own folds, so optimistic
    trials: list[Trial]
    memory: list[Note]


class History(BaseModel):
    """The steps of one `search` of a run. `searches` names all that the run has."""

    run: int
    started: datetime
    backend: str
    job: str
    finished: bool
    release: int | None
    search: str
    searches: list[str]
    steps: list[Step]
    llm_calls: int
    llm_tokens: int


def history(store: Store, number: int | None, search: str | None) -> History:
    """Read one search of a run: by default the latest run, and its main search or first fold."""
    run = find_run(store, number)
    if run is None:
        if number:
            raise InputError(f"This study has no run {number}.")
        raise InputError(f"This study has no run yet.\nRun  dal optimize,  or restore {store.path.name}.")
    first = SearchId(fold=1 if run.job == "validate" else None).name
    search = search or first
    with store.connect() as db:
        steps, trials, notes = (
            db.execute(query(f"{table}_read"), [run.number, search]).fetchall()
            for table in ("steps", "trials", "memory")
        )
        searches = [name for (name,) in db.execute(query("steps_searches"), [run.number]).fetchall()]
        [(calls, _, tokens)] = db.execute(query("runs_usage"), [run.number]).fetchall()
    if search not in {first, *searches}:
        raise InputError(f'Run {run.number} has no search "{search}". It has: {", ".join(searches)}.')
    return History(
        run=run.number,
        started=datetime.fromtimestamp(run.started, UTC),
        backend=run.settings.backend if run.settings.asks_llm else "none",
        job=run.job,
        finished=run.result is not None,
        release=(run.result or {}).get("release"),
        search=search,
        searches=searches,
        steps=[
            Step(
                step=step,
                metric=metric,
                score=score,
                trials=[Trial.model_validate_json(trial) for at, trial in trials if at == step],
                memory=[Note(step=step, kind=kind, text=text) for at, kind, text in notes if at == step],
            )
            for step, metric, score in steps
        ],
        llm_calls=calls,
        llm_tokens=tokens,
    )
