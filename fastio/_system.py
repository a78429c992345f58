"""What the machine offers: cores, a cache folder and optional packages."""

import importlib
import math
import os
from pathlib import Path
from types import ModuleType

from fastio.errors import MissingDependencyError

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Cores that this process may use. Containers often see many more than their quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores, _quota_cores() or cores)


def _quota_cores() -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
        except (OSError, ValueError):
            continue
        return math.ceil(int(quota) / int(period)) if quota.isdigit() else None
    return None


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
