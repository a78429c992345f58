import copy
import json
import random
import weakref
from functools import partial

import numpy as np
import pytest
import torch

from fastio import FastioError, Loader, SpeechDataset, augment, find_budget
from fastio.diagnose import host
from fastio.errors import FastioWarning
from tests.diagnose.loops import speech_corpus


class Card:
    """A step that needs `law(batch)` of `capacity`."""

    def __init__(self, law, capacity):
        self.law, self.capacity, self.most = law, capacity, 0

    def __call__(self, batch):
        if (needed := self.law(batch)) > self.capacity:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        self.most = max(self.most, needed)

    def fullest_in_training(self, loader, epochs=3):
        self.most = 0
        for _ in range(epochs):
            for batch in loader:
                self(batch)
        return self.most / self.capacity


def pairs(count):
    """Rows that are their own two lengths, which need not go together."""
    rng = np.random.default_rng(0)
    frames = rng.gamma(4, 60, count) + 20
    return np.stack([frames, frames * rng.uniform(0.05, 0.3, count) + 1], axis=1).astype(int)


def shape(batch):
    return len(batch), *np.max(batch, axis=0).tolist()


def test_a_transducer_on_speech(tmp_path):
    corpus = speech_corpus(tmp_path, np.random.default_rng(0).uniform(0.3, 3, 150).round(2))
    dataset = SpeechDataset(corpus, features="nemo", tokenizer=lambda text: [1] * len(text))
    card = Card(lambda batch: batch["features"][:, 0].numel() * batch["tokens"].shape[1], 100_000)
    limits = find_budget(card, dataset, protect=(), shuffle=True)
    assert list(limits) == ["max_batch_cost"]
    assert 0.9 < limits["max_batch_cost"] * 100 / card.capacity <= 1  # 100 frames a second
    card.fullest_in_training(Loader(dataset, shuffle=True, **json.loads(json.dumps(limits))))
    table = limits.table().splitlines()
    assert [line.split()[0] for line in table[:4]] == ["rows", "1", "2", "4"]
    assert table[-1].endswith("does not fit")


@pytest.mark.parametrize(
    ("features", "shapes", "capacity"),
    [
        ("nemo", {"pad_to_seconds": 2.0}, 60_000),
        ("nemo", {"pad_to_tokens": 64}, 60_000),
        ("whisper", {}, 300_000),
    ],
)
def test_padding_to_fixed_shapes_is_counted(tmp_path, features, shapes, capacity):
    corpus = speech_corpus(tmp_path, np.linspace(0.3, 1, 40).round(2), rate=16000)
    dataset = SpeechDataset(corpus, features=features, tokenizer=lambda text: [1] * len(text))
    card = Card(lambda batch: batch["features"][:, 0].numel() * batch["tokens"].shape[1], capacity)
    limits = find_budget(card, dataset, protect=(), **shapes)
    assert card.fullest_in_training(Loader(dataset, shuffle=True, **shapes, **limits)) > 0.7


def test_trials_have_the_slowest_speed(tmp_path):
    corpus = speech_corpus(tmp_path, np.linspace(0.5, 1, 20).round(2))
    dataset = SpeechDataset(corpus, augment=augment.Speed(factors=(0.8, 1.2, 1.2, 1.2)))
    card = Card(lambda batch: batch["audio"].numel(), 3.3 * 8000)
    for seed in range(4):
        torch.manual_seed(seed)
        limits = find_budget(card, dataset, protect=())
        card.fullest_in_training(Loader(dataset, shuffle=True, **limits), epochs=10)


@pytest.mark.parametrize(
    "error", [Exception("[2] CUDA_ERROR_OUT_OF_MEMORY"), RuntimeError("CUFFT_ALLOC_FAILED")]
)
def test_other_libraries_may_run_out_of_memory(error):
    def step(batch):
        if len(batch) > 8:
            raise error

    assert find_budget(step, range(99), protect=()) == {"batch_size": 8}


@pytest.mark.parametrize(
    "message",
    [
        "cuFFT error: CUFFT_INTERNAL_ERROR",
        "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a...",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "GET was unable to find an engine to execute this computation",
        "Expected canUse32BitIndexMath(input) && canUse32BitIndexMath(output) to be true",
    ],
)
def test_an_unclear_error_means_too_large_only_after_a_smaller_batch_fitted(message):
    def step(batch, most_rows):
        if len(batch) > most_rows:
            raise RuntimeError(message)

    assert find_budget(lambda batch: step(batch, 8), range(99), protect=()) == {"batch_size": 8}
    with pytest.raises(RuntimeError, match=message[:12]):
        find_budget(lambda batch: step(batch, 0), range(99), protect=())


