"""Wheels: this installation of dal packed as one, and those that it needs."""

import base64
import hashlib
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from email import message_from_bytes
from email.message import Message
from importlib.metadata import distribution, distributions
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from doctoragents_local.errors import DalError

NAME = "doctoragents-local"
PACKAGE = Path(__file__).parents[1]
WHEEL = "Wheel-Version: 1.0\nGenerator: dal\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Wheel:
    """A wheel's file and its metadata."""

    path: Path
    metadata: Message

    @classmethod
    def read(cls, path: Path) -> "Wheel":
        """Read the metadata of the wheel at `path`."""
        with ZipFile(path) as archive:
            [name] = (
                n for n in archive.namelist() if n.count("/") == 1 and n.endswith(".dist-info/METADATA")
            )
            return cls(path, message_from_bytes(archive.read(name)))

    @property
    def glibc(self) -> int:
        """The N of the oldest glibc 2.N that it runs on. Python itself needs 2.17."""
        return max(17, min(map(int, re.findall(r"manylinux_2_(\d+)", self.path.name)), default=0))


def pack_self(folder: Path) -> Path:
    """Pack the running code as a wheel in `folder`, however it was installed. No checkout is needed."""
    installed = distribution(NAME)
    stem = f"{PACKAGE.name}-{installed.version}"
    files = {
        f"{PACKAGE.name}/{file.relative_to(PACKAGE)}": file.read_bytes()
        for top in sorted(PACKAGE.iterdir())  # In a checkout, some of these are links.
        for file in (top, *sorted(top.rglob("*")))
        if file.is_file() and "__pycache__" not in file.parts
    }
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = WHEEL.encode()
    record = "".join(f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items())
    files[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    path = folder / f"{stem}-py3-none-any.whl"
    with ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)  # undated, so always the same bytes
    return path


def installed_versions() -> list[str]:
    """Return a pin for each installed library, without build tags such as +cpu, which an index may lack."""
    found = {dist.name: str(dist.version).partition("+")[0] for dist in reversed(list(distributions()))}
    return [f"{name}=={version}" for name, version in found.items() if name not in (NAME, "pip", None)]


def download(requirements: Sequence[str], pins: Sequence[str], glibc: int, folder: Path) -> list[Wheel]:
    """Download wheels for this Python and processor that run on glibc 2.`glibc`."""
    tags = [f"manylinux_2_{minor}" for minor in range(glibc, 4, -1)] + ["manylinux2014"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        constraints.write("\n".join(pins))
        constraints.flush()
        command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:"]
        command += [f"--platform={tag}_{platform.machine()}" for tag in tags]
        command += [f"--constraint={constraints.name}", f"--dest={folder}", *requirements]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        reason = next((line for line in lines if line.startswith("ERROR")), "".join(lines[-1:]))
        if pinned := re.findall(r"The user requested \(constraint\) (.*==[^,\s]*)", done.stdout):
            reason = f"None was found for {pinned[-1].strip()} on glibc 2.{glibc}."
        raise DalError(
            f"pip could not download the wheels. {reason[:300]}\n"
            "Check that pip reaches its index, raise --glibc, or leave out the extra that needs the package."
        )
    return [Wheel.read(path) for path in sorted(folder.glob("*.whl"))]


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
