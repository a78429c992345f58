"""The plumbing under everything: the ordered map, errors' fields and control groups."""

import pickle
import threading
import time

import pytest

from fastio._util import system
from fastio._util.threads import ordered_map
from fastio.cache import stores
from fastio.errors import AudioError, MissingDependencyError, OutageError


def test_results_keep_their_order_and_few_are_made_ahead():
    begun = []

    def slow_at_first(number):
        begun.append(number)
        time.sleep(0.02 if number == 0 else 0)
        return number

    results = ordered_map(slow_at_first, range(1000), 3, "test")
    assert [next(results) for _ in range(4)] == [0, 1, 2, 3]
    results.close()
    assert max(begun) < 10
    assert not [each for each in threading.enumerate() if each.name.startswith("fastio-test")]


@pytest.mark.parametrize("kind", [AudioError, OutageError, MissingDependencyError])
def test_an_errors_fields_survive_a_process_boundary(kind):
    error = kind("not found", "look again", path="https://host/a.wav?sig=x", kind="missing")
    error = pickle.loads(pickle.dumps(error))
    assert str(error) == "https://host/a.wav: not found\nlook again"
    assert (error.path, error.kind) == ("https://host/a.wav", "missing")
    assert error.cause == "not found\nlook again"


@pytest.mark.parametrize(
    ("own", "limited"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/step_0/memory.limit_in_bytes"),
        ("0::/", "memory.max"),
    ],
)
def test_a_memory_cache_stays_within_a_nested_control_group(tmp_path, monkeypatch, own, limited):
    (tmp_path / limited).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / limited).write_text(f"{256 << 20}\n")
    (tmp_path / "own").write_text(own + "\n")
    monkeypatch.setattr(system, "_CGROUP", tmp_path)
    monkeypatch.setattr(system, "_OWN_CGROUPS", tmp_path / "own")
    caps, arena = [], stores._core.Arena
    monkeypatch.setattr(stores._core, "Arena", lambda cap: caps.append(cap) or arena(cap))
    stores.Stores(None).named("audio")
    assert caps == [64 << 20]
