import math
import pickle
import resource
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader

import fastio
from fastio.errors import AudioError, SettingError
from fastio.features.presets import PRESETS
from tests.loading.helpers import assert_same_batches, dataset_of, vits_dataset, write_clips


def batch_of(dataset, rows):
    return fastio.collate(dataset.__getitems__(rows))


def test_a_batch_has_the_documented_keys_and_values(records):
    rows = [5, 0, 7]
    batch = batch_of(vits_dataset(records), rows)

    padded = ["spec", "mel", "audio", "tokens"]
    labels = ["index", "ids", "text", "speaker"]
    assert type(batch) is dict
    assert batch.keys() == {*padded, *(f"{key}_lens" for key in padded), *labels}
    assert batch["index"].tolist() == rows
    assert batch["text"] == [records[row]["text"] for row in rows]
    assert batch["speaker"].tolist() == [0, 1, 2]  # a, b and c by sorted name
    for key in ["tokens", "index", "speaker", *(f"{key}_lens" for key in padded)]:
        assert batch[key].dtype == torch.int64
    for position, row in enumerate(rows):
        samples = soundfile.read(records[row]["path"], dtype="float32")[0]
        assert batch["audio_lens"][position] == len(samples)
        assert batch["mel_lens"][position] == len(samples) // 256
        assert np.array_equal(batch["audio"][position, : len(samples)], samples)
        assert not batch["audio"][position, len(samples) :].any()
        ids = fastio.Characters()(records[row]["text"])
        assert batch["tokens"][position, : batch["tokens_lens"][position]].tolist() == list(ids)


@pytest.mark.parametrize("name", PRESETS)
def test_each_row_equals_the_clip_alone_then_the_pad_value(name, simd_level, tmp_path):
    features = fastio.Features.preset(name, needs_statistics=False, pad_to_multiple=3)
    records = write_clips(tmp_path, 5, rate=features.sample_rate, seconds=(0.1, 3.5))
    dataset = dataset_of(records, features=features)
    batch_of(dataset, range(5))["features"].fill_(math.nan)  # Leaves stale values in the pool.
    batch = batch_of(dataset, range(5))

    values = batch["features"].mT if features.time_major else batch["features"]
    assert batch["features"].is_contiguous()
    assert values.shape[-1] % 3 == 0
    for row, record in enumerate(records):
        samples = soundfile.read(record["path"], dtype="float32")[0]
        alone = features(samples).mT if features.time_major else features(samples)
        frames = alone.shape[-1]
        assert torch.equal(values[row, ..., :frames], alone)
        assert (values[row, ..., frames:] == features.pad_value).all()
        expected_length = math.ceil(len(samples) / 160) if features.fixed_length else frames
        if name == "w2v-bert":  # A pair that zeros fill does not count.
            expected_length = (len(samples) - 240) // 320
        assert batch["features_lens"][row] == expected_length
    assert_same_batches([fastio.collate([dataset[row] for row in range(5)])], [batch])


def test_outputs_that_share_a_transform_equal_separate_ones(records):
    mel = fastio.Features.preset("vits-mel")
    features = {f"mel{n}": mel.replace(n_mels=n) for n in range(10, 20)}
    features["linear"] = fastio.Features.preset("vits-linear", mean=1.0, std=3.0)
    features["normal"] = mel.replace(normalize="per_feature")
    features["other"] = fastio.Features.preset("tacotron2")
    item = dataset_of(records, features=features, audio=True)[3]
    for key, value in features.items():
        assert torch.equal(item[key], value(item["audio"])), key


def test_mixed_formats_rates_and_channels_match_librosa(tmp_path):
    kinds = [(48000, "mp3", 1), (44100, "wav", 2), (32000, "flac", 1), (16000, "flac", 2)]
    kinds += [(16000, "wav", 1), (16000, "aiff", 1)]
    records = [
        write_clips(tmp_path, 1, rate=rate, suffix=suffix, channels=channels, seed=seed)[0]
        for seed, (rate, suffix, channels) in enumerate(kinds)
    ]
    batch = batch_of(dataset_of(records, sample_rate=16000), range(len(records)))
    for row, record in enumerate(records):
        expected = librosa.load(record["path"], sr=16000)[0]
        assert batch["audio_lens"][row] == len(expected)
        np.testing.assert_allclose(batch["audio"][row, : len(expected)], expected, atol=2e-5)


