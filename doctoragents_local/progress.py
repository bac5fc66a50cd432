"""Where a run is, for a display. It never holds a prompt, a reply or a patient's value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Event
from typing import Literal

# "status" only moves the display on. The others come with `news`: the last two, of an edit's verdict.
ProgressKind = Literal["status", "notice", "edit_accepted", "edit_declined"]


@dataclass(frozen=True)
class Progress:
    """One event for a `progress` callback: what has just happened, and where the job stands."""

    kind: ProgressKind = "status"
    news: str = ""  # what has just happened, if it is worth a line of its own
    fold: int | None = None  # the outer fold, from 1; None in the main search
    step: int = 0
    steps: int = 0
    role: str = ""  # who is at work, or which stage of the job is
    trying: str = ""
    metric: str = ""
    score: float | None = None  # in the search's own folds, so optimistic
    ends: float | None = None  # when the searches should end, on the clock of time.monotonic


class Stopped(Exception):
    """Another search of the same run has failed, or the run was interrupted."""


class Reporter:
    """Sends a job's progress to `show`. Once `stop` is set, every report raises `Stopped`."""

    def __init__(self, show: Callable[[Progress], None] | None = None, stop: Event | None = None) -> None:
        self.show, self.stop, self.now = show, stop or Event(), Progress()

    def check(self) -> None:
        """Raise `Stopped` if the job should end."""
        if self.stop.is_set():
            raise Stopped

    def doing(self, role: str, trying: str = "") -> None:
        """Report who is at work, and on what."""
        self._send(replace(self.now, role=role, trying=trying))

    def tell(self, news: str) -> None:
        """Report something that is worth a line of its own."""
        self._send(replace(self.now, kind="notice", news=news))

    def search_begun(self, fold: int | None, steps: int, metric: str) -> None:
        """Report the start of the main search, or of an outer fold's."""
        self._send(replace(self.now, fold=fold, step=0, steps=steps, metric=metric, score=None))

    def step_begun(self, step: int, score: float, ends: float | None) -> None:
        """Report the start of a step, with the best score so far and when the searches should end."""
        self._send(replace(self.now, step=step, score=score, ends=ends))

    def edit_judged(self, news: str, score: float, *, accepted: bool) -> None:
        """Report an edit's verdict, and the best score after it."""
        kind: ProgressKind = "edit_accepted" if accepted else "edit_declined"
        self._send(replace(self.now, kind=kind, news=news, score=score))

    def _send(self, event: Progress) -> None:
        self.check()
        self.now = replace(event, kind="status", news="")
        if self.show:
            self.show(event)
