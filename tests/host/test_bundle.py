"""Bundles, with empty stand-ins for the libraries. test_air_gap.py packs the real ones."""

import ensurepip
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

from doctoragents_local.errors import DalError, InputError
from doctoragents_local.host import install
from doctoragents_local.host.bundle import bundle


def write_wheel(folder, name, number, tag="py3-none-any", **files):
    stem = f"{name.replace('-', '_')}-{number}"
    files |= {
        "METADATA": f"Metadata-Version: 2.4\nName: {name}\nVersion: {number}\nLicense-Expression: MIT\n",
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        "RECORD": "",
    }
    with ZipFile(folder / f"{stem}-{tag}.whl", "w") as archive:
        for file, content in files.items():
            archive.writestr(f"{stem}.dist-info/{file}", content)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    index = tmp_path_factory.mktemp("index")
    for need in map(Requirement, requires("doctoragents-local")):
        if not need.marker:
            write_wheel(index, need.name, version(need.name))
    write_wheel(index, "numpy", "99")
    for glibc, number in ((28, "0.98"), (34, "0.99")):
        tag = f"py3-none-manylinux_2_{glibc}_{os.uname().machine}"
        write_wheel(
            index, "vllm", number, tag, **{"entry_points.txt": "[console_scripts]\nvllm = site:_script"}
        )
    if not (pips := list(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))):
        pytest.skip("this Python carries no wheel of pip")
    shutil.copy(pips[0], index)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"NO_INDEX": "1", "FIND_LINKS": index, "CONFIG_FILE": os.devnull}.items():
            patch.setenv(f"PIP_{name}", str(value))
        folder = tmp_path_factory.mktemp("bundles") / "a bundle"
        yield bundle(folder, extras=["vllm"], glibc="2.30")


@pytest.fixture
def copy(made, tmp_path):
    return Path(shutil.copytree(made.path, tmp_path / "copy"))


def installer(folder, *words, code=0):
    done = subprocess.run([sys.executable, folder / "install.py", *words], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def resign(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "SHA256SUMS")
    lines = [f"{install.sha256(path)}  {path.relative_to(folder)}\n" for path in files]
    (folder / "SHA256SUMS").write_text("".join(lines))


def test_the_bill_lists_every_wheel_at_the_installed_version(made):
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=made.path, check=True)
    assert made.sha256 == install.sha256(made.path / "SHA256SUMS")
    bill = json.loads((made.path / "sbom.cdx.json").read_text())
    parts = {part["name"]: part for part in [bill["metadata"]["component"], *bill["components"]]}
    assert {part["hashes"][0]["content"] for part in parts.values()} == set(
        map(install.sha256, made.path.rglob("*.whl"))
    )
    assert parts["numpy"]["purl"] == f"pkg:pypi/numpy@{version('numpy')}"
    assert (parts["vllm"]["version"], made.glibc) == ("0.98", "2.28")  # The newer one needs glibc 2.34.
    assert parts["doctoragents-local"]["licenses"] == [{"expression": "Apache-2.0"}]


def test_it_installs_for_every_user(copy, tmp_path):
    (copy / "hub").mkdir()
    (copy / "hub/weights").write_text("synthetic")
    resign(copy)
    prefix = tmp_path / "opt/dal"
    before = os.umask(0o077)
    try:
        installer(copy, prefix, "--sha256", install.sha256(copy / "SHA256SUMS"))
    finally:
        os.umask(before)
    assert all(path.stat().st_mode & 0o004 for path in prefix.rglob("*"))
    source = "import os, doctoragents_local.files as f; "
    source += "print(os.environ['HF_HUB_CACHE'], *f.shipped('sql').iterdir())"
    said = subprocess.check_output([prefix / "bin/python", "-c", source], cwd="/", env={}, text=True)
    assert said.startswith(f"{prefix}/hub {prefix}/lib")
    assert (prefix / "hub/weights").read_text() == "synthetic"
    assert f"{prefix}/vllm/lib" in subprocess.check_output([prefix / "bin/vllm"], cwd="/", text=True)
    assert "overwrites nothing" in installer(copy, prefix, code=1)
    assert (prefix / "bin/dal").exists()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda wheel: wheel.write_bytes(wheel.read_bytes()[:-1]), "has changed"),
        (Path.unlink, "is missing"),
        (lambda wheel: wheel.with_name("extra-1-py3-none-any.whl").touch(), "was added"),
        (lambda wheel: (wheel.parents[2] / "SHA256SUMS").unlink(), "SHA256SUMS is missing"),
        (lambda wheel: (wheel.write_bytes(b""), resign(wheel.parents[2])), "not the bundle whose checksum"),
    ],
)
def test_a_damaged_bundle_installs_nothing(made, copy, tmp_path, damage, said):
    damage(next(copy.glob("wheels/dal/numpy-*")))
    assert said in installer(copy, tmp_path / "opt", "--sha256", made.sha256, code=1)
    assert not (tmp_path / "opt").exists()


@pytest.mark.parametrize("target", [{"python": "3.99"}, {"machine": "other"}, {"glibc": "2.99"}])
def test_a_bundle_for_another_host_is_refused(copy, tmp_path, target):
    (copy / "bundle.json").write_text(json.dumps(json.loads((copy / "bundle.json").read_text()) | target))
    resign(copy)
    assert next(iter(target.values())) in installer(copy, tmp_path / "opt", code=1)


def test_a_failed_install_leaves_nothing(copy, tmp_path):
    next(copy.glob("wheels/dal/numpy-*")).write_bytes(b"")
    resign(copy)
    assert "pip failed" in installer(copy, tmp_path / "opt", code=1)
    assert not (tmp_path / "opt").exists()


def test_bad_requests_leave_nothing(made, tmp_path):
    for options in ({"models": ["gpt"]}, {"extras": ["dev"]}, {"glibc": "8"}):
        with pytest.raises(InputError):
            bundle(tmp_path / "new", **options)
    with pytest.raises(InputError, match="overwrites nothing"):
        bundle(made.path)
    with pytest.raises(DalError, match=r"pip could not download.*ray"):
        bundle(tmp_path / "new", extras=["ray"])
    assert not list(tmp_path.iterdir())
