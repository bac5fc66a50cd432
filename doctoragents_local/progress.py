"""Where a run is, for a display. It never holds a prompt, a reply or a patient's value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Event
from typing import Any


@dataclass(frozen=True)
class Progress:
    search: str = "main"
    step: int = 0
    steps: int = 0
    role: str = ""
    trying: str = ""
    metric: str = ""
    score: float | None = None  # in the search's own folds, so optimistic
    ends: float | None = None  # when the searches should end, on the clock of time.monotonic
    news: str = ""  # something that has just happened and is worth a line of its own


class Stopped(Exception):
    """Another search of the same run has failed, or the run was interrupted."""


class Reporter:
    def __init__(self, show: Callable[[Progress], None] | None = None, stop: Event | None = None) -> None:
        self.show, self.stop, self.now = show, stop or Event(), Progress()

    def check(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def update(self, **changes: Any) -> None:
        self.check()
        self.now = replace(self.now, **{"news": "", **changes})
        if self.show:
            self.show(self.now)

    def doing(self, role: str, trying: str = "") -> None:
        self.update(role=role, trying=trying)

    def tell(self, news: str) -> None:
        self.update(news=news)
