"""Progress on stderr: a live line on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from doctoragents_local.cli.common import printable
from doctoragents_local.progress import Progress


@contextmanager
def display() -> Iterator[Callable[[Progress], None]]:
    """Give a `progress` callback that prints to stderr."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    now, began = Progress(), time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal now
        moved = (progress.role, progress.trying) != (now.role, now.trying)
        now = progress
        if progress.news:
            style = "green" if progress.kind == "edit_accepted" else None
            console.print(printable(progress.news), style=style)
        elif moved and progress.role and not console.is_terminal:
            console.print(status(progress, began))

    live = Live(
        console=console,
        get_renderable=lambda: Text(status(now, began), style="bold"),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    if console.is_terminal:
        live.start()
    try:
        yield show
    finally:
        live.stop()


def status(progress: Progress, began: float) -> str:
    """Return the one line that says where a job stands."""
    now = time.monotonic()
    parts = [_clock(now - began)]
    if progress.metric:
        search = "" if progress.fold is None else f"outer fold {progress.fold}, "
        parts.append(f"{search}step {progress.step}/{progress.steps}")
    parts.append(f"{progress.role}: {progress.trying}" if progress.trying else progress.role or "Starting")
    if progress.score is not None:
        parts.append(f"validation {progress.metric} {progress.score:.3f}")
    if progress.ends is not None and progress.ends > now:
        parts.append(f"about {_clock(progress.ends - now)} left")
    return printable(" | ".join(parts))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02d}"
