import librosa
import numpy as np
import pytest
import soundfile

import fastio
from fastio import augment
from fastio.errors import AudioError, FastioError, SettingError
from tests.augment.test_prosody import voice
from tests.loading.helpers import dataset_of

OUTPUTS = {"features": "tacotron2", "pitch": True, "energy": True, "audio": True}


@pytest.fixture
def clips(tmp_path):
    records = []
    for number in range(11):
        tone = voice(np.full(3000 + 700 * number, 100 + 20 * number), 22050)
        noise = np.random.default_rng(number).normal(0, 0.05, 3000)
        soundfile.write(path := tmp_path / f"{number}.wav", [*noise, *tone], 22050, "FLOAT")
        records.append({"path": str(path), "text": "a", "score": number, "note": "b"})
    return records


def whole(records):
    """Every frame of each key, by librosa where it can."""
    clips = [soundfile.read(record["path"])[0] for record in records]
    spectra = [abs(librosa.stft(c, n_fft=1024, hop_length=256, pad_mode="reflect")) for c in clips]
    spectrum = np.concatenate(spectra, axis=1)
    mel = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=8000) @ spectrum
    pitch = np.concatenate([fastio.Pitch()(clip, "tacotron2").numpy() for clip in clips])
    assert 0.2 < np.mean(pitch > 0) < 0.8
    return {
        "features": np.log(np.maximum(mel, 1e-5)),
        "energy": np.linalg.norm(spectrum, axis=0),
        "pitch": pitch[pitch > 0],
        "audio": np.concatenate(clips),
    }


def check(dataset, expected):
    found = dataset.statistics(expected)
    assert list(found) == list(expected)
    for key, values in expected.items():
        assert found[key] == pytest.approx((values.mean(), values.std()), rel=1e-4), key


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"segment_samples": 1024},
        {"augment": [augment.Speed(factors=[0.5]), augment.Gain(db=(3, 9)), augment.SpecAugment()]},
        {
            "reference": fastio.Reference(by="note"),
            "tokenizer": fastio.Characters(),
            "origin": True,
        },
    ],
)
@pytest.mark.parametrize("cache", [None, "memory"])
def test_statistics_are_of_whole_unaugmented_clips(clips, options, cache):
    dataset, expected = dataset_of(clips, **OUTPUTS, **options, cache=cache), whole(clips)
    check(dataset, {"energy": expected["energy"]})
    check(dataset, expected)


def test_a_fixed_transform_counts(clips):
    dataset = dataset_of(clips, augment=augment.Gain(db=20))
    check(dataset, {"audio": 10 * whole(clips)["audio"]})


@pytest.mark.parametrize("time_major", [False, True])
def test_those_of_each_bin_normalise_the_features(clips, time_major):
    features = fastio.Features.preset("tacotron2", time_major=time_major)
    found = dataset_of(clips, features=features).statistics("features", per_bin=True)["features"]
    np.testing.assert_allclose(found.mean, whole(clips)["features"].mean(1), rtol=1e-4)
    normalised = dataset_of(clips, features=features.replace(**found._asdict()))
    assert normalised.statistics("features")["features"] == pytest.approx((0, 1), abs=1e-4)


def test_the_padding_of_a_fixed_length_does_not_count(clips):
    dataset = dataset_of(clips, features="whisper")
    frames = np.concatenate([item["features"][:, : item["features_lens"]] for item in dataset], 1)
    check(dataset, {"features": frames})


def test_a_precomputed_folder_needs_no_audio(clips, tmp_path):
    expected, corpus = whole(clips), fastio.Corpus.from_records(clips)
    fastio.precompute(corpus, tmp_path / "out", progress=False, **OUTPUTS | {"audio": False})
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    check(fastio.SpeechDataset(tmp_path / "out"), {"pitch": expected["pitch"]})


def test_a_bad_row_is_raised_or_skipped(clips, tmp_path):
    (tmp_path / "3.wav").write_bytes(b"no audio")
    with pytest.raises(AudioError, match=r"3\.wav"):
        dataset_of(clips).statistics("audio")
    dataset = dataset_of(clips, on_error="skip", extra="score", **OUTPUTS)
    check(dataset, whole(clips[:3] + clips[4:]) | {"score": np.delete(np.arange(11), 3)})
    assert list(dataset.skipped_rows) == [3]


def test_what_has_no_statistics_is_refused(clips):
    class Own(fastio.SpeechDataset):
        def __getitem__(self, index):
            return {}

    with pytest.raises(SettingError, match=r"\['audio'\], got 'pitch'"):
        dataset_of(clips).statistics(["pitch"])
    with pytest.raises(SettingError, match="needs numbers"):
        dataset_of(clips, extra="note").statistics("note")
    with pytest.raises(SettingError, match="would bypass Own"):
        Own(fastio.Corpus.from_records(clips)).statistics("audio")
    soundfile.write(clips[0]["path"], np.zeros(4000), 22050)
    with pytest.raises(FastioError, match="no row has a value of 'pitch'"):
        dataset_of(clips[:1], **OUTPUTS).statistics("pitch")


def test_rows_that_list_their_clips(clips):
    paths = [record["path"] for record in clips]
    rows = [{"audios": own, "text": "a"} for own in [*[[]] * 8, paths[:4], paths[4:]]]
    check(dataset_of(rows, **OUTPUTS), whole(clips))
