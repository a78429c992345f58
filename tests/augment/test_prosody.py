import librosa
import numpy as np
import pytest
import soundfile
import torch
from scipy.interpolate import interp1d

import fastio
from fastio.errors import SettingError
from fastio.features.presets import PRESETS
from tests.augment.helpers import read
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips


def voice(hertz, rate):
    """Ten harmonics, of which the second is the strongest."""
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    return sum(np.sin(n * phase) / (1 + abs(n - 2)) ** 2 for n in range(1, 11)) / 4


def cents(ours, theirs):
    return abs(1200 * np.log2(np.asarray(ours) / theirs))


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
@pytest.mark.parametrize("hertz", [66, 97.3, 220, 390])
def test_a_steady_voice(rate, hertz):
    like = fastio.Features.preset("vits-mel", sample_rate=rate)
    assert cents(fastio.Pitch()(voice(np.full(rate, hertz), rate), like)[3:-3], hertz).max() < 5


@pytest.mark.parametrize(("preset", "first_centre"), [("vits-mel", 128), ("tacotron2", 0)])
def test_a_glide_is_measured_at_the_frames_centres(preset, first_centre):
    hertz = 100 * 2 ** (2 * np.arange(22050) / 22050)  # Half a frame is 14 cents.
    ours = fastio.Pitch()(voice(hertz, 22050), preset)[4:-4]
    assert cents(ours, hertz[first_centre + 256 * (4 + np.arange(len(ours)))]).mean() < 4


def test_noise_silence_and_offsets_are_unvoiced():
    noise = np.random.default_rng(0).normal(0, 0.1, 22050)
    for samples in (noise, noise + 0.5, np.zeros(5000), np.full(5000, 0.3), np.ones(1)):
        assert not fastio.Pitch()(samples, "tacotron2").any()


def test_real_speech_agrees_with_pyin(data):
    paths = [data / "ljspeech" / "flac" / f"LJ001-000{n}.flac" for n in (2, 8)]
    samples = np.concatenate([soundfile.read(path)[0] for path in paths])
    theirs, is_voiced, _ = librosa.pyin(samples, fmin=65, fmax=800, frame_length=1024)
    ours = fastio.Pitch()(samples, "tacotron2").numpy()
    both = is_voiced & (ours > 0)
    assert np.mean(cents(ours[both], theirs[both]) < 50) > 0.9
    assert np.mean(is_voiced == (ours > 0)) > 0.8


