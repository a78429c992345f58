import json
import subprocess
import sys

import pytest
import torch

from fastio.bench import routes
from fastio.bench.comparison import describe, largest_difference
from fastio.bench.steps import Clock, run_steps
from fastio.cli import main
from fastio.errors import FastioError
from fastio.loader.device.backends import Backend
from tests.loading.helpers import write_clips


def fastio(*arguments):
    command = [sys.executable, "-m", "fastio", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("own_corpus", [False, True])
def test_bench_checks_and_times_both_loaders(own_corpus, tmp_path):
    write_clips(tmp_path, 9, rate=8000, suffix="flac", channels=2)
    done = fastio("bench", *[tmp_path] * own_corpus, "--clips", 6, "--rounds", 2, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["task"], result["clips"]) == ("asr" if own_corpus else "tts", 6)
    assert [len(rates) for rates in result["audio_seconds_per_second"].values()] == [2, 2]
    assert result["largest_difference"] > 0
    assert f"{result['speedup']:.1f}x" in describe(result)


@pytest.mark.parametrize("theirs", [torch.ones(2), torch.zeros(3), torch.full((2,), torch.nan)])
def test_bench_refuses_to_time_loaders_that_disagree(theirs):
    with pytest.raises(FastioError, match="disagree on 'mel'"):
        largest_difference([{"mel": torch.zeros(2), "ids": ["a"]}], [{"mel": theirs}])


@pytest.fixture
def bench(monkeypatch, capsys):
    """Runs the command in this process. Gives its exit message, if any, and what it printed."""

    monkeypatch.setattr(sys.modules["fastio.cli.bench"], "_STEPS_PER_ROUND", 3)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fastio", "bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().out

    return run


SMALL = ("--device", "cpu", "--clips", 5, "--batch-size", 1, "--rounds", 1, "--step-ms", 1)


def test_bench_checks_and_times_each_route_to_a_device(bench):
    code, printed = bench(*SMALL, "--task", "tts", "--json")
    result = json.loads(printed)
    assert (code, result["device"], [*result["routes"]]) == (0, "cpu", ["native", "torch", "dali"])
    for name, route in result["routes"].items():
        assert route["faults"] == []
        assert [*route["largest_difference"]] == ["none", "copies", "steps"]
        assert (max(route["largest_difference"].values()) == 0) == (name == "native")
    for timing in (result["dataloader"], *result["routes"].values()):
        assert timing["steps"] == 3 and 0 < timing["idle_share"] < 1
        assert timing["cpu_seconds_per_step"] > 0
    assert f"fastest route is backend={result['fastest']!r}" in routes.describe(result)


def test_bench_fails_on_a_wrong_value_and_still_reports_the_other_routes(bench, monkeypatch):
    compute, calls = Backend.compute, []

    def spoil_a_stalled_batch(backend, decoded):
        batch = compute(backend, decoded)
        calls.append(backend)
        if len(calls) == 4:
            batch["mel"][0, 0, 0] += 0.02
        return batch

    monkeypatch.setattr(Backend, "compute", spoil_a_stalled_batch)
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    code, printed = bench(*SMALL)
    assert "do not use backend='torch' on cpu: with the copies stalled, 'mel' of batch 1" in code
    assert "WRONG" in printed and "not run: backend='dali' needs" in printed
    assert "fastest route is backend='native'" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "cuda:99"], "--device 'cuda:99' is not available"),
        (["--device", "gpu"], "is not a device"),
        (["--device", "meta"], "cpu, cuda or cuda:N"),
        (["--step-ms", 5], "goes with --device"),
        (["--device", "cpu", "--step-ms", "nan"], "1 to 1000 milliseconds"),
    ],
)
def test_bench_refuses_a_device_that_it_cannot_use_in_one_line(bench, arguments, message):
    code, printed = bench(*arguments)
    assert message in code and "\n" not in code and not printed


def test_the_idle_share_is_the_time_between_steps():
    class Virtual(Clock):
        now = 0.0

        def occupy(self, seconds):
            self.now += seconds

        def mark(self):
            return self.now

    clock = Virtual(torch.device("cpu"))

    def batches():
        clock.now += 100  # Starting up does not count.
        while True:
            clock.now += 1
            yield

    result = run_steps(batches(), clock, 10, 3.0, cpu_seconds=lambda: clock.now / 2)
    assert result == {
        "steps": 10,
        "seconds_per_step": 4,
        "idle_share": 0.25,
        "cpu_seconds_per_step": 2,
    }
