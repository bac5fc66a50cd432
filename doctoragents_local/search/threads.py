"""Runs outer folds side by side, in a way that a failure or Ctrl-C can end at once."""

from collections.abc import Callable, Iterable
from multiprocessing.pool import ThreadPool
from threading import Semaphore

GRACE_SECONDS = 2.0


def in_threads(
    job: Callable[[int], None], items: Iterable[int], width: int, on_failure: Iterable[Callable[[], None]]
) -> None:
    """`on_failure` must make the other jobs end. One that is waiting for a server is left to its fate."""
    if width == 1:
        for item in items:
            job(item)
        return
    running = Semaphore(width)

    def counted(item: int) -> None:
        with running:
            job(item)

    with ThreadPool(width) as pool:  # unlike an executor's, its threads do not hold up the exit
        try:
            list(pool.imap_unordered(counted, items))
        except BaseException:
            pool.terminate()
            for end in on_failure:
                end()
            for _ in range(width):  # a thread that is still in native code at the exit aborts the process
                running.acquire(timeout=GRACE_SECONDS)
            raise
