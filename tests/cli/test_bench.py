import json
import subprocess
import sys

import pytest
import torch

from fastio.bench.comparison import describe, largest_difference
from fastio.errors import FastioError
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
