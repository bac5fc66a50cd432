"""Limits, failures and the ends of workers."""

import os
import random
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import wait
from pathlib import Path
from uuid import uuid4

import pytest

from doctoragents_local.errors import DalError
from doctoragents_local.sandbox import WorkerError

MIB = 2**20
SPIN = "import ctypes; ctypes.CDLL(None).prctl(15, name.encode())\nwhile True: pass"
FORGE = """
    import os, stat
    [reply] = [fd for fd in range(3, 256) if os.path.exists(fd) and os.fstat(fd).st_nlink == 0]
    os.write(reply, text.encode())
    os._exit(0)
"""
PARENT = """
import sys
from doctoragents_local.sandbox import Sandbox
mechanism, source, name = sys.argv[1:]
try:
    with Sandbox(["sandbox_tasks"], only=mechanism) as box:
        args = {"source": source, "names": {"name": name}}
        box.submit("sandbox_tasks:execute", args, {}, seconds=120, trusted=False).result()
except KeyboardInterrupt:
    print("interrupted")
"""


def failure(box, source, **options):
    with pytest.raises(WorkerError) as caught:
        box.run(source, **options)
    return caught.value.kind, str(caught.value)


def spinning(name):
    """Wait for the worker that gave itself this name. The handle becomes readable when it ends."""
    for _ in range(3000):
        for path in Path("/proc").glob("[0-9]*/comm"):
            try:
                if path.read_text().strip() == name:
                    return os.fdopen(os.pidfd_open(int(path.parent.name)))
            except OSError:
                continue
        time.sleep(0.02)
    pytest.fail("the worker never started")


def ends(worker):
    with worker:
        return bool(select.select([worker], [], [], 30)[0])


@pytest.mark.parametrize("source", ["while True: pass", "import time; time.sleep(100)"])
def test_time(box, source):
    assert failure(box, source, seconds=0.2) == ("time", "The code went past the time limit of 0.2 s.")


def test_time_in_the_queue_does_not_count(new_box):
    with new_box("none", workers=1) as box:
        first = box.start("import time; time.sleep(2.2)")
        assert box.run("result = 1", seconds=2) == 1
        assert first.done()


@pytest.mark.parametrize("source", ["x = b'x' * 300 * 2**20", "x = [b'x' * 2**20 * n for n in [1] * 300]"])
def test_memory(box, unconfined, source):
    kind, message = failure(box, source)
    assert kind == "memory"
    assert "memory limit of 256 MiB" in message
    unconfined.run(source)


def test_workers_that_do_not_fit_together_run_one_after_the_other(box):
    source = """
        import time
        held = bytearray(b"x") * (170 * 2**20)
        time.sleep(0.2)
        start = time.monotonic()
        time.sleep(0.6)
        outputs = {"start": str(start).encode(), "end": str(time.monotonic()).encode()}
    """
    results = [future.result() for future in [box.start(source), box.start(source)]]
    first, second = sorted((float(result["start"]), float(result["end"])) for result in results)
    assert first[1] < second[0]


def test_limits_hold_without_confinement(new_box):
    with new_box("none", memory=64 * MIB) as box:
        assert failure(box, "bytearray(2**27)")[0] == "memory"
        assert failure(box, "while True: pass", seconds=0.1)[0] == "time"


def test_threads(box):
    source = """
        import threading, time
        threading.stack_size(2**18)
        threads = [threading.Thread(target=time.sleep, args=[pause]) for _ in range(count)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    """
    box.run(source, count=8, pause=0.1)
    message = "The code went past the limit of 64 threads."
    assert failure(box, source, count=100, pause=30) == ("denied", message)


def test_result_size(box):
    message = "The result went past the output limit of 64 MiB."
    assert failure(box, "outputs = {'big': bytes(65 * 2**20)}") == ("output", message)


def test_prints_are_bounded_and_go_nowhere(new_box, mechanism, capfd):
    with new_box(mechanism) as box:
        box.run("import os; os.write(1, b'synthetic'); os.write(2, b'synthetic')")
        message = "The code printed past the output limit of 16 MiB."
        assert failure(box, "while True: print('x' * 9999)") == ("output", message)
    assert capfd.readouterr() == ("", "")


def test_an_error_shows_only_generated_frames(box):
    kind, message = failure(box, "import json\ndef trend():\n    return json.loads('')\ntrend()")
    assert kind == "error"
    assert message.startswith("JSONDecodeError: Expecting value")
    assert message.endswith("""File "features.py", line 3, in trend\n    return json.loads('')""")
    assert message.count("File") == 2


def test_an_error_is_short_and_cannot_drive_a_terminal(box):
    _, message = failure(box, r"raise ValueError('\x1b[2J' * 10**5)")
    assert len(message) <= 4000
    assert "\x1b" not in message
    assert "line 1" in message


def test_a_crash_harms_only_its_own_task(box):
    crash = failure(box, "import ctypes; ctypes.string_at(0)")
    assert crash == ("crash", "The worker crashed (Segmentation fault).")
    assert box.run("import resource; result = resource.getrlimit(resource.RLIMIT_CORE)") == [0, 0]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[" * 10**5,
        '[{}, {"a": 99999999999999}]\n',
        '[{}, {"a": -1, "b": 1}]\n',
        '[{"kind": "time", "message": "x"}, {}]\n',
        '[{"kind": "error", "message": 1}, {}]\n',
    ],
    ids=range(6),
)
def test_a_malformed_reply_is_a_crash(box, text):
    assert failure(box, FORGE, text=text) == ("crash", "The worker ended without a valid result.")


def test_results_reach_their_own_tasks(box):
    inputs = [{"a": random.Random(size).randbytes(size * 50_000), "empty\n": b""} for size in range(20)]
    futures = [box.start("outputs = inputs", inputs=blobs) for blobs in inputs]
    assert [future.result() for future in futures] == [{"result": b"null", **blobs} for blobs in inputs]


def test_a_failed_preload_is_one_clear_error(new_box, mechanism):
    with new_box(mechanism, ["no_such_library"]) as box:
        for _ in range(2):
            with pytest.raises(DalError, match="No module named 'no_such_library'"):
                box.run("pass")


def test_close_kills_workers_and_cancels_the_queue(new_box, mechanism):
    name = uuid4().hex[:15]
    with new_box(mechanism, workers=1) as box:
        running, queued = box.start(SPIN, name=name), box.start("pass")
        worker = spinning(name)
    assert ends(worker)
    assert not wait([running, queued], timeout=0).not_done
    assert queued.cancelled()
    assert "has stopped" in str(running.exception())
    with pytest.raises(DalError, match="has stopped"):
        box.start("pass")


@pytest.mark.parametrize(("how", "said"), [(signal.SIGKILL, b""), (signal.SIGINT, b"interrupted\n")])
def test_workers_end_silently_with_the_parent(box, how, said):
    name = uuid4().hex[:15]
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, box.confinement, SPIN, name],
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs ignore it.
    ) as parent:
        worker = spinning(name)
        os.killpg(parent.pid, how)
        assert parent.stdout.read() == said
    assert ends(worker)
