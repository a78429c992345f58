"""CUDA timing, against a simulated stream. tests/gpu has the same on a real one."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from fastio import monitor
from fastio.diagnose.recording import gpu
from fastio.diagnose.recording.batches import find_padded
from tests.diagnose.loops import records


class SimulatedCuda:
    """One stream that works through what it is given while the host goes on."""

    def __init__(self):
        self.busy_until = 0.0
        self.synchronized = 0

    def launch(self, seconds):
        self.busy_until = max(self.busy_until, time.perf_counter()) + seconds

    def Event(self, enable_timing):
        return SimulatedEvent(self)

    def memory_stats_as_nested_dict(self):
        sizes = {"all": {"current": 5, "peak": 6}}
        return {"allocated_bytes": sizes, "reserved_bytes": sizes, "num_alloc_retries": 7}

    def memory_reserved(self):
        return 5

    def mem_get_info(self):
        return 95, 120

    def utilization(self):
        raise ModuleNotFoundError("pynvml")


class SimulatedEvent:
    def __init__(self, cuda):
        self.cuda = cuda

    def record(self):
        self.time = max(self.cuda.busy_until, time.perf_counter())

    def query(self):
        return time.perf_counter() >= self.time

    def synchronize(self):
        self.cuda.synchronized += 1
        time.sleep(max(self.time - time.perf_counter(), 0))

    def elapsed_time(self, later):
        assert later.query()
        return 1000 * (later.time - self.time)


def slow_batches(seconds):
    for number in range(8):
        time.sleep(seconds)
        yield number


@pytest.mark.parametrize(
    ("wait", "work", "kind"), [(0.03, 0.2, "not_the_loader"), (0.1, 0.01, "starved")]
)
def test_only_waits_that_idle_the_stream_count(monkeypatch, tmp_path, wait, work, kind):
    cuda = SimulatedCuda()
    monkeypatch.setattr(gpu, "active_cuda", lambda: cuda)
    watched = monitor(slow_batches(wait), log=tmp_path / "run.jsonl")
    for _ in watched:
        cuda.launch(work)
        assert cuda.synchronized == 0
    verdict, steps = watched.verdict(), records(tmp_path / "run.jsonl")
    assert verdict.kinds == [kind]
    assert all(step["gpu_step_seconds"] >= 0.999 * work for step in steps)
    assert (len(steps), steps[0]["gpu_limit_bytes"], steps[0]["gpu_alloc_retries"]) == (8, 100, 0)
    assert "nvidia-ml-py" in " ".join(verdict.notes)


def test_lengths_from_a_gpu_are_read_only_after_their_copy(monkeypatch):
    on_host = torch.zeros(2, dtype=torch.int64)
    arrival = SimpleNamespace(synchronize=lambda: on_host.copy_(torch.tensor([8, 3])))
    streams = {"cuda:1": SimpleNamespace(record_event=lambda: arrival)}
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    lengths = SimpleNamespace(is_cuda=True, device="cuda:1", ndim=1, shape=(2,))
    lengths.to = lambda device, non_blocking: on_host
    assert find_padded({"audio": torch.ones(2, 8), "audio_lens": lengths}).sizes() == (11, 16)


def test_the_monitor_watches_the_loaders_gpu(monkeypatch, tmp_path):
    cuda, current, used = SimulatedCuda(), [None], set()

    @contextmanager
    def made_current(device):
        current.append(device)
        yield
        current.pop()

    def noting(function):
        return lambda *arguments: used.add(current[-1]) or function(*arguments)

    class OnGpu1(list):
        device = torch.device("cuda:1")

    monkeypatch.setattr(gpu, "made_current", made_current)
    monkeypatch.setattr(gpu, "active_cuda", noting(lambda: cuda))
    monkeypatch.setattr(SimulatedEvent, "record", noting(SimulatedEvent.record))
    for name in ("memory_stats_as_nested_dict", "mem_get_info", "utilization"):
        setattr(cuda, name, noting(getattr(cuda, name)))
    assert list(monitor(OnGpu1(range(3)), log=tmp_path / "run.jsonl")) == [0, 1, 2]
    assert used == {OnGpu1.device}
