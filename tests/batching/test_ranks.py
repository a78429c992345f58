"""Finding the rank, and sharing out the rows."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import psutil
import pytest

from fastio import BucketSampler, Loader
from fastio._util import system as _system
from fastio.batching.ranks import cores_per_rank, local_world_size, resolve_ranks
from fastio.errors import SettingError
from tests.batching.measures import on_ranks, rows_of, speech_like
from tests.loading.helpers import eventually

SECONDS = speech_like(101)[:, 0]

GROUP_MEMBER = """
import json, sys
import torch.distributed as dist
from fastio import BucketSampler

store, rank, lengths = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])

def seed_of_rank_0():
    seeds = [100 + rank]
    dist.broadcast_object_list(seeds)
    return seeds[0]

sampler = BucketSampler(lengths, max_batch_length=60, seed=seed_of_rank_0)
len(sampler)
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=3)
batches = []
for batch in sampler:
    dist.barrier()
    batches.append(batch)
print(json.dumps([len(sampler), batches]))
dist.destroy_process_group()
"""


@pytest.fixture
def launch_with(monkeypatch):
    def set_variables(variables):
        for assignment in variables.split():
            monkeypatch.setenv(*assignment.split("="))

    return set_variables


def test_a_sampler_built_and_measured_before_the_process_group_is_sharded(tmp_path):
    command = [sys.executable, "-c", GROUP_MEMBER, (tmp_path / "store").as_uri()]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    members = [
        subprocess.Popen(
            [*command, str(rank), json.dumps(SECONDS.tolist())],
            stdout=subprocess.PIPE,
            env=environment,
        )
        for rank in range(3)
    ]
    try:
        outputs = [member.communicate(timeout=120)[0].splitlines()[-1] for member in members]
    finally:
        for member in members:
            member.kill()
    expected = on_ranks(SECONDS, 3, max_batch_length=60, seed=100)
    assert list(map(json.loads, outputs)) == [[len(rank), list(rank)] for rank in expected]


@pytest.mark.parametrize("world_size", [2, 3])
@pytest.mark.parametrize("limit", [{"batch_size": 2}, {"batch_size": 16}, {"max_batch_length": 60}])
def test_101_rows_come_once_in_equal_steps(world_size, limit):
    plans = [list(rank) for rank in on_ranks(SECONDS, world_size, **limit)]
    assert len({len(plan) for plan in plans}) == 1
    assert sorted(rows_of(*plans)) == list(range(101))
    if size := limit.get("batch_size"):
        assert len(plans[0]) == np.ceil(np.ceil(101 / world_size) / size)


def test_fewer_rows_than_ranks():
    filled = on_ranks([3, 1], 5, batch_size=4)
    assert [rank.plan(0).repeated_rows for rank in filled] == [3] * 5
    assert [len(rows_of(rank)) for rank in filled] == [1] * 5
    allowed = on_ranks([3, 1], 5, batch_size=4, uneven="allow")
    assert [len(rank) for rank in allowed] == [1, 1, 0, 0, 0]
    assert sorted(rows_of(*allowed)) == [0, 1]


def test_repeats_come_in_the_last_step_of_the_highest_ranks():
    first, second, third = (list(rank) for rank in on_ranks(SECONDS[:100], 3, batch_size=1))
    assert sorted(rows_of(first, second[:-1], third[:-1])) == list(range(100))


@pytest.mark.parametrize("case", range(100))
def test_rows_repeat_only_if_no_packing_avoids_it(case):
    rng = np.random.default_rng(case)
    lengths = rng.choice([1, 3, 5, 8, 10], rng.integers(1, 14))
    world_size = int(rng.integers(2, 9))
    left, fewest_batches = sorted(lengths, reverse=True), 0
    while left:
        left, fewest_batches = left[10 // left[0] :], fewest_batches + 1
    needed = -(-fewest_batches // world_size) * world_size
    sampler = BucketSampler(lengths, max_batch_length=10, rank=0, world_size=world_size)
    assert sampler.plan(0).repeated_rows == max(needed - len(lengths), 0)


@pytest.mark.parametrize(
    ("variables", "ranks", "local"),
    [
        ("", (0, 1), 1),
        ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", (5, 8), 4),
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2", (1, 2), 2),
        ("NODE_RANK=0 WORLD_SIZE=2", (0, 2), 2),
        ("RANK=9 WORLD_SIZE=64 LOCAL_SIZE=8", (9, 64), 8),
        ("RANK=9 WORLD_SIZE=64 MPI_LOCALNRANKS=4", (9, 64), 4),
        ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2", (2, 4), 2),
        ("SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NUM_NODES=2", (3, 6), 3),
        ("SLURM_PROCID=0 SLURM_NTASKS=6", (0, 1), 1),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 RANK=1 WORLD_SIZE=2", (1, 2), 2),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000", (0, 1), 1),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_NAME=bash", (0, 1), 1),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_NAME=bash", (1, 8), 8),
        (
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000 RANK=1 WORLD_SIZE=2",
            (1, 2),
            2,
        ),
    ],
)
def test_launchers(launch_with, variables, ranks, local):
    sampler = BucketSampler(SECONDS, batch_size=4)
    assert len(sampler) == 26
    launch_with(variables)
    assert (sampler.rank, sampler.world_size) == ranks
    assert list(sampler) == list(on_ranks(SECONDS, ranks[1], batch_size=4)[ranks[0]])
    assert local_world_size() == local


@pytest.mark.parametrize(
    ("task", "ranks"), [(["sh"], (0, 1)), (["sh", "-s"], (0, 1)), (["sh", "-c", "read x"], (0, 8))]
)
def test_a_step_started_from_a_slurm_shell_is_sharded_but_the_shell_is_not(
    launch_with, task, ranks
):
    with subprocess.Popen(task, stdin=subprocess.PIPE) as process:
        assert eventually(lambda: psutil.Process(process.pid).cmdline() == task)
        launch_with("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000")
        launch_with(f"SLURM_TASK_PID={process.pid}")
        assert resolve_ranks() == ranks


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    """Lays out control groups: this process's line, and the text of each file."""
    monkeypatch.setattr(_system, "_CGROUP", tmp_path)
    monkeypatch.setattr(_system, "_OWN_CGROUPS", tmp_path / "own")

    def write(line, files):
        for name, text in {"own": line, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


SRUN = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=8 "


@pytest.mark.parametrize(
    ("variables", "own", "launchers", "quota", "share"),
    [
        (SRUN + "SLURM_CPUS_PER_TASK=12", 12, 96, None, 12),
        (SRUN + "SLURM_CPUS_PER_TASK=12 RANK=3 WORLD_SIZE=8 LOCAL_WORLD_SIZE=8", 12, 12, None, 12),
        (SRUN, 12, 12, None, 12),
        (SRUN + "SLURM_CPUS_ON_NODE=32", 32, 96, None, 4),
        (SRUN + "SLURM_CPUS_PER_TASK=12", 12, 96, 16, 2),
        (SRUN + "SLURM_STEP_NUM_NODES=8 RANK=3 WORLD_SIZE=32 LOCAL_WORLD_SIZE=4", 48, 48, None, 12),
        ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=8", 12, 96, None, 12),
        ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=8", 48, 96, None, 12),
        ("RANK=0 WORLD_SIZE=8", 16, 16, None, 2),
        ("RANK=0 WORLD_SIZE=8", 4, 4, None, 1),
        ("", 12, 96, None, 12),
    ],
)
def test_cores_are_divided_among_ranks_once(
    launch_with, monkeypatch, control_groups, variables, own, launchers, quota, share
):
    launch_with(variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launchers if pid else own))
    control_groups("0::/", {"cpu.max": f"{quota or 'max'} 1"})
    assert cores_per_rank() == share


