"""Codec tokens from a model on the GPU, and packs that are delivered there."""

import pytest
import torch

import fastio
from tests.loading.helpers import assert_same_batches, dataset_of

pytestmark = pytest.mark.gpu


def test_precompute_stores_what_a_model_on_the_gpu_gives(records, tmp_path):
    model = torch.nn.Conv1d(1, 4, 256, 256).double().cuda()

    def encode(batch):
        values = model(batch["audio"][:, None].cuda().double())
        frames = batch["audio_lens"].cuda() // 256
        return {"codes": values.argmax(1), "codes_lens": frames, "first": values[..., 0].half()}

    corpus = fastio.Corpus.from_records(records)
    fastio.precompute(corpus, tmp_path, fn=encode, key="model", reads="audio", drop="audio")
    model.cpu()
    for stored, item in zip(fastio.SpeechDataset(tmp_path), dataset_of(records), strict=True):
        expected = model(item["audio"][None].double()).detach()
        assert torch.equal(stored["codes"], expected.argmax(0))
        torch.testing.assert_close(stored["first"], expected[:, 0].half())


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_packs_arrive_on_the_gpu(records, backend):
    dataset = dataset_of(records, features="vits-mel", tokenizer=fastio.Characters())
    options = {"max_batch_tokens": 120, "pack": True, "shuffle": True, "seed": 0}
    batches = list(fastio.Loader(dataset, device="cuda", backend=backend, **options))
    expected = list(fastio.Loader(dataset, **options))
    for batch, on_host in zip(batches, expected, strict=True):
        assert type(batch["max_length_q"]) is int
        assert batch.pop("features").shape == on_host.pop("features").shape
        for key, value in on_host.items():
            on_host[key] = value.cuda() if isinstance(value, torch.Tensor) else value
    assert_same_batches(batches, expected)
