"""The package as users get it: a wheel built from the sdist, and an install from a git URL."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def listing(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    [packages] = venv.glob("lib/*/site-packages")
    if source == "wheel":  # as the README installs it: without the extras, which the other tests all have
        run(venv / "bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
        assert not (packages / "torch").exists()
    else:  # its dependencies are borrowed, but not the link to the checkout
        run(venv / "bin/pip", "install", "--no-deps", package)
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    outside = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    assert str(venv) in run(venv / "bin/python", "-c", "import doctoragents_local as d; print(d)", **outside)
    for folder in ("models", "prompts", "sql"):
        assert listing(packages / f"doctoragents_local/_{folder}") == listing(ROOT / folder)
    # host/test_air_gap.py runs the demo with its LLM.
    result = json.loads(run(venv / "bin/dal", "demo", "--steps", 0, "--json", **outside))
    assert result["estimate"]["low"] > 0.6
    predicted = run(venv / "bin/dal", "-C", "dal-demo", "predict", "--explain", **outside)
    assert len(predicted.splitlines()) == 1 + 900
