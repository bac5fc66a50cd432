"""Verify the bundle that this file is in, and install it. It needs Python alone, and no network."""

import argparse
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036 (RHEL 8's python3 is 3.6)
    sys.exit("Error: this Python is too old. Run the installer with the one that bundle.json names.")

SUMS = "SHA256SUMS"
# Python runs this as it starts, so that every user of the installation finds its weights.
SETTINGS = (
    "import os; os.environ.setdefault('HF_HUB_CACHE', {hub!a}); "
    "os.environ.setdefault('HF_HUB_OFFLINE', '1')\n"
)


class Refusal(Exception):
    pass


def sha256(path: Path) -> str:
    """Return the file's SHA-256 in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(bundle: Path, expected: str | None) -> None:
    """Refuse a bundle whose files differ from its checksums, or whose own checksum is not `expected`."""
    again = "Copy the bundle in again."
    if not (bundle / SUMS).is_file():
        raise Refusal(f"{SUMS} is missing.\n{again}")
    if expected is not None and sha256(bundle / SUMS) != expected.strip().lower():
        raise Refusal(f"This is not the bundle whose checksum you gave.\n{again}")
    lines = (bundle / SUMS).read_text(errors="replace").splitlines()
    listed = {line[66:]: line[:64] for line in lines}
    present = {str(path.relative_to(bundle)) for path in bundle.rglob("*") if not path.is_dir()} - {SUMS}
    problems = [f"{name!a} is missing" for name in sorted(listed.keys() - present)]
    problems += [f"{name!a} was added" for name in sorted(present - listed.keys())]
    both = sorted(present & listed.keys())
    problems += [f"{name!a} has changed" for name in both if sha256(bundle / name) != listed[name]]
    if problems:
        more = f", and {len(problems) - 5} more" if len(problems) > 5 else ""
        raise Refusal(f"The bundle is damaged: {', '.join(problems[:5])}{more}.\n{again}")


def check_host(bundle: Path) -> None:
    """Refuse a host whose Python, processor or glibc the bundle was not made for."""
    wanted = json.loads((bundle / "bundle.json").read_text())
    python, glibc = "{}.{}".format(*sys.version_info), platform.libc_ver()[1]
    if python != wanted["python"]:
        raise Refusal(
            f"The bundle is for Python {wanted['python']}, and this is {python}.\n"
            f"Run the installer with python{wanted['python']}, or make the bundle with {python}."
        )
    if platform.machine() != wanted["machine"]:
        raise Refusal(f"The bundle is for {wanted['machine']}.\nMake it on an {platform.machine()} machine.")
    if not glibc or int(glibc.split(".")[1]) < int(wanted["glibc"][2:]):
        raise Refusal(
            f"The bundle needs glibc {wanted['glibc']}, and this machine has {glibc or 'none'}.\n"
            f"Make it again with  --glibc {glibc}"
        )


def install(bundle: Path, prefix: Path) -> None:
    """Install the bundle in `prefix`, whole or not at all. It is built in place, since it cannot be moved."""
    if prefix.exists() and (prefix.is_file() or any(prefix.iterdir())):
        raise Refusal(f"{prefix} is not empty, and the installer overwrites nothing.\nName a new folder.")
    os.umask(0o022)  # Nothing here is patient data, and the service's user must be able to read it.
    prefix.mkdir(parents=True, exist_ok=True)
    try:
        [pip] = bundle.glob("wheels/dal/pip-*.whl")
        _environment(bundle / "wheels/dal", prefix, pip)
        if (bundle / "wheels/vllm").is_dir():
            _environment(bundle / "wheels/vllm", prefix / "vllm", pip)
            (prefix / "bin/vllm").symlink_to("../vllm/bin/vllm")
        for file in bundle.glob("hub/**/*"):  # without the modes of the medium
            if file.is_file():
                copy = prefix / file.relative_to(bundle)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        if (prefix / "hub").is_dir():
            [packages] = prefix.glob("lib/*/site-packages")
            (packages / "dal_bundle.pth").write_text(SETTINGS.format(hub=str(prefix / "hub")))
        for name in ("bundle.json", "sbom.cdx.json"):
            shutil.copyfile(bundle / name, prefix / name)
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        raise


def _environment(wheels: Path, prefix: Path, pip: Path) -> None:
    venv.create(prefix, symlinks=True)
    # No setting of this machine's may point pip at an index.
    environment = {"PATH": os.defpath, "PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
    files = sorted(map(str, wheels.glob("*.whl")))
    for words in (["install", "--quiet", "--no-index", "--no-deps", "--no-cache-dir", *files], ["check"]):
        command = [str(prefix / "bin/python"), "-I", f"{pip}/pip", *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            reason = (done.stdout + done.stderr).strip().rpartition("\n")[2]
            raise Refusal(f"pip failed: {reason}\nNothing was installed.")


def main() -> None:
    """Verify the bundle, and install it if the command line names a folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="?", type=Path, help="a new folder; without it, only verify")
    parser.add_argument("--sha256", help="the checksum that `dal bundle` printed")
    given, bundle = parser.parse_args(), Path(__file__).resolve().parent
    try:
        verify(bundle, given.sha256)
        print(f"The bundle is whole. Its checksum is {sha256(bundle / SUMS)}", flush=True)
        check_host(bundle)
        if given.prefix:
            prefix = given.prefix.resolve()
            if prefix.is_relative_to(bundle):
                raise Refusal("The bundle must stay as it is.\nName a folder outside it.")
            install(bundle, prefix)
            print(f"Installed. Next:  {prefix / 'bin/dal'} doctor")
    except (Refusal, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Nothing was installed.")


if __name__ == "__main__":
    main()
