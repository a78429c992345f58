"""Against soundfile. tests/peers/torchaudio has the same against torchaudio 2.8."""

import io
import pickle

import numpy as np
import pytest
import soundfile
import torch

from fastio import compat
from fastio.errors import AudioError, SettingError
from tests.compat.helpers import WAVEFORM

STORED = [
    ("WAV", "PCM_U8", "PCM_U", 8, torch.uint8),
    ("WAV", "PCM_16", "PCM_S", 16, torch.int16),
    ("WAV", "PCM_24", "PCM_S", 24, torch.int32),
    ("WAV", "PCM_32", "PCM_S", 32, torch.int32),
    ("WAV", "FLOAT", "PCM_F", 32, torch.float32),
    ("WAV", "ULAW", "ULAW", 8, torch.float32),
    ("WAV", "ALAW", "ALAW", 8, torch.float32),
    ("WAV", "IMA_ADPCM", "UNKNOWN", 0, torch.float32),
    ("W64", "PCM_16", "PCM_S", 16, torch.int16),
    ("CAF", "PCM_32", "PCM_S", 32, torch.int32),
    ("AIFF", "PCM_16", "PCM_S", 16, torch.int16),
    ("FLAC", "PCM_24", "FLAC", 24, torch.float32),
    ("MP3", "MPEG_LAYER_III", "MP3", 0, torch.float32),
    ("OGG", "VORBIS", "VORBIS", 0, torch.float32),
    ("OGG", "OPUS", "OPUS", 0, torch.float32),
]


@pytest.mark.parametrize(("format", "subtype", "encoding", "bits", "dtype"), STORED)
def test_load_and_info(format, subtype, encoding, bits, dtype, tmp_path):
    path = tmp_path / "clip"
    soundfile.write(path, WAVEFORM.T.double() / 3, 48000, subtype, format=format)
    floats = soundfile.read(path, dtype="float32")[0]
    stored = soundfile.read(path, dtype=str(dtype).removeprefix("torch.").replace("uint8", "int16"))
    stored = (stored[0] // 256 + 128).astype(np.uint8) if dtype == torch.uint8 else stored[0]
    close = {"atol": 0 if bits else 1e-4, "rtol": 0}
    for uri in (lambda: path, lambda: io.BytesIO(path.read_bytes())):
        assert compat.info(uri()) == compat.AudioMetaData(48000, len(floats), 2, bits, encoding)
        samples, rate = compat.load(uri())
        assert rate == 48000 and samples.is_contiguous()
        torch.testing.assert_close(samples, torch.from_numpy(floats.T), **close)
        for first in (0, 1234, len(floats) - 5, len(floats), 10**9):
            part = compat.load(uri(), first, 333, normalize=False, channels_first=False)[0]
            torch.testing.assert_close(part, torch.from_numpy(stored[first : first + 333]), **close)


@pytest.mark.parametrize("function", [compat.load, compat.info])
@pytest.mark.parametrize("content", [None, b"", b"no audio" * 100])
def test_a_bad_file_is_named_in_a_runtime_error(function, content, tmp_path):
    path = tmp_path / "bad.wav"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(RuntimeError) as raised:
        function(path)
    assert isinstance(raised.value, AudioError) and raised.value.path == str(path)
    assert str(pickle.loads(pickle.dumps(raised.value))).count("bad.wav") == 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.float32])
def test_a_wav_keeps_every_bit(dtype, tmp_path):
    samples = WAVEFORM
    if not dtype.is_floating_point:
        bounds = torch.iinfo(dtype)
        samples = torch.randint(bounds.min, bounds.max, (2, 999), dtype=dtype)
        samples[0, 0], samples[1, 0] = bounds.min, bounds.max
    compat.save(tmp_path / "a.WAV", samples, 8000)
    torch.testing.assert_close(
        compat.load(tmp_path / "a.WAV", normalize=False), (samples, 8000), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("format", "options", "expected"),
    [
        ("wav", {"encoding": "PCM_S"}, "WAV PCM_32"),
        ("wav", {"encoding": "PCM_S", "bits_per_sample": 16}, "WAV PCM_16"),
        ("wav", {"bits_per_sample": 8}, "WAV PCM_U8"),
        ("wav", {"encoding": "PCM_F", "bits_per_sample": 64}, "WAV DOUBLE"),
        ("wav", {"encoding": "ULAW"}, "WAV ULAW"),
        ("flac", {"compression": 8}, "FLAC PCM_16"),
        ("flac", {"bits_per_sample": 8}, "FLAC PCM_S8"),
        ("sph", {}, "NIST PCM_32"),
        ("mp3", {}, "MP3 MPEG_LAYER_III"),
        ("ogg", {"compression": 3}, "OGG VORBIS"),
        ("opus", {}, "OGG OPUS"),
    ],
)
def test_save_picks_the_encoding(format, options, expected):
    file = io.BytesIO()
    compat.save(file, WAVEFORM.T.clone().requires_grad_(), 16000, False, format, **options)
    found = soundfile.info(io.BytesIO(file.getvalue()))
    assert f"{found.format} {found.subtype}" == expected
    assert (found.frames, found.channels, found.samplerate) == (9001, 2, 16000)


def test_a_long_vorbis_file_does_not_overflow_the_stack(tmp_path):
    compat.save(tmp_path / "a.ogg", torch.zeros(1, 3_000_000), 48000)
    assert soundfile.info(tmp_path / "a.ogg").frames == 3_000_000


def test_loud_samples_are_clipped_and_not_wrapped(tmp_path):
    compat.save(tmp_path / "a.flac", torch.tensor([[2.0, -2.0, 0.5]]), 8000)
    assert compat.load(tmp_path / "a.flac")[0].tolist() == [[32767 / 32768, -1, 0.5]]


@pytest.mark.parametrize(
    ("name", "samples", "options", "word"),
    [
        ("a.m4a", WAVEFORM, {}, "m4a"),
        ("a.wav", WAVEFORM[0], {}, "channels, frames"),
        ("a.wav", WAVEFORM.T, {}, "channels_first"),
        ("a.wav", WAVEFORM.long(), {}, "int64"),
        ("a.flac", WAVEFORM, {"encoding": "PCM_F"}, "PCM_F"),
        ("a.wav", WAVEFORM, {"bits_per_sample": 12}, "12"),
        ("a.mp3", WAVEFORM, {"compression": 128}, "compression"),
    ],
)
def test_a_refused_save_writes_nothing(name, samples, options, word, tmp_path):
    with pytest.raises(SettingError, match=word):
        compat.save(tmp_path / name, samples, 16000, **options)
    assert not list(tmp_path.iterdir())


def test_a_path_from_a_numpy_array_and_frames_that_can_be_viewed(tmp_path):
    path = np.array([str(tmp_path / "a.wav")])[0]
    compat.save(path, WAVEFORM, 8000)
    assert compat.info(path).num_channels == 2
    frames, _ = compat.load(path, channels_first=False)
    assert torch.equal(frames.view(-1), WAVEFORM.T.flatten())
    same, _ = compat.sox_effects.apply_effects_tensor(frames, 8000, [], channels_first=False)
    assert torch.equal(same.view(-1), frames.view(-1))
