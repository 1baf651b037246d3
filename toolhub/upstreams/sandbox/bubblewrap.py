"""Builds the bubblewrap command that runs a program in a sandbox."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from django.utils.translation import gettext as _

from toolhub.upstreams.outcomes import NoResponseError
from toolhub.upstreams.sandbox.settings import Sandbox

SCRATCH_DIRECTORY = "/scratch"
_NOBODY_ID = "65534"
_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM_PATHS = (
    *(f"{root}/{name}" for root in ("", "/usr", "/usr/local") for name in ("bin", "lib", "lib64")),
    *("/usr/share/zoneinfo", "/usr/share/nodejs", "/etc/alternatives", "/etc/ld.so.cache"),
)
_NETWORK_PATHS = ("/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/ssl/certs", "/usr/share/ca-certificates")
_is_sandbox_verified = False


class SandboxUnavailable(NoResponseError):
    def __init__(self, detail: str) -> None:
        message = _("This tool needs a sandbox, and none is available. An administrator should run “toolhub doctor”.")
        super().__init__(message, sent=False, transient=False, detail=detail)


def require_sandbox() -> None:
    global _is_sandbox_verified
    if _is_sandbox_verified:
        return
    probe = subprocess.run(
        build_sandbox_command(["true"], Sandbox()), capture_output=True, text=True, timeout=10, check=False
    )
    if probe.returncode:
        hint = _("It needs bubblewrap 0.8 or newer, util-linux, and a kernel or container that allows user namespaces.")
        raise SandboxUnavailable(f"{probe.stderr.strip()[:200]} {hint}")
    _is_sandbox_verified = True


def build_sandbox_command(
    command: Sequence[str],
    sandbox: Sandbox,
    *,
    extra_read_paths: Iterable[str] = (),
    cwd: str | None = None,
    reserves_address_space: bool = False,
) -> list[str]:
    """Wrap `command` in bubblewrap, with `extra_read_paths` mounted read-only.

    With `reserves_address_space`, which Node needs, the memory limit is RLIMIT_DATA instead of RLIMIT_AS.
    """
    if not (bwrap := shutil.which("bwrap")):
        raise SandboxUnavailable(
            _("Install bubblewrap, for example with “apt install bubblewrap”. It runs on Linux only.")
        )
    system_paths = [*_SYSTEM_PATHS, *(_NETWORK_PATHS if sandbox.network else ())]
    mounts = [
        *_build_mount_arguments("--ro-bind-try", system_paths),
        *_build_mount_arguments("--ro-bind", [*extra_read_paths, *sandbox.read]),
        *_build_mount_arguments("--bind", sandbox.write),
    ]
    disk_bytes = sandbox.disk_mb << 20
    inner_command = [
        *(bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"),
        *(["--share-net"] if sandbox.network else []),
        *("--hostname", "sandbox", "--uid", _NOBODY_ID, "--gid", _NOBODY_ID, "--proc", "/proc", "--dev", "/dev"),
        *("--size", str(disk_bytes), "--tmpfs", SCRATCH_DIRECTORY, "--size", str(1 << 20), "--tmpfs", "/dev/shm"),
        *mounts,
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", cwd or SCRATCH_DIRECTORY),
        *(argument for name in ("USER", "LOGNAME", "SHELL", "TERM") for argument in ("--unsetenv", name)),
        *("--setenv", "HOME", SCRATCH_DIRECTORY, "--setenv", "TMPDIR", SCRATCH_DIRECTORY, "--setenv", "PATH", _PATH),
        *(
            "prlimit",
            f"--{'data' if reserves_address_space else 'as'}={sandbox.memory_mb << 20}",
            f"--nproc={sandbox.processes}",
        ),
        *(f"--fsize={disk_bytes}", "--nofile=256", "--core=0", "--", *command),
    ]
    if os.geteuid():
        return inner_command
    # RLIMIT_NPROC does not apply to root. An outer sandbox makes the directories accessible, then switches to nobody.
    return [
        *(bwrap, "--die-with-parent", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"),
        *("--bind", "/proc", "/proc", "--dev", "/dev", "--dir", "/tmp"),
        *(
            argument
            for path in (*system_paths, *extra_read_paths, *sandbox.read, *sandbox.write, bwrap)
            for argument in _build_parent_directory_arguments(path)
        ),
        *mounts,
        *_build_mount_arguments("--ro-bind", [bwrap]),
        *("/usr/bin/setpriv", "--reuid", _NOBODY_ID, "--regid", _NOBODY_ID, "--clear-groups", *inner_command),
    ]


def _build_mount_arguments(option: str, paths: Iterable[str]) -> list[str]:
    return [argument for path in paths for argument in (option, path, path)]


def _build_parent_directory_arguments(path: str) -> list[str]:
    """Create the parent of `path` with mode 0755. By default, bubblewrap would make it accessible only to root."""
    return ["--perms", "0755", "--dir", str(Path(path).parent)]
