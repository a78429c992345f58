"""`find_budget(pack=True)`, with steps whose memory follows a known law."""

import pytest
import torch

import fastio
from fastio.errors import FastioError
from tests.loading.helpers import dataset_of, write_clips

LENGTHS = [3 + row * 37 % 90 for row in range(400)]
ROWS = [{"input_ids": [1] * length} for length in LENGTHS]


def limited(size_of, most):
    def step(batch):
        if size_of(batch) > most:
            raise torch.cuda.OutOfMemoryError

    return step


def total(batch):
    return batch["position_ids"].numel()


def attention(batch):
    return int(batch["cu_seq_lens_q"].diff().square().sum())


def train(step, dataset, **options):
    loader = fastio.Loader(dataset, shuffle=True, **options)
    for _ in range(3):
        for batch in loader:
            step(batch)


@pytest.mark.parametrize(
    ("size_of", "most", "given", "least"),
    [
        (total, 2000, {}, 1750),
        (total, 2000, {"pad_to_tokens": 256}, 1536),
        (total, 2000, {"max_batch_length": 5000}, 1750),
        (total, 2000, {"max_batch_length": 500}, 500),
        (attention, 90_000, {}, 850),
    ],
)
def test_packs_fit_under_the_limit_that_is_found(size_of, most, given, least):
    step, options = limited(size_of, most), {"lengths": LENGTHS, "pack": True, **given}
    limits = fastio.find_budget(step, ROWS, protect=(), **options)
    [limit] = limits.values()
    assert limit >= least and "rows/s" in limits.table()
    train(step, ROWS, **options | limits)


def test_the_padded_audio_of_a_pack_counts(tmp_path):
    dataset = dataset_of(write_clips(tmp_path, 40), tokenizer=fastio.Characters())
    step = limited(lambda batch: batch["audio"].numel(), 300_000)
    limits = fastio.find_budget(step, dataset, protect=(), pack=True)
    assert limits.keys() == {"max_batch_tokens"}
    train(step, dataset, pack=True, **limits)


def test_a_row_that_never_fits_is_reported():
    with pytest.raises(FastioError, match="single row, of up to 92 tokens"):
        fastio.find_budget(limited(total, 50), ROWS, protect=(), lengths=LENGTHS, pack=True)
