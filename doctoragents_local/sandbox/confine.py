"""What a process gives up, for good. Landlock and seccomp bind only the calling thread and later ones."""

import ctypes
import os
import resource
import signal
import struct
from pathlib import Path

from doctoragents_local.sandbox.messages import MAX_PRINTS, Plan

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
SECCOMP_MODE_FILTER = 2
CAPABILITY_VERSION, CAP_DAC_READ_SEARCH = 0x20080522, 1 << 2
MAX_OPEN_FILES = 256


def has_landlock() -> bool:
    """Whether the kernel offers Landlock."""
    from py_landlock import LandlockError, get_abi_version

    try:
        return get_abi_version() >= 1
    except (LandlockError, OSError):
        return False


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def confine(plan: Plan, inherited: int) -> None:
    """Apply the plan's limits and confinement to this process, which must be a fresh fork with one thread.

    `inherited` is the size of the server's data segment.
    """
    _prctl(PR_SET_DUMPABLE, 0)  # RLIMIT_CORE does not stop a dump that is piped to a crash reporter.
    for limit, size in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_DATA, inherited + plan.memory),
        (resource.RLIMIT_FSIZE, max(plan.max_result, MAX_PRINTS) + 1),
        (resource.RLIMIT_NOFILE, MAX_OPEN_FILES),
    ):
        ceiling = resource.getrlimit(limit)[1]
        lowest = size if ceiling == resource.RLIM_INFINITY else min(size, ceiling)
        resource.setrlimit(limit, (lowest, lowest))
    if plan.confinement == "none":
        return
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    if plan.confinement == "landlock":
        _landlock([Path(name) for name in plan.readable])
    _drop_capabilities()
    _seccomp(bytes.fromhex(plan.seccomp))


def _landlock(readable: list[Path]) -> None:
    from py_landlock import AccessFs, Landlock

    rules = Landlock(strict=False)  # What an old version lacks, seccomp covers.
    # threadpoolctl reads this. It stays open because /proc forgets the rule for a file that is not in use.
    maps = Path("/proc/self/maps").resolve()
    os.open(maps, os.O_PATH)
    for path in (*readable, maps):
        if path.exists() and not path.is_symlink():  # A link could lead into a private folder.
            listing = AccessFs.READ_DIR if path.is_dir() else AccessFs(0)
            rules.add_path_rule(path, access=AccessFs.READ_FILE | listing)
    rules.apply()


def _drop_capabilities() -> None:
    """Root keeps only the right to read libraries that another user owns."""
    header, held = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _libc("capget", header, held)
    kept = held[0] & CAP_DAC_READ_SEARCH
    _libc("capset", header, (ctypes.c_uint32 * 6)(kept, kept))


def _seccomp(program: bytes) -> None:
    code = ctypes.create_string_buffer(program)
    sock_fprog = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(code)))
    _prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(sock_fprog))


def _prctl(option: int, first: int, second: int = 0) -> None:
    _libc("prctl", option, *map(ctypes.c_ulong, (first, second, 0, 0)))


def _libc(function: str, *arguments: object) -> None:
    if ctypes.CDLL(None, use_errno=True)[function](*arguments) != 0:
        number = ctypes.get_errno()
        raise RuntimeError(f"The worker could not be confined: {function}: {os.strerror(number)}")
