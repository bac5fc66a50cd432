"""The life of one worker: confine itself, read one task, run it, write the reply."""

import errno
import importlib
import os
import subprocess
import traceback
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import IO

from doctoragents_local.sandbox import messages
from doctoragents_local.sandbox.confine import confine
from doctoragents_local.sandbox.messages import MAX_MESSAGE, Kind, Plan
from doctoragents_local.sandbox.syscalls import ATTEMPTS

# Native libraries read these when they load, or when a worker first uses them.
SETTINGS = {
    "POLARS_MAX_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OMP_THREAD_LIMIT": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JOBLIB_MULTIPROCESSING": "0",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # The default reserves a gibibyte, which RLIMIT_DATA counts.
}
GENERATED = ("features.py", "model.py")
MAX_FRAMES = 8


def work(plan: Plan, inherited: int, request: int, reply: int, prints: int) -> None:
    """Confine this process, run the task in `request`, and write its result or failure to `reply`."""
    os.dup2(prints, 1)
    os.dup2(prints, 2)
    # The server's descriptors include other workers' files.
    for below, above in pairwise([2, *sorted((request, reply)), os.sysconf("SC_OPEN_MAX")]):
        os.closerange(below + 1, above)
    os.environ.clear()
    for name, value in SETTINGS.items():
        os.putenv(name, value)
    # os.system hides a refusal in its return value; this raises it.
    os.system = partial(subprocess.call, shell=True)

    with os.fdopen(reply, "wb") as file:
        try:
            confine(plan, inherited)
            result = _run(request)
        except BaseException as error:  # Rust's panics and sys.exit are not Exceptions.
            _fail(file, *_explain(error, plan))
        else:
            if sum(map(len, result.values())) > plan.max_result:
                _fail(file, "output", plan.result_too_large)
            else:
                messages.write(file, {}, result)


def _run(request: int) -> dict[str, bytes]:
    with os.fdopen(request, "rb") as file:
        head, inputs = messages.read(file)
    module, function = head["task"].split(":")
    result = getattr(importlib.import_module(module), function)(head["args"], inputs)
    if type(result) is not dict or not all(type(k) is str and type(v) is bytes for k, v in result.items()):
        raise TypeError(f"{head['task']} must return a dict of names and bytes")
    return result


def _fail(file: IO[bytes], kind: Kind, message: str) -> None:
    messages.write(file, {"kind": kind, "message": message}, {})


def _explain(error: BaseException, plan: Plan) -> tuple[Kind, str]:
    chain = list(_chain(error))
    where = _frames(chain)
    for link in chain:
        number = link.errno if isinstance(link, OSError) else None
        if isinstance(link, MemoryError) or number == errno.ENOMEM or "std::bad_alloc" in str(link):
            return "memory", plan.out_of_memory + where
        if plan.confinement == "none":
            continue
        if number is not None and number in ATTEMPTS:
            return "denied", f"The code tried to {ATTEMPTS[number]}, which the sandbox denies.{where}"
        # Landlock refuses a file; under bubblewrap it is not there.
        if isinstance(link, PermissionError | FileNotFoundError):
            denial = "The code tried to read a file outside the libraries, which the sandbox denies."
            return "denied", f"{denial}\n{_text(link)}{where}"
    return "error", _text(error) + where


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then what led to it: libraries wrap refusals in errors of their own."""
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[: MAX_MESSAGE // 2]


def _frames(chain: list[BaseException]) -> str:
    for error in chain:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in GENERATED]
        if frames:
            return "".join(
                f'\n  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n    {frame.line:.160}'
                for frame in frames[-MAX_FRAMES:]
            )
    return ""
