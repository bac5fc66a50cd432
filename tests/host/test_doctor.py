"""Each of the doctor's checks passes on a sound host, and fails with a remedy on a broken one."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from doctoragents_local.cli import main
from doctoragents_local.host import doctor as module
from doctoragents_local.host.doctor import doctor
from doctoragents_local.sandbox import Sandbox
from tests.host.isolation import isolated
from tests.support import dal_json, write_study


@pytest.fixture(autouse=True)
def _quick(monkeypatch, tmp_path, cards):
    """A sandbox without the libraries, and no weights to read."""
    monkeypatch.setattr(module, "open_sandbox", lambda *_: Sandbox([]))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))


def check(name, folder, **options):
    [found] = (check for check in doctor(folder, **options).checks if check.name == name)
    assert bool(found.remedy) == (found.status in ("failed", "warning"))
    return found


def test_a_sound_host(tmp_path, serve, cards):
    cards(80)
    study = write_study(
        tmp_path / "study", subjects=5, more=f'[llm]\nbackend = "vllm"\nurl = "{serve().url}"'
    )
    found = {check["name"]: check["status"] for check in dal_json(study, "doctor")["checks"]}
    assert found == dict.fromkeys(["sandbox", "gpu", "server", "schemas", "files"], "ok") | dict.fromkeys(
        ["weights", "cluster"], "skipped"
    )


def test_damaged_weights_fail_the_command(tmp_path, small_weights):
    repo = small_weights.parents[1]
    shutil.copytree(repo, tmp_path / "hub" / repo.name, symlinks=True, copy_function=os.symlink)
    config = tmp_path / "hub" / small_weights.relative_to(repo.parent) / "config.json"
    content = (small_weights / "config.json").read_bytes()
    config.unlink()
    config.write_bytes(content + b" ")
    done = CliRunner().invoke(main, ["-C", str(tmp_path), "doctor"])
    assert done.exit_code == 1
    said = done.stdout
    assert "config.json does not match its checksum" in said
    assert "dal models pull smollm2-135m" in said


def test_the_studys_own_model_must_be_here(study):
    assert "dal models pull smollm2-1.7b" in check("weights", study).remedy
    assert check("weights", study, backend="none").status == "skipped"


def test_servers(tmp_path, serve):
    server = serve()
    server.enforces = False
    assert check("server", tmp_path, url=server.url).status == "ok"
    assert "does not enforce" in check("schemas", tmp_path, url=server.url).detail
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        found = doctor(tmp_path, url=f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
    assert [check.status for check in found.checks[3:5]] == ["failed", "skipped"]
    assert not found.healthy


def test_a_server_on_every_interface_is_noticed(tmp_path):
    source = """if True:
        import socket
        from doctoragents_local.host.exposure import listens_everywhere
        from doctoragents_local.llm.address import checked_address
        held = [socket.create_server((host, port)) for host, port in (("", 8000), ("127.0.0.1", 8001))]
        print([listens_everywhere(checked_address(f"http://127.0.0.1:{port}/v1")) for port in (8000, 8001)])
    """
    assert isolated([sys.executable, "-c", source], tmp_path / "trace").stdout == "[True, False]\n"


def test_gpus(tmp_path, cards, weights, program):
    assert check("gpu", tmp_path).status == "warning"
    cards(16)
    assert "too little" in check("gpu", tmp_path, model=weights(15)).detail
    program("nvidia-smi", "raise SystemExit('No driver')")
    assert check("gpu", tmp_path).status == "failed"


def test_file_modes_and_their_remedies(_released):
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        study = Path(shutil.copytree(_released, Path(shared, "a study"), symlinks=True))
        for path in (study, *study.glob("*.csv")):
            path.chmod(0o755)
        assert check("files", study).status == "ok"  # The folder above shields it.
        Path(shared).chmod(0o755)
        for status, name in (("warning", "cohort.csv"), ("failed", "dal.duckdb")):
            (study / name).chmod(0o640)
            found = check("files", study)
            assert (found.status, name in found.detail) == (status, True)
            subprocess.run(found.remedy.rpartition("  ")[2], shell=True, check=True)
            assert check("files", study).status == "ok"


def test_sandboxes(tmp_path, monkeypatch):
    monkeypatch.setattr("doctoragents_local.sandbox.launch.has_landlock", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Install the package bubblewrap" in check("sandbox", tmp_path).remedy
    leaky = Sandbox([], only="none")
    leaky.confinement = "landlock"
    monkeypatch.setattr(module, "open_sandbox", lambda *_: leaky)
    detail = check("sandbox", tmp_path).detail
    assert detail == "A worker could read a file and write a file and open a socket and start a program."
