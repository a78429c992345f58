"""Verdicts on written logs, whose every number is known."""

import numpy as np
import pytest

from fastio.diagnose.log import LogError
from fastio.diagnose.runs import read_log
from fastio.diagnose.verdicts import judge
from tests.diagnose.loops import steps, write_log

GIB = 1 << 30


@pytest.fixture
def log(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def verdict_of(log):
    return lambda *epochs, **header: judge(read_log(write_log(log, epochs, **header)))


def test_the_gain_of_a_perfect_loader_leaves_out_the_start(verdict_of):
    verdict = verdict_of(steps(1, 60, 30) + steps(20, 0.3, 0.1, busy=0.1))
    assert verdict.kinds == ["storage"]
    assert verdict.totals["max_speedup"] == pytest.approx(4)
    assert verdict.totals["startup_seconds"] == 90


@pytest.mark.parametrize("seed", range(20))
def test_jitter_is_no_alarm(verdict_of, seed):
    rng = np.random.default_rng(seed)

    def step():
        rows = int(rng.integers(4, 32))
        seconds = (0.02 + 0.01 * rows) * rng.lognormal(0, 0.3)
        return steps(1, rng.exponential(0.004), seconds, rows=rows)[0]

    assert verdict_of(*([step() for _ in range(80)] for _ in range(5))).kinds == ["not_the_loader"]


@pytest.mark.parametrize(
    "epochs",
    [[steps(4, 1.0)], [steps(20) + steps(1, 5.0) + steps(20)]],
    ids=["too short", "one stall"],
)
def test_it_says_when_it_cannot_tell(verdict_of, epochs):
    assert verdict_of(*epochs).kinds == ["cannot_tell"]


@pytest.mark.parametrize(
    ("header", "fields", "kind"),
    [
        ({"workers": 4}, {"busy": 0, "workers_busy": 0.95}, "decoding"),
        ({"workers": 4}, {"busy": 0, "workers_busy": 0.1}, "storage"),
        ({"workers": 4}, {"busy": 0, "workers_busy": 0.5}, "starved"),
        ({"workers": 4}, {"busy": 0.9, "workers_busy": 0.1}, "decoding"),
        ({"workers": 4}, {"busy": 0}, "starved"),
        ({"is_dataloader": False}, {"busy": 0}, "starved"),
        ({}, {"stage_seconds": {"open": 0.1, "read": 0.1, "decode": 0.15}}, "storage"),
        ({}, {"stage_seconds": {"decode": 0.05, "write": 0.2}}, "storage"),
        ({}, {"stage_seconds": {"open": 0.1, "some new stage": 0.2}}, "decoding"),
        ({}, {"stage_seconds": {"open": 0.01, "transfer": 0.2}}, "transfer"),
        ({}, {"stage_seconds": {"open": 0.01}}, "starved"),
        ({}, {"stage_seconds": {"transfer": 0.01}, "busy": 0}, "storage"),
    ],
)
def test_causes_of_waiting(verdict_of, header, fields, kind):
    assert verdict_of(steps(20, 0.2, **fields), **header).kinds == [kind]


@pytest.mark.parametrize(
    ("header", "fields", "advised", "not_advised"),
    [
        ({"workers": 8, "cores": 64, "local_ranks": 8}, {"decode": 0.2}, "cache=", "num_workers"),
        ({"workers": 2, "cores": 64, "local_ranks": 8}, {"decode": 0.2}, "towards 8.", "64"),
        ({"workers": 4}, {"decode": 0.05, "augment": 0.2}, "transforms", "cache="),
        ({"workers": 4}, {"decode": 0.05, "write": 0.2}, "Put the cache", "cache it"),
        ({"workers": 4}, {"transfer": 0.2}, "feature_dtype", "pin_memory"),
    ],
)
def test_advice_can_help(verdict_of, header, fields, advised, not_advised):
    [finding] = verdict_of(steps(20, 0.2, stage_seconds=fields), **header).findings
    assert advised in finding.advice
    assert not_advised not in finding.advice


def test_a_cache_is_not_advised_to_a_run_that_has_one(verdict_of):
    [finding] = verdict_of(steps(20, 0.2, stage_seconds={"read": 0.2}, cache_hits=8)).findings
    assert finding.advice.startswith("Put the cache")


def test_only_late_batches_take_the_blame(verdict_of):
    punctual = steps(200, 0, stage_seconds={"open": 0.001, "decode": 0.09})
    late = steps(10, 1.0, stage_seconds={"open": 1.0, "decode": 0.09})
    assert verdict_of(punctual + late).kinds == ["storage"]


def test_a_wait_that_the_gpu_does_not_feel_is_none(verdict_of):
    ahead = steps(20, 0.08, 0.02, gpu_wait_seconds=0.0, gpu_step_seconds=0.1)
    assert verdict_of(ahead).kinds == ["not_the_loader"]


def test_restarts_and_gaps_of_short_epochs(verdict_of):
    epoch = steps(1, 6.0, 1.0, busy=0, workers_busy=0.1) + steps(3, step=1.0)
    verdict = verdict_of(*[epoch] * 5, workers=12, gap_seconds=8)
    assert verdict.kinds == ["restarts", "between_epochs"]
    assert "storage" in verdict.findings[0].advice


def test_an_epoch_that_is_slow_in_the_step(verdict_of):
    verdict = verdict_of(steps(50), steps(50, step=0.2), steps(50), steps(3, 0.3))
    assert verdict.findings[1].headline == "Epoch 1 was 2.0 times as slow, in the step."


def test_larger_batches_do_not_make_an_epoch_slow(verdict_of):
    assert verdict_of(steps(50), steps(50, step=0.2, rows=16)).kinds == ["not_the_loader"]


@pytest.mark.parametrize(("seconds", "is_fixed"), [(0.095, True), (0.055, False)])
def test_short_last_batches_tell_a_fixed_cost(verdict_of, seconds, is_fixed):
    verdict = verdict_of(*[steps(9) + steps(1, step=seconds, rows=4)] * 3)
    assert ("fixed_cost" in verdict.kinds) == is_fixed


def test_runs_on_other_data_are_not_compared(log, verdict_of):
    write_log(log, [steps(9, rows=2)], run="validation", dataset="Images", dataset_rows=18)
    assert verdict_of(steps(9), dataset="Images", dataset_rows=72).kinds == ["not_the_loader"]


@pytest.mark.parametrize(
    ("peak", "retries", "is_full"), [(15, 0, True), (9, 1, True), (9, 0, False)]
)
def test_gpu_memory(verdict_of, peak, retries, is_full):
    sizes = {"gpu_peak_bytes": peak * GIB, "gpu_limit_bytes": 16 * GIB}
    verdict = verdict_of(steps(9, gpu_reserved_bytes=16 * GIB, gpu_alloc_retries=retries, **sizes))
    assert ("memory" in verdict.kinds) == is_full


@pytest.mark.parametrize(
    ("odd", "others", "headline"),
    [
        (steps(20, 0.2, 0.1, busy=0), steps(20, 0, 0.3), "Rank 2 holds up the others"),
        (steps(20, step=0.2), steps(20), "Rank 2 has slower steps"),
        (steps(20, 0.21, busy=0), steps(20, 0.2, busy=0), "The loop is starved by storage"),
    ],
)
def test_ranks_are_merged(log, odd, others, headline):
    for rank, name in enumerate(["run", "run.rank1", "run.rank2"]):
        path = log.with_name(f"{name}.jsonl")
        write_log(path, [steps(9)], run="yesterday", started=1e9 - 1e5, rank=rank, world_size=3)
        write_log(path, [odd if rank == 2 else others], rank=rank, world_size=3)
    verdict = judge(read_log(log))
    assert verdict.findings[0].headline.startswith(headline)
    assert (verdict.totals["ranks"], verdict.totals["rows"]) == (3, 480)


def test_a_log_cut_off_anywhere_can_be_read(log):
    whole = write_log(log, [steps(3), steps(4)]).read_bytes()
    for size in range(0, len(whole), 7):
        log.write_bytes(whole[:size])
        content = read_log(log)
        lines = whole[: size + 1].split(b"\n")[:-1]
        assert judge(content).totals["steps"] == sum(b'"step"' in line for line in lines)
        assert content.damaged_lines == 0


def test_damaged_lines_are_counted_and_additions_passed_over(log):
    write_log(log, [steps(9, new_field=[1], size="many")])
    with open(log, "ab") as file:
        file.write(b'{"type":"new"}\n\0\0\xff\n[1]\n{"type":"step","run":"?","pass":0}\n')
    verdict = judge(read_log(log))
    assert verdict.totals["steps"] == 9
    assert "3 damaged lines" in verdict.notes[-1]


def test_other_files_and_later_versions_are_refused(log):
    with pytest.raises(LogError, match="No such file"):
        read_log(log)
    with pytest.raises(LogError, match=r"run\.jsonl, line 1: .* version 2"):
        read_log(write_log(log, [steps(1)], version=2))
    log.write_text('{"audio_filepath": "a.wav"}\n')
    with pytest.raises(LogError, match="line 1: this is not a log"):
        read_log(log)


STORAGE = {"wait": 0.3, "stage_seconds": {"read": 0.3}}
FULL_GPU = {"gpu_peak_bytes": 15 * GIB, "gpu_limit_bytes": 16 * GIB}


@pytest.mark.parametrize(
    ("fields", "on", "header", "remedy"),
    [
        (STORAGE, {"cache_misses": 8}, {}, "cache="),
        ({**STORAGE, "cache_hits": 8}, {}, {"caches_in_memory": True}, 'cache="memory"'),
        ({"wait": 0.3, "stage_seconds": {"decode": 0.3}}, {"cache_misses": 8}, {}, "cache="),
        (
            {"wait": 0.3, "stage_seconds": {"transfer": 0.3}},
            {},
            {"has_half_features": True},
            "feature_dtype",
        ),
        ({"wait": 0.3, "busy": 1}, {}, {"dataset": "SpeechDataset"}, "Use fastio.SpeechDataset"),
        ({"size": 4, "padded_size": 8}, {}, {"is_bucketed": True}, "similar lengths"),
        (FULL_GPU, {}, {"has_budget": True}, "by padded size"),
        (FULL_GPU, {}, {"expandable_segments": True}, "expandable_segments"),
    ],
)
def test_a_remedy_is_advised_only_while_it_is_off(tmp_path, fields, on, header, remedy):
    def advice(name, fields, header):
        log = write_log(tmp_path / name, [steps(9, **fields)], **header)
        return " ".join(finding.advice for finding in judge(read_log(log)).findings)

    assert remedy in advice("off.jsonl", fields, {})
    assert remedy not in advice("on.jsonl", fields | on, header)


def test_slow_opus_is_told_of_libopus(verdict_of):
    verdict = verdict_of(steps(9, 0.3, stage_seconds={"decode": 0.3}), lacks_libopus=True)
    assert "install it with" in verdict.findings[0].advice
