"""Each argument of `SpeechDataset` and `Loader`, with each kind of source, acts or is refused."""

import inspect
import io
import json
import tarfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, get_worker_info

import fastio
from fastio import augment
from fastio.errors import FastioError, FastioWarning
from tests.loading.helpers import write_clips

ROWS = 8
CUE = "1\n00:00:00,100 --> 00:00:00,200\nHello\n"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    (root / "clips").mkdir()
    records = write_clips(root / "clips", ROWS, rate=16000, seconds=(0.3, 1.2))
    for row, record in enumerate(records):
        record |= {
            "sparse": row or None,
            "score": row,
            "units": [row] * (soundfile.info(record["path"]).frames // 320),
            "speaker": "aaaaaabb"[row],
        }
        Path(record["path"]).with_suffix(".srt").write_text(CUE)
    (manifest := root / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    with tarfile.open(root / "shard.tar", "w") as tar:
        for row, record in enumerate(records):
            fields = {name: value for name, value in record.items() if name != "path"}
            files = {"wav": Path(record["path"]).read_bytes(), "json": json.dumps(fields).encode()}
            for suffix, data in (files | {"srt": CUE.encode()}).items():
                (info := tarfile.TarInfo(f"{row}.{suffix}")).size = len(data)
                tar.addfile(info, io.BytesIO(data))
    fastio.precompute(manifest, root / "precomputed", audio=True)
    return {
        "manifest": manifest,
        "corpus": fastio.Corpus(manifest),
        "shard": root / "shard.tar",
        "precomputed": root / "precomputed",
    }


def summary(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.device, value.shape, value.is_cpu and value.float().tolist()
    if isinstance(value, dict):
        return {key: summary(each) for key, each in value.items()}
    return list(map(summary, value)) if isinstance(value, list) else value


def batches_of(loader):
    torch.manual_seed(0)
    return summary(list(loader))


def stock_references(dataset):
    try:
        return len(list(DataLoader(dataset, collate_fn=fastio.collate)))
    except FastioError:
        return None


def skips_of(dataset):
    try:
        return batches_of(fastio.Loader(dataset, ROWS))
    except FastioError:
        return None


def cache_hits(dataset):
    loader = fastio.Loader(dataset, ROWS, num_workers=0)
    return [*loader, *loader] and loader.stats()["cache_hits"]


def digit(text):
    return [int("x" if len(text) > 20 else 1)]


TOKENS = {"tokenizer": fastio.Characters()}
MEL = {"features": "nemo"}
CROP = {"segment_samples": 3200}
# For each: its value, the arguments that it needs beside it, and what shows its effect.
DATASET_ARGUMENTS = {
    "features": ("nemo", {}),
    "tokenizer": (fastio.Characters(), {}),
    "audio": (True, MEL),
    "sample_rate": (8000, {}),
    "resampler": ("torchaudio", {"sample_rate": 8000}),
    "min_duration": (0.7, {}),
    "max_duration": (0.7, {}),
    "max_tokens": (20, TOKENS),
    "min_tokens_per_second": (25, TOKENS),
    "max_tokens_per_second": (25, TOKENS),
    "extra": (["score"], {}),
    "pitch": (True, MEL),
    "energy": (True, MEL),
    "augment": (augment.Gain(), {}),
    "segment_samples": (3200, {}),
    "segment_start": ("center", CROP),
    "segment_fill": ("repeat", {"segment_samples": 32000}),
    "frame_extras": ({"units": 320}, CROP),
    "origin": (True, {}),
    "timed": ({"cues": "frames"}, MEL),
    "label_maps": ({"cues": {"Hello": 7}}, {**MEL, "timed": {"cues": "frames"}}),
    "reference": (fastio.Reference(), {}),
    "cache": ("memory", {}, cache_hits),
    "read_ahead": (3, {}, lambda dataset: dataset.clip_source.sources.requests),
    "on_error": ("skip", {"extra": ["sparse"]}, skips_of),
    "max_skipped_fraction": (0, {"tokenizer": digit, "on_error": "skip"}, skips_of),
    "all_rows_in_training": (True, {"reference": fastio.Reference()}, stock_references),
    "limits": (fastio.Limits(max_sample_rate=8000), {"sample_rate": 16000}),
    "speaker_map": ({"a": 5, "b": 9}, {}),
    "columns": ({"speaker": "score"}, {}),
}
DATASET_REFUSALS = {
    "manifest": {"limits"},
    "shard": {"limits"},
    "corpus": {"limits", "speaker_map", "columns"},
    "precomputed": {"limits", "columns", "cache", "sample_rate", "resampler", "origin"},
}


def test_the_table_has_every_argument_of_the_dataset():
    names = inspect.signature(fastio.SpeechDataset).parameters.keys()
    assert names - DATASET_ARGUMENTS.keys() == {"source", "corpus_options"}


@pytest.mark.parametrize("kind", DATASET_REFUSALS)
@pytest.mark.parametrize("name", DATASET_ARGUMENTS)
def test_an_argument_of_the_dataset_acts_or_is_refused(sources, kind, name):
    value, beside, *shown = DATASET_ARGUMENTS[name]
    [show] = shown or [lambda dataset: batches_of(fastio.Loader(dataset, ROWS, num_workers=0))]

    def outcome(**given):
        return show(fastio.SpeechDataset(sources[kind], **beside, **given))

    if name in DATASET_REFUSALS[kind]:
        with pytest.raises(FastioError):
            outcome(**{name: value})
    else:
        assert outcome(**{name: value}) != outcome()


class OwnItems(fastio.SpeechDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.fixture(scope="module")
def datasets(sources, tmp_path_factory):
    options = {**MEL, **TOKENS}
    speech = fastio.SpeechDataset(sources["manifest"], **options)
    return {
        "speech": speech,
        "wrapped": Subset(ConcatDataset([speech, speech]), range(4, 12)),
        "subclass": OwnItems(sources["manifest"], **options),
        "cached": fastio.cached(speech, tmp_path_factory.mktemp("cached"), key="a"),
        "other": [
            {key: item[key] for key in ("features", "tokens", "features_lens")} for item in speech
        ],
    }


def where(batch):
    worker = get_worker_info()
    return threading.current_thread().name.partition("_")[0], worker and worker.seed


def slowly(batch):
    time.sleep(0.01)


def times_out(loader):
    try:
        return list(loader)
    except RuntimeError as error:
        return "timed out" in str(error)


def workers_after_an_epoch(loader):
    return [seed for _, seed in [*loader, *loader]]


def built_ahead(loader):
    """The bound on batches and bytes that its threads keep to."""
    next(iter(loader))
    return loader._workers._settings[4:6]


def warns(loader):
    with pytest.warns((FastioWarning, UserWarning)) if loader.pin_memory else np.errstate():
        return len(list(loader)), loader.pin_memory


def set_seed(worker):
    torch.manual_seed(1)


LENGTHS = {"lengths": [3, 1, 4, 1, 5, 9, 2, 6]}
TWO = {"batch_size": 2}
PROCESS = {"num_workers": 1, "threads": False, "batch_size": ROWS}
THREAD = {"num_workers": 1, "threads": True}
LOADER_ARGUMENTS = {
    "batch_size": (3, {"collate_fn": len}),
    "shuffle": (True, {}),
    "sampler": ([3, 1], {}),
    "batch_sampler": ([[3], [1]], {}),
    "num_workers": (1, {"threads": False, "transform": where, "batch_size": None}),
    "collate_fn": (len, {}),
    "pin_memory": (True, {}, warns),
    "drop_last": (True, {"batch_size": 3, "collate_fn": len}),
    "timeout": (1e-4, {**THREAD, "transform": slowly}, times_out),
    "worker_init_fn": (set_seed, {**PROCESS, "collate_fn": lambda _: torch.rand(1)}),
    "multiprocessing_context": ("fork", {"num_workers": 1, "transform": where}),
    "generator": (torch.Generator().manual_seed(5), {"shuffle": True}),
    "max_batch_seconds": (2, {}),
    "lengths": (LENGTHS["lengths"], {"batch_size": 1, "shuffle": True}),
    "max_batch_length": (9, LENGTHS),
    "max_batch_tokens": (90, {}),
    "max_batch_cost": (100, {}),
    "pack": (True, {}),
    "bucket": (True, TWO),
    "weights": ([1] + [0] * 7, {"shuffle": True}),
    "balance": ("speaker", {"shuffle": True}),
    "steps": (3, {}),
    "seed": (4, {"shuffle": True}),
    "rank": (1, {"world_size": 2}, None, {"rank": 0}),
    "world_size": (2, {"rank": 0}),
    "uneven": ("allow", {"rank": 2, "world_size": 3}),
    "pad_values": ({"tokens": -7}, {**TWO, "collate_fn": fastio.collate}),
    "transform": (len, {}),
    "device": ("meta", {}),
    "lens_on_host": (True, {"device": "meta"}),
    "backend": ("torch", TWO),
    "feature_dtype": (torch.bfloat16, {}),
    "pad_to_seconds": (2, {}),
    "pad_to_tokens": (64, {}),
    "threads": (False, {"num_workers": 1, "transform": where}, None, {"threads": True}),
    "max_prefetch_bytes": (1, THREAD, built_ahead),
    "prefetch_factor": (5, THREAD, built_ahead),
    "persistent_workers": (True, {**PROCESS, "collate_fn": where}, workers_after_an_epoch),
}
SHAPING = {"backend", "feature_dtype", "pad_to_seconds", "pad_to_tokens"}
PLANNING = {"max_batch_seconds", "max_batch_tokens", "max_batch_cost", "bucket", "weights"}
PLANNING |= {"balance", "seed", "rank", "world_size", "uneven"}
LOADER_REFUSALS = {
    "speech": set(),
    "wrapped": set(),
    "subclass": SHAPING,
    "cached": SHAPING,
    "other": SHAPING | PLANNING,
}


def test_the_table_has_every_argument_of_the_loader():
    names = inspect.signature(fastio.Loader).parameters.keys()
    # torch itself ignores the second without a GPU, and the third only permits another order.
    assert names - LOADER_ARGUMENTS.keys() == {"dataset", "pin_memory_device", "in_order"}


@pytest.mark.parametrize("kind", LOADER_REFUSALS)
@pytest.mark.parametrize("name", LOADER_ARGUMENTS)
def test_an_argument_of_the_loader_acts_or_is_refused(datasets, kind, name):
    value, beside, show, usual = (*LOADER_ARGUMENTS[name], None, None)[:4]
    if (kind, name) == ("other", "multiprocessing_context"):
        value, beside, show = "spawn", {"num_workers": 1}, lambda each: each.multiprocessing_context
    if name == "num_workers":
        usual = {name: 0}

    def outcome(given):
        loader = fastio.Loader(datasets[kind], **beside, **given)
        try:
            return (show or batches_of)(loader)
        finally:
            loader.close()

    if name in LOADER_REFUSALS[kind] or name == "steps":  # That is for a Mix alone.
        with pytest.raises(FastioError):
            outcome({name: value})
    else:
        assert outcome({name: value}) != outcome(usual or {})
