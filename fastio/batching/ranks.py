"""Which share of the data is this process's. Nothing is cached: a process group may start late."""

import os
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

from fastio._util.system import allowed_cores, quota_cores
from fastio.batching.settings import checked_integer
from fastio.errors import SettingError

# (rank, world size), innermost launcher first. SLURM_NTASKS would not do: a batch script that
# runs a single process has it too.
_LAUNCHER_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_SIZE_VARIABLES = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
)
_SHELLS = ("bash", "sh", "zsh", "fish", "csh", "tcsh", "interactive")
_seen_group = threading.Event()


def check_ranks(rank: int | None, world_size: int | None) -> None:
    """Refuses arguments that no launcher could make valid."""
    if rank is not None:
        checked_integer("rank", rank, minimum=0)
    if world_size is not None:
        checked_integer("world_size", world_size, minimum=1)
    if rank is not None and world_size is not None and rank >= world_size:
        raise SettingError(f"rank={rank} must be less than world_size={world_size}")


def resolve_ranks(rank: int | None = None, world_size: int | None = None) -> tuple[int, int]:
    """(rank, world size) from the arguments, else torch.distributed, else the launcher."""
    if rank is None and world_size == 1:
        return 0, 1
    if rank is None or world_size is None:
        found_rank, found_size = _from_process_group() or _from_launcher() or (0, 1)
        if world_size not in (None, found_size):
            raise SettingError(
                f"world_size={world_size}, but this job has {found_size} process(es), so the rank "
                "is unknown; pass rank too"
            )
        rank, world_size = found_rank if rank is None else rank, found_size
    check_ranks(rank, world_size)
    return int(rank), int(world_size)


def job_size() -> int:
    """How many processes the job has. A launcher may say that before it says which this is."""
    group, launcher = _from_process_group(), _launcher()
    return group[1] if group else launcher[2] if launcher else 1


def has_process_group() -> bool:
    return _from_process_group() is not None


def has_left_process_group() -> bool:
    """Whether this process had a process group, and has destroyed it."""
    return not has_process_group() and _seen_group.is_set()


def local_world_size() -> int:
    """Ranks that share this machine's cores. If the launcher does not say, all are taken to."""
    for name in _LOCAL_SIZE_VARIABLES:
        if size := _variable(name):
            return size
    size = -(-job_size() // (_variable("SLURM_STEP_NUM_NODES") or 1))
    # A launcher that names only the node starts a rank for each of its GPUs, and hides none.
    if size > 1 and _variable("NODE_RANK") is not None and (torch := sys.modules.get("torch")):
        return min(size, int(torch.cuda.device_count()) or size)
    return size


def cores_per_rank() -> int:
    """This rank's share of the machine's usable cores."""
    ranks, own = local_world_size(), allowed_cores()
    # A launcher that binds each rank to cores of its own has divided them already.
    shared = own
    if ranks > 1 and (tasks := _slurm_tasks_on_node()) > 1:
        per_task = _variable("SLURM_CPUS_PER_TASK") or 0
        shared = per_task * tasks or _variable("SLURM_CPUS_ON_NODE") or os.cpu_count() or own
    elif ranks > 1:
        shared = max(own, allowed_cores(os.getppid()))
    return max(min(own, min(shared, quota_cores() or shared) // ranks), 1)


def _slurm_tasks_on_node() -> int:
    tasks = 1 if _is_in_slurm_shell() else _variable("SLURM_STEP_NUM_TASKS") or 1
    return -(-tasks // (_variable("SLURM_STEP_NUM_NODES") or 1))


def _is_in_slurm_shell() -> bool:
    """`srun -n8 --pty bash` announces eight tasks, but only the first runs what is typed."""
    is_interactive = "SLURM_PTY_PORT" in os.environ or os.environ.get("SLURM_JOB_NAME") in _SHELLS
    if not is_interactive or _variable("SLURM_PROCID"):
        return False
    # A step that is started from such a shell inherits those signs, but its task runs a program.
    with suppress(OSError):
        command = Path(f"/proc/{_variable('SLURM_TASK_PID')}/cmdline").read_bytes()
        return all(word.startswith(b"-") for word in command.split(b"\0")[1:] if word)
    return True


def _from_process_group() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")  # no group exists unless it was imported
    if distributed and distributed.is_available() and distributed.is_initialized():
        _seen_group.set()
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _launcher() -> tuple[str, str, int] | None:
    """The names of the innermost launcher's variables, and its world size."""
    for rank_name, size_name in _LAUNCHER_VARIABLES:
        size = _variable(size_name)
        if size is not None and not (rank_name == "SLURM_PROCID" and _is_in_slurm_shell()):
            return rank_name, size_name, size
    return None


def _from_launcher() -> tuple[int, int] | None:
    if (launcher := _launcher()) is None:
        return None
    rank_name, size_name, size = launcher
    rank = 0 if size == 1 else _variable(rank_name)
    if rank is None and not (node := _variable("NODE_RANK")):
        # Some launchers set no RANK. The process that will start the others has no LOCAL_RANK.
        rank = node if _variable("LOCAL_RANK") is None else _variable("LOCAL_RANK")
    if rank is None or rank >= size:
        raise SettingError(
            f"the environment has {size_name}={size} but no {rank_name} below it; start the "
            "process group first, or pass rank and world_size (world_size=1 for all the data)"
        )
    return rank, size


def _variable(name: str) -> int | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise SettingError(f"the environment has {name}={text!r}, which is not a count")
    return int(text)