def test_room_is_kept_for_two_more_copies_of_the_trained_weights_gradients():
    model = torch.nn.Sequential(torch.nn.Linear(100, 100, bias=False), torch.nn.Linear(100, 9))
    model[1].requires_grad_(False)
    optimizer, held = torch.optim.SGD(model.parameters()), weakref.WeakSet()

    class Allocations(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if function is torch.empty and result.numel() > 1:
                held.add(result.untyped_storage())
            return result

    card = Card(lambda batch: 4000 * len(batch) + sum(each.nbytes() for each in held), 120_000)
    search = partial(find_budget, card, range(99), headroom=0)
    with Allocations():
        assert search(protect=[model, optimizer]) == search(protect=optimizer) == {"batch_size": 10}
        assert search(protect=[model, optimizer], ddp=False) == {"batch_size": 30}


LAWS = {
    "transducer": (lambda rows, frames, tokens: rows * frames * tokens, 1e6),
    "frames": (lambda rows, frames, tokens: 5000 + rows * frames, 2e4),
    "attention": (lambda rows, frames, tokens: rows * frames * (frames + 400), 1e7),
    "mixed": (lambda rows, frames, tokens: rows * (3000 + frames * (tokens + 60)), 2e6),
    "rows": (lambda rows, frames, tokens: rows, 8),
}


@pytest.mark.parametrize("name", LAWS)
def test_whole_epochs_fit_and_fill_the_memory(name):
    law, capacity = LAWS[name]
    card, lengths = Card(lambda batch: law(*shape(batch)), capacity), pairs(3000)
    options = {"lengths": lengths, "collate_fn": list, "shuffle": True, "seed": 0}
    limits = find_budget(card, lengths, protect=(), **options)
    fullest = card.fullest_in_training(Loader(lengths, **options, **limits))
    assert 0.8 < fullest <= (1 if name == "rows" else 0.98)
    if name == "transducer":
        assert 0.9 * capacity < limits["max_batch_cost"] <= capacity


def test_batches_are_those_of_training():
    def step(batch):
        assert batch["marked"] and set(batch["tokens"].unique().tolist()) <= {1, -5}
        if batch["tokens"].numel() > 500:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    texts = [{"tokens": torch.ones(length)} for length in range(1, 101)]
    limits = find_budget(
        step,
        texts,
        protect=(),
        lengths=lambda item: len(item["tokens"]),
        pad_values={"tokens": -5},
        transform=lambda batch: {**batch, "marked": True},
    )
    assert 450 < limits["max_batch_length"] <= 500


def test_a_dataset_without_lengths_gets_a_batch_size():
    limits = find_budget(Card(len, 100), range(1000), protect=(), headroom=0)
    assert list(limits) == ["batch_size"]
    assert 98 <= limits["batch_size"] <= 100


def test_given_limits_are_upper_bounds():
    card = Card(len, 100)
    assert find_budget(card, range(1000), protect=(), batch_size=24) == {"batch_size": 24}
    assert card.most == 24
    with pytest.warns(FastioWarning, match="whole dataset fits"):
        assert find_budget(card, range(10), protect=()) == {"batch_size": 10}


@pytest.mark.parametrize("crashes", [False, True])
def test_training_state_is_restored(crashes):
    model = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(batch):
        model.train()
        model(torch.cat([batch, batch + random.random()])).square().sum().backward()
        if len(batch) > 20:
            raise KeyError("a bug") if crashes else torch.cuda.OutOfMemoryError()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()

    def state():
        tensors = [model.state_dict(), optimizer.state_dict()["state"], torch.get_rng_state()]
        others = [scheduler.state_dict(), optimizer.param_groups[0]["lr"], random.getstate()]
        return copy.deepcopy((tensors, [*others, model.training, model[0].weight.grad]))

    data = torch.rand(100, 1)
    step(data[:4])
    model.eval()
    before = state()
    if crashes:
        with pytest.raises(KeyError, match="a bug"):
            find_budget(step, data, protect=[model, optimizer, scheduler])
    else:
        assert find_budget(step, data, protect=[model, optimizer, scheduler]) == {"batch_size": 19}
    torch.testing.assert_close(state()[0], before[0], rtol=0, atol=0)
    assert state()[1] == before[1]


@pytest.mark.filterwarnings("error")
def test_an_unprotected_model_is_warned_of_before_any_step():
    card = Card(len, 4)
    with pytest.raises(FastioWarning, match="protect="):
        find_budget(card, range(9))
    assert card.most == 0


def test_a_row_that_fits_no_batch_is_named():
    lengths = pairs(100)
    lengths[17] = 5000, 3
    card = Card(lambda batch: len(batch) * shape(batch)[1], 4000)
    with pytest.raises(FastioError, match="row 17 alone"):
        find_budget(card, lengths, protect=(), lengths=lengths, collate_fn=list)


@pytest.mark.skipif(host.host_memory() is None, reason="memory comes from /proc")
def test_the_host_is_not_exhausted(monkeypatch):
    def step(batch):
        assert len(batch) <= 6
        np.ones(len(batch) * (40 << 20), np.uint8)

    monkeypatch.setattr(host, "host_memory", lambda: host.Memory(0, 250 << 20))
    with pytest.warns(FastioWarning, match="host memory"):
        assert find_budget(step, range(100), protect=())["batch_size"] >= 3


@pytest.mark.parametrize(
    "options", [{"sampler": [0]}, {"headroom": 1}, {"protect": [3]}, {"max_batch_seconds": 9}]
)
def test_bad_options(options):
    with pytest.raises(FastioError, match=next(iter(options))):
        find_budget(len, range(9), **{"protect": (), **options})


@pytest.mark.parametrize(
    "message", ["Can't allocate 1048576 bytes on device 0.", "CUDA allocation failed"]
)
def test_dalis_allocation_errors_count_as_out_of_memory(message):
    def step(batch):
        if len(batch) > 20:
            raise RuntimeError(f"Critical error in pipeline:\n{message}")

    assert find_budget(step, range(100), protect=(), headroom=0) == {"batch_size": 20}