@pytest.mark.parametrize(
    ("preset", "pad_mode"), [("tacotron2", "reflect"), ("librosa", "constant")]
)
def test_energy_is_the_norm_of_librosas_stft(records, preset, pad_mode):
    like, samples = fastio.Features.preset(preset), read(records[0]) + 0.2
    spectrum = librosa.stft(
        samples, n_fft=like.n_fft, hop_length=like.hop_length, pad_mode=pad_mode
    )
    np.testing.assert_allclose(
        fastio.Energy()(samples, like), np.linalg.norm(spectrum, axis=0), rtol=1e-5
    )


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"wav2vec2"}))
def test_tracks_have_the_frames_of_every_preset(records, preset):
    like = fastio.Features.preset(preset, needs_statistics=False, pad_to_multiple=4)
    plain = {"preemphasis": 0, "remove_dc": False, "scale": 1, "power": 2, "power_eps": 0}
    plain |= dict.fromkeys(["n_mels", "n_mfcc", "log", "top_db", "normalize"])
    power = like.replace(**plain, mean=0, std=1, time_major=False, pad_value=0)
    # A stack's track is that of the frame on which it starts.
    features = {
        "features": like,
        "power": power.replace(stack_frames=1, stack_stride=like.frame_hop // like.hop_length),
    }
    (batch,) = fastio.Loader(dataset_of(records[:3], features=features, pitch=True, energy=True), 3)
    for row, length in enumerate(batch["energy_lens"] if like.stack_frames > 1 else [None] * 3):
        expected = batch["power"][row, :, :length].sum(0).sqrt()
        torch.testing.assert_close(batch["energy"][row, :length], expected, rtol=1e-4, atol=1e-4)
    assert batch["pitch"].shape == batch["energy"].shape
    assert (
        batch["pitch_lens"].tolist()
        == batch["energy_lens"].tolist()
        == batch["features_lens"].tolist()
    )


def test_tracks_are_cached_and_precomputed(tmp_path):
    records = write_clips(tmp_path, 4)
    for number, record in enumerate(records):
        soundfile.write(record["path"], voice(np.full(9000 + number * 999, 150), 22050), 22050)
    options = {"features": "vits-mel", "pitch": fastio.Pitch(fmax=400), "energy": True}
    expected = list(fastio.Loader(dataset_of(records, **options), 4))
    assert cents(expected[0]["pitch"][:, 3:30], 150).max() < 5
    for hits in (0, 4):
        loader = fastio.Loader(
            dataset_of(records, cache=tmp_path / "cache", **options), 4, num_workers=0
        )
        assert_same_batches(loader, expected)
        assert loader.stats()["cache_hits"] == hits
    assert loader.stats()["stage_seconds"]["features"] == 0
    higher = dataset_of(
        records, features="vits-mel", pitch=fastio.Pitch(fmin=200), cache=tmp_path / "cache"
    )
    assert not torch.equal(higher[3]["pitch"], expected[0]["pitch"][3])

    fastio.precompute(
        fastio.Corpus.from_records(records), tmp_path / "out", progress=False, **options
    )
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    assert_same_batches(fastio.Loader(fastio.SpeechDataset(tmp_path / "out"), 4), expected)
    with pytest.raises(SettingError, match="neither 'pitch'"):
        fastio.SpeechDataset(tmp_path / "out", pitch=fastio.Pitch(fmax=500))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"pitch": True}, "pass features="),
        (lambda: {"pitch": fastio.Pitch(fill="linear")}, "interpolate"),
        (lambda: {"features": "nemo", "energy": "yes"}, "fastio.Energy"),
        (lambda: {"features": "nemo", "pitch": fastio.Pitch(fmin=500, fmax=100)}, "fmin < fmax"),
        (lambda: {"features": "nemo", "pitch": fastio.Pitch(fmax=5000)}, "20000 Hz"),
        (lambda: {"features": {"pitch": "nemo"}, "pitch": True}, "two values"),
    ],
)
def test_wrong_settings_are_refused(records, make, cause):
    with pytest.raises(SettingError, match=cause):
        dataset_of(records, **make())


def test_interpolated_log_pitch_is_scipys_line_through_the_voiced_frames():
    tones = [voice(np.full(4000, hertz), 22050) for hertz in (110, 300, 180)]
    samples = np.concatenate(
        [part for tone in tones for part in (np.zeros(5000), tone)] + [np.zeros(5000)]
    )
    hertz = fastio.Pitch()(samples, "hifigan").numpy()
    voiced = np.flatnonzero(hertz)
    assert voiced[0] > 0 and voiced[-1] < len(hertz) - 1 and np.diff(voiced).max() > 10
    ends = hertz[voiced[0]], hertz[voiced[-1]]
    line = interp1d(voiced, hertz[voiced], bounds_error=False, fill_value=ends)(range(len(hertz)))
    for options, expected in [
        ({"fill": "interpolate"}, line),
        ({"fill": "interpolate", "log": True}, np.log(line)),
        ({"log": True}, np.log(np.maximum(hertz, 1))),
    ]:
        np.testing.assert_allclose(fastio.Pitch(**options)(samples, "hifigan"), expected, rtol=1e-6)
        assert not fastio.Pitch(**options)(np.zeros(5000), "hifigan").any()


def test_each_kind_of_pitch_has_its_own_store_and_is_precomputed(tmp_path):
    samples = np.concatenate([np.zeros(5000), voice(np.full(5000, 150), 22050)])
    soundfile.write(tmp_path / "a.wav", samples, 22050, "FLOAT")
    corpus = fastio.Corpus.from_records([{"path": str(tmp_path / "a.wav"), "text": "a"}])
    for options in (
        {},
        {"log": True},
        {"fill": "interpolate"},
        {"fill": "interpolate", "log": True},
    ):
        pitch = fastio.Pitch(**options)
        dataset = fastio.SpeechDataset(
            corpus, features="hifigan", pitch=pitch, cache=tmp_path / "cache"
        )
        assert torch.equal(dataset[0]["pitch"], pitch(samples, "hifigan"))
    fastio.precompute(corpus, tmp_path / "out", features="hifigan", pitch=pitch, progress=False)
    assert torch.equal(fastio.SpeechDataset(tmp_path / "out")[0]["pitch"], dataset[0]["pitch"])
