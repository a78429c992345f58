"""What can be checked of the way to a GPU without one. tests/gpu has the rest."""

import os
import subprocess
import sys
from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import fastio
from fastio import augment
from fastio.loader.device.transfer import one_ahead
from fastio.loader.result import Result
from tests.backends.helpers import PRESETS
from tests.loading.helpers import dataset_of


def test_the_next_batch_is_sent_before_this_one_is_used_and_errors_keep_their_turn():
    sent = []

    def send(result):
        sent.append(result.batch)
        result.batch = 6 // result.batch

    results = one_ahead(map(Result, [1, 2, 0, 3]), send, lambda result: None)
    assert sent == []
    assert (next(results).batch, sent) == (6, [1, 2])
    assert (next(results).batch, sent) == (3, [1, 2, 0])
    assert isinstance(next(results).error, ZeroDivisionError)
    assert [result.batch for result in results] == [2]


def test_tensors_are_moved_in_any_container():
    @dataclass(frozen=True)
    class Record:
        values: torch.Tensor

    class Movable:
        def to(self, device):
            return device

    pair, one = namedtuple("Pair", "left right"), torch.ones(1)
    batch = (UserDict(a=[one]), pair(Record(one), "text"), Movable(), pack_sequence([one]))
    (moved,) = fastio.Loader([0], collate_fn=lambda _: batch, device="meta")
    assert list(map(type, moved[:2])) == [UserDict, pair]
    assert moved[0]["a"][0].is_meta and moved[1].left.values.is_meta and moved[3].data.is_meta
    assert (moved[1].right, moved[2]) == ("text", torch.device("meta"))
    assert moved[3].batch_sizes.is_cpu and batch[0]["a"][0].is_cpu


@pytest.mark.parametrize("preset", PRESETS)
def test_the_torch_back_end_never_reads_a_value_back(records, preset):
    """The meta device has no values, and like a GPU it refuses to mix with the CPU's tensors."""
    masks = [augment.SpecAugment.preset("lhotse", time_warp=5)] * (preset != "wav2vec2")
    dataset = dataset_of(
        records[:2],
        features=fastio.Features.preset(preset, needs_statistics=False),
        audio=True,
        augment=masks,
    )
    (ours,) = fastio.Loader(dataset, 2, backend="torch", device="meta", pad_values={"audio": 1})
    (native,) = fastio.Loader(dataset, 2)
    for key in filter(lambda key: torch.is_tensor(native[key]), native):
        assert (ours[key].is_meta, ours[key].shape) == (True, native[key].shape)


def test_gpu_tests_fail_rather_than_skip_without_a_gpu(request):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-xq",
        "-m",
        "gpu",
        "-pno:cacheprovider",
        "tests/gpu",
    ]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(
        command, cwd=request.config.rootpath, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 1
    assert "need a CUDA GPU" in run.stdout
