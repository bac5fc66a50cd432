"""Which search this is, and where it records its steps and LLM calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from doctoragents_local.agents.state import Note, State
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.llm.protocol import Reply, Request

# A run's own search, or the refit of the live pipeline that the run is compared with.
SearchKind = Literal["own", "incumbent"]
LoggedCall = tuple[Request, Reply, str]  # with how the reply ended


@dataclass(frozen=True)
class SearchId:
    """One search of a run: the main one, or its repeat in an outer fold."""

    kind: SearchKind = "own"
    fold: int | None = None  # from 1; None for the main search

    @property
    def name(self) -> str:
        """The name that it is stored under, such as "main" or "fold 3". Its random choices depend on it."""
        name = "main" if self.fold is None else f"fold {self.fold}"
        return name if self.kind == "own" else f"live {name}"


MAIN = SearchId()


class Journal(Protocol):
    """Where a search records what it does."""

    @property
    def search(self) -> SearchId:
        """The search that it records."""

    def save(
        self, state: State, metric: str, score: float, trials: Sequence[Trial], notes: Sequence[Note]
    ) -> None:
        """Record a finished step."""

    def amend(self, state: State) -> None:
        """Replace the state that was saved with the latest step."""

    def log_calls(self, step: int, role: str, model: str, calls: Sequence[LoggedCall]) -> None:
        """Record a role's prompts and replies."""


@dataclass
class MemoryJournal:
    """A journal that needs no database, for a search that will not be resumed."""

    search: SearchId = MAIN
    state: State | None = None
    trials: list[Trial] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    replies: list[tuple[str, Reply]] = field(default_factory=list)  # each with the role that asked

    def save(
        self, state: State, metric: str, score: float, trials: Sequence[Trial], notes: Sequence[Note]
    ) -> None:
        """Keep a finished step's state, trials and notes."""
        self.amend(state)
        self.trials += trials
        self.notes += notes

    def amend(self, state: State) -> None:
        """Keep a copy of this state in place of the last."""
        self.state = state.model_copy(deep=True)

    def log_calls(self, step: int, role: str, model: str, calls: Sequence[LoggedCall]) -> None:
        """Keep a role's replies."""
        self.replies += [(role, reply) for _, reply, _ in calls]
