"""`fastio.cached`."""

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader, Subset

import fastio
from fastio.cache import upkeep
from fastio.errors import CacheError, FastioWarning, SettingError
from tests.cache.helpers import flip
from tests.loading.helpers import assert_same_batches, dataset_of


class Rows:
    def __init__(self, make, count=10):
        self.make, self.count, self.reads = make, count, 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.reads += 1
        return self.make(index)


def every_type(index):
    return {
        "tensor": torch.arange(6.0 * index).reshape(index, 2, 3).permute(1, 2, 0),
        "others": [torch.ones(3, dtype=torch.bfloat16), torch.tensor(True), torch.tensor([1j])],
        "arrays": (np.arange(index, dtype=">i2"), np.float32(0.1), np.float64(2), np.array(3)),
        "plain": [index, 2**70, 0.1, float("inf"), "é\udc80", None, True, b"\0\xff", ["list"], []],
        5: {"nested": ()},
    }


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_identical(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_identical(*pair)
    elif isinstance(theirs, torch.Tensor):
        assert ours.dtype == theirs.dtype and torch.equal(ours, theirs)
    elif isinstance(theirs, np.ndarray):
        assert ours.dtype.name == theirs.dtype.name and np.array_equal(ours, theirs)
    else:
        assert ours == theirs


def test_items_come_back_as_they_were_without_the_dataset(folder):
    fastio.cached(Rows(every_type), folder, key="a", batch_size=3, num_workers=2)
    dataset = Rows(every_type)
    rows = fastio.cached(dataset, folder, key="a")
    assert_identical(list(rows), [every_type(index) for index in range(10)])
    assert rows.lengths.tolist() == list(range(10))
    rows[-1]["tensor"].zero_()
    assert_identical(rows[9], every_type(9))
    assert dataset.reads == 0
    assert fastio.cached(Rows(float), folder, key="b")[3] == 3.0


@pytest.mark.parametrize("time_last", [True, False])
def test_an_encoders_output_is_stored_per_row(records, folder, time_last):
    dataset = dataset_of(records, features="nemo", tokenizer=fastio.Characters())
    encoder = torch.nn.Conv1d(80, 200, 2, stride=2)

    def encode(batch):
        values = encoder(batch["features"])
        return {
            "encoded": values if time_last else values.mT,
            "encoded_lens": batch["features_lens"] // 2,
        }

    rows = fastio.cached(dataset, folder, key="conv", fn=encode, drop=["features"], batch_size=5)
    for row, item in zip(rows, dataset, strict=True):
        alone = encoder(item["features"]).detach()
        torch.testing.assert_close(
            row["encoded"], alone if time_last else alone.T, atol=1e-4, rtol=0
        )
        assert row["encoded_lens"] == alone.shape[1] == rows.lengths[row["index"]]
        assert row["tokens"].equal(item["tokens"]) and "features_lens" not in row

    again = fastio.cached(dataset, folder, key="conv", drop=["features"])
    batch = next(iter(fastio.Loader(again, 4, lengths=again.lengths)))
    assert batch["encoded"].shape[2 if time_last else 1] == batch["encoded_lens"].max()
    assert batch["tokens"].equal(fastio.collate(dataset.__getitems__(range(4)))["tokens"])


@pytest.mark.parametrize(("fn", "most_calls"), [(torch.mean, 16), (torch.sum, 5)])
def test_no_row_depends_on_its_batchs_padding(folder, fn, most_calls):
    calls = []
    rows = Rows(lambda index: torch.ones(index + 1))
    stored = fastio.cached(rows, folder, key="a", fn=lambda b: calls.append(b) or fn(b, dim=1))
    assert [row["features"] for row in stored] == list(map(fn, map(rows.make, range(10))))
    assert len(calls) <= most_calls


def test_a_speech_dataset_is_never_stale(own_records, folder):
    def check(rows=range(1, 9), **options):
        dataset = Subset(dataset_of(own_records, tokenizer=fastio.Characters(), **options), rows)
        ours = fastio.cached(dataset, folder, key="same")
        assert_same_batches(
            DataLoader(ours, 3, collate_fn=fastio.collate), fastio.Loader(dataset, 3)
        )

    check(features="kaldi")
    check(features="nemo")
    check(range(2, 10), features="nemo")
    soundfile.write(own_records[1]["path"], [0.25] * 3000, 16000)
    check(features="nemo")
    own_records[2]["text"] = "edited"
    check(features="nemo")


def test_an_interrupted_run_resumes(folder):
    with pytest.raises(ZeroDivisionError):
        fastio.cached(Rows(lambda index: 1 / (index - 7)), folder, key="a", batch_size=2)
    assert list(fastio.cached(Rows(str), folder, key="a"))[5:7] == [-0.5, "6"]


def test_damage_is_recomputed_or_reported(tmp_path):
    def make(index):
        return torch.full([4], index)

    rows = fastio.cached(Rows(make), tmp_path / "plain", key="a")
    flip(next(tmp_path.glob("plain/*/*.shard")), -1)
    with pytest.warns(FastioWarning, match="damaged"):
        assert rows[9].equal(make(9))
    options = {"key": "a", "fn": lambda batch: batch * 2}
    rows = fastio.cached(Rows(make), tmp_path / "fn", **options)
    flip(next(tmp_path.glob("fn/*/*.shard")), -1)
    with pytest.raises(CacheError, match=r"row 9.*prune"):
        rows[9]
    upkeep.prune(tmp_path / "fn")
    assert fastio.cached(Rows(make), tmp_path / "fn", **options)[9]["features"].equal(make(18))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda index: torch.rand(3), {}, "differs each time"),
        (lambda index: object(), {}, "cannot be cached"),
        (float, {"key": ""}, "key must"),
        (float, {"drop": "x"}, "drop names"),
        (float, {"time_axis": 1}, "fn, which was not given"),
        (lambda index: torch.ones(99), {"fn": torch.nn.Dropout()}, "eval"),
        (float, {"fn": torch.sum}, "rows first"),
        (lambda index: torch.ones(index + 1), {"fn": torch.neg}, "features_lens"),
        (lambda index: torch.ones(index + 1), {"fn": torch.neg, "batch_size": 99}, "features_lens"),
        (lambda index: torch.ones(1 + index % 2), {"fn": torch.neg}, "features_lens"),
        (lambda index: torch.ones(1 + index % 2), {"fn": torch.Tensor.long}, "features_lens"),
        (float, {"fn": lambda b: (torch.ones(len(b), 4, 4), torch.full([len(b)], 4))}, "time_axis"),
    ],
)
def test_what_must_not_be_cached(folder, make, options, message):
    with pytest.raises(SettingError, match=message):
        fastio.cached(Rows(make), folder, **{"key": "a", "batch_size": 4, **options})
