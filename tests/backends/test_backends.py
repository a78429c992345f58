import pickle
import sys

import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, DataLoader

import fastio
from fastio import augment
from fastio.errors import AudioError, MissingDependencyError, SettingError
from tests.backends import helpers
from tests.backends.helpers import assert_close_batches
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips

each_backend = pytest.mark.parametrize("backend", ["torch", "dali"])


@pytest.mark.parametrize(("backend", "preset"), helpers.BACKENDS_AND_PRESETS)
def test_presets_give_the_native_batches(tmp_path, backend, preset):
    features = fastio.Features.preset(preset, needs_statistics=False)
    helpers.check_front_end(
        helpers.varied_records(tmp_path, features.sample_rate), features, backend, "cpu"
    )


@pytest.mark.parametrize(("backend", "preset"), helpers.BACKENDS_AND_PRESETS)
def test_real_speech_gives_the_native_batches(data, tmp_path, backend, preset):
    features = fastio.Features.preset(preset, needs_statistics=False)
    folder = data / ("librispeech" if features.sample_rate == 16000 else "ljspeech/flac")
    records = [{"path": str(tmp_path / f"{number}.wav"), "text": "a"} for number in range(2)]
    for record, path in zip(records, sorted(folder.rglob("*.flac")), strict=False):
        # Not resampled, which would leave bands that hold only rounding noise.
        soundfile.write(record["path"], soundfile.read(path)[0], features.sample_rate)
    helpers.check_front_end(records, features, backend, "cpu")


@each_backend
@pytest.mark.parametrize(
    "changes",
    [
        {"peak": 0.9, "scale": 3, "pad_to_multiple": 16, "pad_value": -7},
        {"standardize_eps": 1e-5, "time_major": True, "normalize": "per_feature", "mean": 1},
        {"log": "db", "top_db": 15, "pad_mode": "symmetric", "center": "kaldi", "win_length": 700},
        {"hop_length": 1500, "pad_mode": "constant", "preemphasis": 0.9, "std": 2},
        {
            "center": False,
            "fixed_length": 40_000,
            "normalize": "per_feature",
            "pad_to_multiple": 64,
        },
    ],
)
def test_other_front_ends_give_the_native_batches(tmp_path, backend, changes):
    features = fastio.Features.preset("hifigan", **changes)
    helpers.check_front_end(helpers.varied_records(tmp_path, 22050), features, backend, "cpu")


@each_backend
def test_every_option_together(records, backend):
    helpers.check_every_option(records[:12], backend, "cpu")


@each_backend
def test_a_single_frame_and_growing_batches(tmp_path, backend):
    clips = write_clips(tmp_path, 2, rate=16000, seconds=(0.011, 0.019))
    dataset = dataset_of(clips + write_clips(tmp_path, 1, rate=16000, seed=1), features="nemo")
    batches = [[0], [2, 1], [0, 1, 2] * 30, [2]]
    ours = fastio.Loader(dataset, batch_sampler=batches, backend=backend)
    assert_close_batches(ours, fastio.Loader(dataset, batch_sampler=batches))


@each_backend
def test_a_clip_that_is_too_short_is_named(tmp_path, backend):
    dataset = dataset_of(write_clips(tmp_path, 1, seconds=(0.001, 0.001)), features="hifigan")
    with pytest.raises(AudioError, match=r"clip0-0\.wav: it is too short"):
        list(fastio.Loader(dataset, backend=backend))


@each_backend
def test_rebuilt_loaders_give_whole_batches(records, backend):
    dataset = dataset_of(records[:6], features="vits-mel", segment_samples=4096, cache="memory")
    options = {"backend": backend, "feature_dtype": torch.bfloat16, "pad_to_seconds": 1}
    loader = fastio.Loader(dataset, 3, seed=0, **options)
    expected = list(loader)
    parts = {name: getattr(loader, name) for name in ("dataset", "batch_sampler", "collate_fn")}
    for rebuild in (
        lambda: pickle.loads(pickle.dumps(loader)),
        lambda: DataLoader(**parts),
        lambda: fastio.Loader(**parts, seed=0, **options),
    ):
        loader.set_epoch(0)
        assert_close_batches(rebuild(), expected)


