"""What the machine offers: cores, memory, a cache folder and optional packages."""

import importlib
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from fastio.errors import MissingDependencyError

_CGROUP = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Cores that this process may use. Containers often see many more than their quota."""
    cores = allowed_cores()
    return min(cores, quota_cores() or cores)


def allowed_cores(process: int = 0) -> int:
    """The cores that a process, by default this one, may be scheduled on."""
    with suppress(AttributeError, OSError):
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def quota_cores() -> int | None:
    """The tightest CPU quota of this process's control group and the groups above it."""
    quotas = []
    for folder in control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if quota.isdigit():  # No quota reads "max" or "-1".
                    quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


def usable_memory_bytes() -> int:
    """Containers and Slurm jobs often see much more than their limit."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit_bytes for _, limit_bytes in memory_limits())])


def memory_limits() -> Iterator[tuple[Path, int]]:
    """Each control group that limits this process's memory, with its limit in bytes."""
    for folder in control_groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # Without a limit it says "max", or nearly 2^63.
                if (limit_bytes := int((folder / name).read_text())) < 1 << 60:
                    yield folder, limit_bytes


def control_groups(controller: str) -> Iterator[Path]:
    """The folders whose limits may apply to this process, in cgroups version 1 or 2."""
    yield from (_CGROUP, _CGROUP / controller)  # A container sees its own group as the root.
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                for each in (group, *group.parents)[:-1]:
                    yield _CGROUP / controllers / each


def user_cache_folder() -> Path:
    """Where durations, indexes and tokens are remembered. It may not exist yet."""
    if chosen := os.environ.get("FASTIO_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fastio"


def import_optional(module: str, *, package: str, purpose: str) -> ModuleType:
    """Import `module`, or say how to install the `package` that `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs the {package} package ({error}); install it: pip install {package}"
        ) from error
