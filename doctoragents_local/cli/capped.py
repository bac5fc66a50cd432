"""Under a cap on memory, native libraries abort the process. This turns that into one error."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from doctoragents_local.data.limits import memory_cap
from doctoragents_local.errors import DalError

_CRASHES = (signal.SIGABRT, signal.SIGSEGV)


@contextmanager
def reporting_lack_of_memory() -> Iterator[None]:
    """Under a cap, run the block in a child process, and report its crash as a `DalError`."""
    cap = memory_cap()
    if cap and threading.active_count() == 1:  # a fork would leave other threads behind
        _continue_in_child(cap)
    try:
        yield
    except (DalError, OSError, click.ClickException, click.Abort, click.exceptions.Exit):
        raise
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a library that cannot be loaded, a thread that cannot start, a panic
        if not cap and not isinstance(error, MemoryError):
            raise
        raise _failure(type(error).__name__, cap) from None


def _continue_in_child(cap: int) -> None:
    """Return in a child process. The parent waits, and ends as the child did."""
    from doctoragents_local.sandbox.confine import die_with_parent

    if not (child := os.fork()):
        die_with_parent()
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to both
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -code in _CRASHES:
        raise _failure(signal.Signals(-code).name, cap)
    sys.exit(code if code >= 0 else 128 - code)


def _failure(how: str, cap: int | None) -> DalError:
    if not cap:
        return DalError("dal ran out of memory.\nSet  lookback  in [task], or export fewer rows.")
    return DalError(
        f"dal stopped with {how}, most likely because ulimit holds it to {cap / 2**30:.1f} GiB of memory.\n"
        "Raise that limit, set  lookback  in [task], or export fewer rows."
    )
