"""For kernels without Landlock: the fork server lives in a file system that holds only libraries."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path


def command(libraries: Sequence[Path], readable: Sequence[Path]) -> list[str] | None:
    """Return what to put before the server's command, or None where bubblewrap cannot run."""
    if not (program := shutil.which("bwrap")):
        return None
    # No process folders of /proc are mounted and seccomp refuses every call that names a process, so
    # workers cannot reach each other. The server needs the host's process numbers to watch their memory.
    words = [program, "--die-with-parent", "--unshare-user-try", "--unshare-net", "--unshare-ipc"]
    words += ["--unshare-uts", "--cap-drop", "ALL"]
    mounts = {path for path in readable if not path.is_symlink()}
    for path in sorted(mounts):
        words += ["--dev-bind" if path.is_char_device() else "--ro-bind", str(path), str(path)]
    for link in sorted({link for path in (*libraries, *readable) for link in _links(path)}):
        if mounts.isdisjoint(link.parents):
            words += ["--symlink", str(link.readlink()), str(link)]
    words += ["--remount-ro", "/", "--chdir", "/"]
    probe = subprocess.run([*words, sys.executable, "--version"], capture_output=True, check=False)
    return words if probe.returncode == 0 else None


def _links(path: Path) -> Iterator[Path]:
    """Every symbolic link that is followed on the way to `path`."""
    for step in (path, *path.parents):
        if step.is_symlink() and step.exists():
            folder = step.parent.resolve()
            yield folder / step.name
            yield from _links(folder / step.readlink())
