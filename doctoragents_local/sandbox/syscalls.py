"""The seccomp filter: the system calls that computing needs, and no others."""

import errno
import fcntl
import mmap
import os
import termios

from doctoragents_local.sandbox.messages import memory_file

# Refusals get error numbers that the kernel never uses. A library that is only probing catches an
# OSError and carries on; one that reaches the top says what was tried.
WRITE, SOCKET, PROGRAM, SIGNAL = range(1001, 1005)
ATTEMPTS = {
    WRITE: "write or change a file",
    SOCKET: "open a socket",
    PROGRAM: "start a program or process",
    SIGNAL: "signal or inspect a process",
}

REFUSED = {
    WRITE: """creat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink
        symlinkat mknod mknodat truncate ftruncate fallocate chmod fchmod fchmodat chown fchown lchown
        fchownat utime utimes utimensat futimesat setxattr lsetxattr fsetxattr removexattr lremovexattr
        fremovexattr""",
    SOCKET: "socket connect bind listen",
    PROGRAM: "execve execveat fork vfork",
    SIGNAL: """kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open pidfd_send_signal ptrace
        process_vm_readv process_vm_writev""",
}
ALLOWED = """read readv pread64 preadv write writev lseek close dup dup2 dup3 pipe pipe2 getdents64 getcwd
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat
    brk munmap mremap mprotect madvise futex set_robust_list rseq membarrier sched_yield sched_getaffinity
    getcpu poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group
    clock_gettime clock_getres gettimeofday time times nanosleep clock_nanosleep
    getpid getppid gettid getuid geteuid getgid getegid getrandom getrlimit getrusage uname sysinfo"""

CLONE_THREAD, CLONE_NAMESPACES = 0x10000, 0x7E020000
MAP_GROWSDOWN = 0x100
PR_SET_NAME = 15


def program() -> bytes | None:
    """Return the filter as BPF, or None where libseccomp is not installed."""
    try:
        import pyseccomp as seccomp
    except (RuntimeError, OSError):
        return None

    # ENOSYS makes libc fall back from calls whose arguments a filter cannot see (clone3, openat2).
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))

    def add(action: int, names: str, *conditions: object) -> None:
        for name in names.split():
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # Architectures differ.
                rules.add_rule(action, name, *conditions)

    def bits(argument: int, mask: int, value: int) -> object:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    def equal(argument: int, value: int) -> object:
        return seccomp.Arg(argument, seccomp.EQ, value)

    add(seccomp.ALLOW, ALLOWED)
    for number, names in REFUSED.items():
        add(seccomp.ERRNO(number), names)

    # Before its third version, Landlock lets a read-only open truncate.
    writing = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
    for name, flags in (("open", 1), ("openat", 2)):
        add(seccomp.ALLOW, name, bits(flags, sum(writing), 0))
        for flag in writing:
            add(seccomp.ERRNO(WRITE), name, bits(flags, flag, flag))

    add(seccomp.ALLOW, "clone", bits(0, CLONE_THREAD | CLONE_NAMESPACES, CLONE_THREAD))
    add(seccomp.ERRNO(PROGRAM), "clone", bits(0, CLONE_THREAD, 0))
    # RLIMIT_DATA counts neither shared memory nor stacks.
    add(seccomp.ALLOW, "mmap", bits(3, mmap.MAP_SHARED | MAP_GROWSDOWN, 0))
    add(seccomp.ALLOW, "mmap", bits(3, mmap.MAP_ANONYMOUS | MAP_GROWSDOWN, 0))
    add(seccomp.ALLOW, "prlimit64", equal(0, 0), equal(2, 0))  # Reading its own limits.
    add(seccomp.ALLOW, "prctl", equal(0, PR_SET_NAME))
    # Other requests could lock files, set their attributes, or have the kernel send a signal.
    for request in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC):
        add(seccomp.ALLOW, "fcntl", equal(1, request))
    for request in (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO):
        add(seccomp.ALLOW, "ioctl", equal(1, request))

    with memory_file() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