@pytest.mark.parametrize("options", [{}, {"segment_samples": 4000}])
def test_a_rate_met_before_is_resampled_within_the_native_call(tmp_path, monkeypatch, options):
    kinds = [(48000, "wav", 1), (44100, "flac", 2), (8000, "wav", 1), (16000, "wav", 1)]
    records = [
        write_clips(tmp_path, 1, rate=rate, suffix=suffix, channels=channels, seed=seed)[0]
        for seed, (rate, suffix, channels) in enumerate(kinds)
    ]
    records.append({**records[0], "offset": 0.05, "duration": 0.1})
    dataset = dataset_of(records, features="nemo", audio=True, **options)
    loader = fastio.Loader(dataset, batch_size=len(records), num_workers=0)
    [first] = loader
    monkeypatch.delattr("fastio.pipeline.host.Host.find_resampler")
    loader.set_epoch(0)
    assert_same_batches(loader, [first])


def test_content_picks_the_decoder(tmp_path):
    samples = np.random.default_rng(0).integers(-9999, 9999, 4000).astype(np.int16)
    soundfile.write(tmp_path / "a.mp3", samples, 16000, format="WAV")
    soundfile.write(tmp_path / "b.wav", samples, 16000, format="AIFF")
    dataset = dataset_of([{"path": str(tmp_path / name)} for name in ("a.mp3", "b.wav")])
    assert np.array_equal(batch_of(dataset, [0, 1])["audio"], [samples / 32768] * 2)


def test_only_a_row_with_an_offset_is_cropped(tmp_path):
    [record] = write_clips(tmp_path, 1, rate=8000, seconds=(2, 2))
    samples = soundfile.read(record["path"], dtype="float32")[0]
    assert np.array_equal(dataset_of([{**record, "duration": 0.5}])[0]["audio"], samples)
    cropped = dataset_of([{**record, "offset": 1.0, "duration": 0.5}])
    assert np.array_equal(cropped[0]["audio"], samples[8000:12000])


def test_filters_are_counted_and_keep_tokens_with_their_rows(records):
    seconds = np.array([soundfile.info(record["path"]).duration for record in records])
    letters = np.array([len(record["text"]) for record in records])
    in_time = (seconds >= 0.4) & (seconds <= 1.3)
    kept = in_time & (letters <= 35) & (letters / seconds <= 22)
    dataset = dataset_of(
        records,
        tokenizer=lambda text: [len(text)] * len(text),
        min_duration=0.4,
        max_duration=1.3,
        max_tokens=35,
        max_tokens_per_second=22,
    )
    assert dataset.filtered_rows == {
        "min_duration": (seconds < 0.4).sum(),
        "max_duration": (seconds > 1.3).sum(),
        "max_tokens": (in_time & (letters > 35)).sum(),
        "max_tokens_per_second": (in_time & (letters <= 35) & ~kept).sum(),
    }
    assert min(dataset.filtered_rows.values()) > 0
    assert [item["tokens"].tolist() for item in dataset] == [[n] * n for n in letters[kept]]
    assert len(pickle.loads(pickle.dumps(dataset))) == kept.sum()


def test_whisper_refuses_long_clips_unless_they_are_filtered(tmp_path):
    records = write_clips(tmp_path, 1, rate=16000, seconds=(30, 30))
    records += write_clips(tmp_path, 1, rate=16000, seconds=(30.01, 30.01), seed=1)
    with pytest.raises(SettingError, match=r"clip1-0.wav.*max_duration=30"):
        dataset_of(records, features="whisper")
    assert len(dataset_of(records, features="whisper", max_duration=30)) == 1
    understated = dataset_of([{**records[1], "duration": 29.0}], features="whisper")
    with pytest.raises(AudioError, match=r"clip1-0.wav.*exceed the fixed length"):
        understated[0]