def test_padded_shapes_are_few_and_within_the_budgets(records):
    options = {"audio": True, "energy": True, "tokenizer": fastio.Characters()}
    dataset = dataset_of(records, features="vits-mel", **options)
    shapes = {"pad_to_seconds": 0.5, "pad_to_tokens": 32, "feature_dtype": torch.bfloat16}
    loader = fastio.Loader(
        dataset, max_batch_seconds=4, max_batch_tokens=200, shuffle=True, **shapes
    )
    widths = set()
    for batch in loader:
        assert batch["audio"].numel() <= 4 * 22050
        assert batch["tokens"].numel() <= 200
        assert batch["tokens"].shape[1] in (32, 64)
        widths.add(tuple(batch[key].shape[-1] for key in ("audio", "features", "energy")))
        plain = fastio.collate([dataset[row] for row in batch["index"]])
        plain["features"] = plain["features"].bfloat16()
        for key in ("audio", "features", "energy", "tokens"):
            added = batch[key].shape[-1] - plain[key].shape[-1]
            plain[key] = torch.nn.functional.pad(plain[key], (0, added))
        assert_same_batches([batch], [plain])
    assert widths == {(11025, 43, 43), (22050, 86, 86), (33075, 129, 129)}
    assert loader.stats()["budget_overruns"] == 0


@pytest.mark.parametrize("preset", helpers.NOT_IN_DALI)
def test_dali_says_what_to_use_for_a_preset_that_it_lacks(records, preset):
    with pytest.raises(SettingError, match="use backend='torch'"):
        fastio.Loader(
            dataset_of(records, features=fastio.Features.preset(preset, needs_statistics=False)),
            backend="dali",
        )


def test_a_missing_dali_gives_the_install_command(records, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    with pytest.raises(MissingDependencyError, match=r"pip install 'fastio\[dali-cuda1[23]\]'"):
        fastio.Loader(dataset_of(records, features="nemo"), backend="dali")


@pytest.mark.parametrize(
    ("dataset_options", "options", "cause"),
    [
        ({}, {"device": "cuda:99"}, "not available"),
        ({}, {"device": "gpu"}, "not a device"),
        ({}, {"backend": "torch", "threads": False}, "not worker processes"),
        ({}, {"backend": "torch", "collate_fn": list}, "use transform="),
        ({}, {"backend": "torch", "batch_size": None}, "batch_size is None"),
        ({"features": None}, {"backend": "torch"}, "has none"),
        ({"augment": augment.OnFeatures(max)}, {"backend": "torch"}, "backend='native'"),
        ({"features": None}, {"feature_dtype": torch.float16}, "has none"),
        ({"features": "librosa"}, {"feature_dtype": torch.float16}, "overflow"),
        ({}, {"feature_dtype": torch.int8}, "feature_dtype"),
        ({}, {"pad_to_tokens": 8}, "tokenizer"),
        ({}, {"pad_to_seconds": 0}, "pad_to_seconds"),
        ({"features": "whisper"}, {"pad_to_seconds": 1}, "one width"),
    ],
)
def test_what_cannot_be_honoured_is_refused(records, dataset_options, options, cause):
    dataset = dataset_of(records, **{"features": "nemo", **dataset_options})
    with pytest.raises(SettingError, match=cause):
        fastio.Loader(dataset, **options)


def test_a_back_end_needs_speech_with_one_set_of_outputs(records):
    mixed = ConcatDataset([dataset_of(records, features=name) for name in ("nemo", "parakeet")])
    for dataset, cause in ((range(3), "SpeechDataset"), (mixed, "same outputs")):
        with pytest.raises(SettingError, match=cause):
            fastio.Loader(dataset, backend="torch")
