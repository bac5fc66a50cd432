"""`dal bundle`: a folder with all that an install needs on a machine without a network."""

import json
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.metadata import metadata, version
from pathlib import Path

from pydantic import BaseModel

from doctoragents_local.errors import InputError
from doctoragents_local.host import install, sbom, wheels
from doctoragents_local.llm import weights
from doctoragents_local.llm.presets import load_preset

EXTRAS = ("transformers", "tune", "ray", "vllm")


class Bundle(BaseModel):
    path: Path
    sha256: str  # of SHA256SUMS, and so of every file
    python: str
    glibc: str  # the oldest that every wheel runs on
    wheels: int
    models: list[str]
    bytes: int


def bundle(
    folder: str | Path,
    *,
    models: Sequence[str] = (),
    extras: Sequence[str] = (),
    glibc: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Bundle:
    """Pack this dal, its libraries at the versions installed here, and the presets' weights. It downloads."""
    folder, models = Path(folder).resolve(), list(dict.fromkeys(models))
    repos = [load_preset(name).repo for name in models]
    if unknown := set(extras) - set(EXTRAS):
        raise InputError(f'There is no extra "{min(unknown)}". Choose from: {", ".join(EXTRAS)}.')
    glibc = glibc or platform.libc_ver()[1]
    if not re.fullmatch(r"2\.(1[7-9]|[2-9][0-9])", glibc):
        raise InputError("--glibc is a version such as 2.28, as  ldd --version  shows it on the target.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and a bundle overwrites nothing. Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft = Path(scratch, "bundle")
        snapshots = {}
        for name, repo in zip(models, repos, strict=True):
            progress(f"Packing {repo}, downloading from huggingface.co what is not here.")
            snapshots[repo] = _copy_weights(name, draft / "hub")
        progress("Downloading wheels from pip's index.")
        packed = _download(extras, int(glibc[2:]), draft / "wheels", Path(scratch))
        progress("Writing checksums.")
        python, glibc = "{}.{}".format(*sys.version_info), f"2.{max(wheel.glibc for wheel in packed)}"
        target = {"python": python, "machine": platform.machine(), "glibc": glibc}
        contents = {"dal": version(wheels.NAME), **target, "extras": sorted(set(extras)), "models": models}
        (draft / "bundle.json").write_text(json.dumps(contents, indent=1))
        shutil.copyfile(install.__file__, draft / "install.py")
        hashes = {path: install.sha256(path) for path in sorted(draft.rglob("*")) if path.is_file()}
        bill = draft / "sbom.cdx.json"
        bill.write_text(json.dumps(sbom.bill(packed, snapshots, hashes), indent=1))
        hashes[bill] = install.sha256(bill)
        lines = [f"{sha256}  {path.relative_to(draft)}\n" for path, sha256 in hashes.items()]
        (draft / install.SUMS).write_text("".join(lines))
        size = sum(path.stat().st_size for path in hashes)
        draft.rename(folder)
    digest = install.sha256(folder / install.SUMS)
    return Bundle(
        path=folder, sha256=digest, python=python, glibc=glibc, wheels=len(packed), models=models, bytes=size
    )


def _download(extras: Sequence[str], glibc: int, folder: Path, scratch: Path) -> list[wheels.Wheel]:
    own = f"{wheels.pack_self(scratch)}[{','.join(set(extras) - {'vllm'})}]".removesuffix("[]")
    packed = wheels.download([own, "pip"], wheels.installed_versions(), glibc, folder / "dal")
    if "vllm" in extras:  # It pins its own torch and much else, so it gets an environment to itself.
        needs = metadata(wheels.NAME).get_all("Requires-Dist", [])
        server = [need.partition(";")[0] for need in needs if need.startswith("vllm")]
        packed += wheels.download(server, [], glibc, folder / "vllm")
    return packed


def _copy_weights(name: str, hub: Path) -> Path:
    """Copy the weights as a Hugging Face cache without links, which removable media may not keep."""
    snapshot = (not weights.verify(name) and weights.locate(name)) or weights.pull(name)
    repo = snapshot.parents[1]
    for part in (snapshot, repo / "refs", repo / "trees"):
        shutil.copytree(part, hub / part.relative_to(repo.parent), copy_function=shutil.copyfile)
    return hub / snapshot.relative_to(repo.parent)
