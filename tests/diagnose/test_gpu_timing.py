"""CUDA timing, against a simulated stream and, where there is one, a real GPU."""

import time

import pytest
import torch

from fastio import monitor
from fastio.diagnose.recording import gpu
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_real_gpu(tmp_path):
    mask = torch.ones(4, 8, device="cuda").tril()
    watched = monitor(({"attention_mask": mask} for _ in slow_batches(0.02)), log=tmp_path / "log")
    for _ in watched:
        torch.cuda._sleep(400_000_000)
    verdict = watched.verdict()
    assert verdict.kinds == ["not_the_loader", "padding"]
    assert verdict.totals["padding"] == 1 - 10 / 32
    assert verdict.totals["gpu_peak_bytes"] > 0
