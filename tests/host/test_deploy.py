"""The files in deploy/, as far as they can be checked without a service manager or a container engine."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from doctoragents_local.cli import main
from tests.host.isolation import need

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def units(tmp_path):
    need("systemd-analyze")
    for unit in DEPLOY.glob("dal-*"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/dal/bin/dal", sys.executable))
    return tmp_path


def analyze(*words):
    done = subprocess.run(["systemd-analyze", *words], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_systemd_finds_no_fault(units):
    names = ("dal-vllm.service", "dal-retrain@registry.service", "dal-retrain@registry.timer")
    assert analyze("verify", *(units / name for name in names)) == (0, "")


@pytest.mark.parametrize("name", ["dal-vllm.service", "dal-retrain@registry.service"])
def test_systemd_rates_the_services_as_well_confined(units, name):
    code, said = analyze("security", "--offline=true", "--threshold=25", units / name)
    assert code == 0, said


def parses(words):
    group = main.make_context("dal", list(words))
    name, *rest = words[2:] if words[0] == "-C" else words
    return main.get_command(group, name).make_context(name, rest, group).command.name


def test_each_file_runs_a_command_that_exists():
    texts = [path.read_text() for path in sorted(DEPLOY.glob("dal*"))]
    lines = [line for text in texts for line in re.findall(r"/opt/dal/bin/dal ([^>\n]*)", text)]
    assert [parses(shlex.split(re.sub(r"\$+OPTIONS", "", line))) for line in lines] == [
        "retrain",
        "serve",
        "retrain",
    ]


@pytest.mark.parametrize("code", [0, 3])
def test_cron_mails_only_a_failure_and_keeps_the_output_private(tmp_path, program, code):
    program("dal", f"print('synthetic output'); raise SystemExit({code})")
    line = (DEPLOY / "dal.cron").read_text().splitlines()[-1].split(maxsplit=6)[6]
    assert "%" not in line  # cron would end the line there
    line = line.replace("/opt/dal", str(tmp_path)).replace("/var/lib/dal/registry", str(tmp_path))
    mailed = subprocess.check_output(line, shell=True, text=True, stderr=subprocess.STDOUT)
    assert mailed == ("dal retrain ended with exit code 3\n" if code else "")
    assert (tmp_path / "retrain.log").stat().st_mode & 0o777 == 0o600


def test_the_nightly_unit_keeps_its_output_out_of_the_journal(tmp_path, program):
    program("dal", "import sys; print(*sys.argv[3:]); print('a cell', file=sys.stderr); sys.exit(3)")
    [line] = re.findall("^ExecStart=(.*)", (DEPLOY / "dal-retrain@.service").read_text(), re.M)
    line = line.replace("/opt/dal", str(tmp_path)).replace("/var/lib/dal/%i", str(tmp_path))
    words = shlex.split(line.replace("$$", "$"))  # as systemd reads it
    done = subprocess.run(words, capture_output=True, env={"OPTIONS": "--steps 3"})
    assert (done.returncode, done.stdout, done.stderr) == (3, b"", b"")
    assert set((tmp_path / "retrain.log").read_text().splitlines()) == {"retrain --steps 3", "a cell"}


def test_compose_keeps_every_service_off_the_network(tmp_path):
    need("docker-compose")
    words = [
        "docker-compose",
        "-f",
        DEPLOY / "compose.yaml",
        "--profile",
        "job",
        "config",
        "--format",
        "json",
    ]
    project = json.loads(subprocess.check_output(words, env=os.environ | {"STUDY": str(tmp_path)}))
    assert [network["internal"] for network in project["networks"].values()] == [True]
    for service in project["services"].values():
        assert list(service["networks"]) == ["inside"]
        assert "ports" not in service
    assert {parses(service["command"]) for service in project["services"].values()} == {"serve", "retrain"}