def test_extra_columns_and_arrays(records, tmp_path):
    teachers = [np.full((frames, 4), frames, np.float32) for frames in (3, 5)]
    rows = []
    for row, teacher in enumerate(teachers):
        np.save(tmp_path / f"{row}.npy", teacher)
        extra = {"teacher": str(tmp_path / f"{row}.npy"), "snr": row + 0.5, "mood": "calm"}
        rows.append({**records[row], **extra})
    dataset = dataset_of(rows, extra={"teacher": 0, "snr": -1, "mood": -1})
    batch = batch_of(dataset, [0, 1])
    assert batch["teacher"][:, :, 0].tolist() == [[3, 3, 3, 0, 0], [5] * 5]
    assert batch["teacher_lens"].tolist() == [3, 5]
    assert (batch["snr"].tolist(), batch["mood"]) == ([0.5, 1.5], ["calm", "calm"])
    assert_same_batches([fastio.collate([dataset[0], dataset[1]])], [batch])
    with pytest.raises(fastio.FastioError, match=r"clip0-1.wav.*name the time axis"):
        batch_of(dataset_of(rows, extra="teacher"), [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "wisper"}, "no preset 'wisper'"),
        ({"features": ["whisper"]}, "a preset name, a Features or a dict"),
        ({"features": {"text": "vits-mel"}}, "two values for 'text'"),
        ({"features": {"audio": "vits-mel"}, "audio": True}, "two values for 'audio'"),
        ({"features": {"a": "vits-mel", "b": "nemo"}, "audio": True}, "say which the waveform"),
        ({"features": "nemo", "sample_rate": 8000}, "the rate of no output"),
        ({"max_tokens": 5}, "needs a tokenizer"),
        ({"min_duration": 99}, "no row is left of 41"),
        ({"on_error": "ignore"}, "on_error"),
        ({"extra": "nothing"}, "no extra column"),
    ],
)
def test_bad_settings_are_refused(records, options, message):
    with pytest.raises(SettingError, match=message):
        dataset_of(records, **options)


def test_a_batch_may_have_more_files_than_can_be_open(records):
    dataset = dataset_of(records[:2])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        batch = batch_of(dataset, [0, 1] * 600)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert torch.equal(batch["audio"][-2:], batch["audio"][:2])


def test_a_subclass_that_changes_items_is_not_bypassed(records):
    class Halved(fastio.SpeechDataset):
        def __getitem__(self, index):
            item = super().__getitem__(index)
            item["audio"] = item["audio"][:100]
            return item

    dataset = Halved(fastio.Corpus.from_records(records))
    for loader in (fastio.Loader(dataset, 2), DataLoader(dataset, 2, collate_fn=fastio.collate)):
        assert next(iter(loader))["audio_lens"].tolist() == [100, 100]


@pytest.mark.filterwarnings("ignore:.*no transcript")
@pytest.mark.parametrize("form", ["null", "nan", "cell", "list", "sidecar", "precomputed"])
def test_a_row_without_a_transcript_is_never_trained_on_as_silence(tmp_path, form):
    rows = write_clips(tmp_path, 4)
    rows[2]["text"] = math.nan if form == "nan" else None
    source = fastio.Corpus.from_records(rows)
    if form in ("cell", "list"):
        lines = [f"{row['path']}|{row['text'] or ''}" for row in rows]
        source = tmp_path / "rows.txt"
        source.write_text("\n".join(["path|text"] * (form == "cell") + lines))
    elif form == "sidecar":
        source = tmp_path
        for row in filter(lambda row: row["text"], rows):
            Path(row["path"]).with_suffix(".txt").write_text(row["text"])
    elif form == "precomputed":
        fastio.precompute(source, source := tmp_path / "stored", progress=False)
    dataset = fastio.SpeechDataset(source, tokenizer=fastio.Characters())
    assert dataset.corpus.texts == [rows[row]["text"] for row in (0, 1, 3)]
    assert dataset.filtered_rows == {"no_transcript": 1}
    assert len(fastio.SpeechDataset(source)) == 4


def test_an_empty_transcript_is_silence(records):
    dataset = dataset_of([records[0], records[1] | {"text": ""}], tokenizer=fastio.Characters())
    assert len(dataset[1]["tokens"]) == 0