@pytest.mark.parametrize(
    ("line", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "200000 100000"}, 2),
        ("0::/a/b", {"other/cpu.max": "100000 100000"}, 96),
        ("0::/seen/from/the/host", {"cpu.max": "400000 100000"}, 4),
        (
            "5:memory:/m\n4:cpu,cpuacct:/a/b",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": 500000,
                "cpu,cpuacct/a/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/a/b/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/a/b/cpu.cfs_period_us": 100000,
            },
            5,
        ),
    ],
)
def test_the_tightest_quota_above_the_process_counts(
    monkeypatch, control_groups, line, files, cores
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(96))
    control_groups(line, files)
    assert _system.usable_cores() == cores


def test_arguments_come_before_the_launcher(launch_with):
    launch_with("RANK=2 WORLD_SIZE=4")
    assert resolve_ranks(None, 1) == (0, 1)
    assert resolve_ranks(1, 2) == (1, 2)
    assert resolve_ranks(None, 4) == (2, 4)
    assert resolve_ranks(3, None) == (3, 4)
    with pytest.raises(SettingError, match="pass rank too"):
        resolve_ranks(None, 2)
    with pytest.raises(SettingError, match="rank=4 must be less than world_size=4"):
        resolve_ranks(4, None)


@pytest.mark.parametrize(
    "variables",
    [
        "WORLD_SIZE=2",
        "WORLD_SIZE=2 RANK=2",
        "WORLD_SIZE=two RANK=0",
        "WORLD_SIZE=4 NODE_RANK=1 LOCAL_RANK=0",
    ],
)
def test_an_unclear_environment_is_refused(launch_with, variables):
    launch_with(variables)
    with pytest.raises(SettingError, match="WORLD_SIZE="):
        resolve_ranks()


@pytest.mark.parametrize("variables", ["NODE_RANK=1", "NODE_RANK=1 LOCAL_RANK=3"])
def test_a_loader_is_made_before_a_later_node_knows_its_ranks(launch_with, monkeypatch, variables):
    launch_with(f"WORLD_SIZE=16 {variables}")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 8)
    options = {"lengths": range(32), "batch_size": 2, "threads": True}
    loader = Loader(range(32), **options)
    assert (local_world_size(), len(loader)) == (8, 1)
    with pytest.raises(SettingError, match="pass rank and world_size"):
        list(loader)
    assert len(list(Loader(range(32), **options, rank=11, world_size=16))) == 1
    assert len(list(Loader(range(32), **options, world_size=1))) == 16
    launch_with("RANK=11")
    assert len(list(loader)) == 1


def test_a_length_that_was_read_before_the_other_ranks_started_is_refused(launch_with):
    measured, tested = (Loader(range(32), 2, lengths=range(32)) for _ in range(2))
    assert len(measured) == 16
    assert tested
    copy = pickle.loads(pickle.dumps(measured))
    launch_with("LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=2")
    for loader in (measured, copy):
        assert len(loader) == 8
        with pytest.raises(SettingError, match=r"when 1 rank\(s\) shared the rows, and now 2"):
            next(iter(loader))
    assert len(list(tested)) == 8
