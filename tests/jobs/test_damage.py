"""Whichever stored file is damaged, a command works or gives one error with a remedy."""

import shutil

import pytest
from click.testing import CliRunner

from doctoragents_local import Study
from doctoragents_local.cli import main

QUICK = ["history", "audit", "releases list", "releases use 1"]
SLOW = [
    "forget P0002",
    "check",
    "predict",
    "report --refits 0",
    "retrain",
    "optimize --backend none --steps 0",
]


def flipped(content, share):
    at = int(len(content) * share)
    return content[:at] + bytes(byte ^ 255 for byte in content[at : at + 64]) + content[at + 64 :]


def damages(folder):
    """Each file or link, with what it becomes: other bytes, another target, or None for nothing."""
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_symlink():
            yield from ((name, target) for target in ("old", "0009", None))
        elif path.is_file() and path.suffix not in (".csv", ".toml", ".html"):
            content = path.read_bytes()
            shares = [at / 12 + 0.002 for at in range(12)] if path.suffix == ".duckdb" else [0.5]
            broken = [content[: len(content) // 2], b"[]", *(flipped(content, share) for share in shares)]
            yield from ((name, each) for each in (*broken, None))


@pytest.mark.parametrize("command", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)])
def test_no_damage_gives_a_traceback(registry, tmp_path, command):
    Study.open(registry.folder).forget("P0001")
    copy, errors = tmp_path / "copy", 0
    for name, becomes in damages(registry.folder):
        shutil.rmtree(copy, ignore_errors=True)
        path = shutil.copytree(registry.folder, copy, symlinks=True) / name
        path.unlink()
        if isinstance(becomes, bytes):
            path.write_bytes(becomes)
        elif becomes:
            path.symlink_to(becomes)
        result = CliRunner().invoke(main, ["-C", str(copy), *command.split()], catch_exceptions=False)
        if result.exit_code:
            errors += 1
            assert "\n" in result.stderr.partition("Error: ")[2].strip(), (name, result.stderr)
            assert "disk space" not in result.stderr
    assert errors
