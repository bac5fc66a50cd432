"""Kills, a full disk and rival jobs."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from doctoragents_local import DalError, HeldBack, Study
from doctoragents_local.checks import inputs
from doctoragents_local.data.store import Store
from doctoragents_local.files import locked
from doctoragents_local.release.releases import Releases
from tests.registry import Registry
from tests.support import changed, command, dal_here, edit_file, snapshot, sql

pytestmark = pytest.mark.usefixtures("no_report")


def assert_whole(folder):
    releases = Releases(folder)
    assert releases.live() in [releases.load(number).number for number in releases.numbers()]
    assert not Study.open(folder).audit().problems
    with Store(folder).connect() as db:  # whole extracts, never a part of one
        [(subjects, events)] = db.sql("SELECT count(*), (SELECT count(*) FROM events) FROM cohort").fetchall()
    assert events == 24 * subjects


def moments(folder, into, monkeypatch, job):
    """A copy of the study as a kill would leave it, around every write that the job makes."""
    copies, last = [], {}

    def copy():
        nonlocal last
        if (now := snapshot(folder)) != last:
            copies.append(shutil.copytree(folder, into / str(len(copies)), symlinks=True))
            last = now

    def watched(function):
        def call(*args, **options):
            copy()
            return function(*args, **options)

        return call

    connect = Store.connect

    @contextmanager
    def transaction(store):
        with connect(store) as db:
            yield db
            copy()
        copy()

    with monkeypatch.context() as patch:
        for name in ("fsync", "rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        patch.setattr(Store, "connect", transaction)
        job()
    return copies


@pytest.mark.slow
def test_a_kill_at_any_write_of_a_night_loses_nothing(with_report, registry, tmp_path, monkeypatch):
    edit_file(registry.folder / "dal.toml", "[cohort]", "[retrain]\nkeep = 1\n[cohort]")
    for subjects in (605, 610):
        registry.export(subjects)
        registry.retrain()
    registry.export(640)
    copies = moments(registry.folder, tmp_path, monkeypatch, registry.retrain)
    assert len(copies) > 25
    finished = Releases(registry.folder).manifest()
    seen = set()
    for folder in copies:
        assert_whole(folder)
        counts = "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM predictions), count(result)"
        releases = Releases(folder)
        state = (*sql(folder, f"{counts}, count(*) FROM runs"), releases.live(), *releases.numbers())
        if state not in seen:  # the next night, from each state that differs in more than a draft
            seen.add(state)
            Registry(folder, registry.source).retrain()
            again = releases.manifest()
            assert (again.origin.data, again.summary.estimate) == (
                finished.origin.data,
                finished.summary.estimate,
            )
    assert len(seen) > 6


def test_a_kill_at_any_write_of_forget_loses_nobody_else(registry, tmp_path, monkeypatch):
    copies = moments(
        registry.folder, tmp_path, monkeypatch, lambda: Study.open(registry.folder).forget("P0599")
    )
    assert len(copies) > 2
    for folder in copies:
        assert_whole(folder)
        study = Study.open(folder)
        if sql(folder, "SELECT count(*) FROM cohort") == [(599,)]:
            assert study.use(1)
        assert study.forget("P0599").releases == [1]
        assert sql(folder, "SELECT count(*) FROM cohort") == [(599,)]
        assert not list(folder.glob(".draft*"))


@pytest.mark.parametrize("step", ["erasure.subjects._delete", "data.store.Store.rewrite"])
def test_the_next_job_finishes_a_forget_that_failed(registry, monkeypatch, step):
    def full(*_):
        raise OSError("No space left on device")

    study = Study.open(registry.folder)
    drafts = [registry.folder / name for name in ("releases/.draft/profile.json", ".out.csv.x.dal-draft")]
    for draft in drafts:
        draft.parent.mkdir(exist_ok=True)
        draft.write_text("P0599")
    with monkeypatch.context() as patch, pytest.raises(DalError, match="not yet erased"):
        patch.setattr(f"doctoragents_local.{step}", full)
        study.forget("P0599")
    assert study.use(1)
    assert study.retrain().status == "live"
    holders = {path.name for path, content in snapshot(registry.folder).items() if b"P0599" in content}
    assert holders == {"cohort.csv", "events.csv"}
    assert not sql(registry.folder, "SELECT * FROM arrivals WHERE subject = 'P0599'")
    erasures = [each for each in study.audit().entries if each["command"] == "forget"]
    assert [(each["outcome"], each.get("releases")) for each in erasures] == [("failed", None), ("done", [1])]


def test_a_file_that_is_rewritten_after_it_was_hashed_is_not_trained_on(registry, monkeypatch):
    registry.export(640)
    path, read = registry.folder / "events.csv", inputs.read_extract
    whole = path.read_bytes()

    def disturbed(*args, **options):
        path.write_bytes(b"".join(whole.splitlines(keepends=True)[:-3]))
        return read(*args, **options)

    with monkeypatch.context() as patch, pytest.raises(HeldBack, match=r"events\.csv changed while"):
        patch.setattr(inputs, "read_extract", disturbed)
        registry.retrain()
    path.write_bytes(whole)
    assert registry.retrain().status == "live"
    assert_whole(registry.folder)


@pytest.mark.parametrize("crash", ["os.abort()", "raise MemoryError", "raise ImportError"])
def test_under_a_cap_on_memory_a_crash_is_one_error(tmp_path, crash):
    script = (
        "import os, resource\n"
        "from doctoragents_local import Study, cli\n"
        "resource.setrlimit(resource.RLIMIT_AS, (2**36, 2**36))\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"def check(self): {crash}\n"
        "Study.check = check\n"
        "cli.main(['check'])\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("Error: ") == 1
    assert "64.0 GiB" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_real_kills_while_predict_goes_on(registry):
    registry.export(640)
    with Study.open(registry.folder) as study:
        expected = study.predict()
        for stage in ("Comparing the data", "Scoring the holdout", "Refitting on", "Writing the release"):
            with subprocess.Popen(
                command(registry.folder, "retrain"), stderr=subprocess.PIPE, text=True
            ) as job:
                assert any(stage in line for line in job.stderr)
                with (registry.folder / "audit.jsonl").open() as log:
                    fcntl.flock(log, fcntl.LOCK_EX)  # or the job could be stopped while it holds this lock
                    job.send_signal(signal.SIGSTOP)
                    if job.returncode is None:
                        os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                assert study.predict(release=1).equals(expected)
                job.kill()
            assert_whole(registry.folder)
        study.retrain()
        assert study.releases()[-1].origin.samples == 640


def test_a_second_job_is_turned_away_and_touches_nothing(registry):
    registry.export(640)
    before = snapshot(registry.folder)
    with locked(registry.folder):
        for job in (["retrain"], ["forget", "P0001"]):
            assert "Another dal job" in dal_here(registry.folder, *job, code=1).stderr
        assert changed(registry.folder, before) == {"audit.jsonl"}
        dal_here(registry.folder, "releases", "use", 1)
        assert Study.open(registry.folder).predict().height == 640


FULL_DISK = """
import os, shutil, subprocess, sys
from contextlib import nullcontext
from pathlib import Path
from doctoragents_local import DalError, Study
from doctoragents_local import context
from tests.jobs.test_faults import assert_whole

source, disk = map(Path, sys.argv[1:])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], check=True)
sandbox = context.open_sandbox([])
context.open_sandbox = lambda *_: nullcontext(sandbox)
study, failures = Study.open(shutil.copytree(source, disk / "study", symlinks=True)), 0
expected = study.predict()
for free in (0, 8, 60, 300, 800, 1200, 2000, 4000, 16000):
    (disk / "filler").write_bytes(b"")
    (disk / "filler").write_bytes(bytes(max(shutil.disk_usage(disk).free - free * 1024, 0)))
    try:
        study.retrain()
    except (DalError, OSError) as error:
        assert "space" in str(error), error
        failures += 1
    assert study.predict(release=1).equals(expected)
    (disk / "filler").unlink()
    assert_whole(study.folder)
assert failures > 2 and study.releases()[-1].origin.samples == 640 and study.releases()[-1].state == "live"
study.close()
sandbox.close()
"""


@pytest.mark.slow
def test_a_full_disk_loses_nothing(registry, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run([*private, "mount", "-t", "tmpfs", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    registry.export(640)
    subprocess.run([*private, sys.executable, "-c", FULL_DISK, registry.folder, disk], check=True)
