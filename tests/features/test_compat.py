import inspect
import io

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from torchaudio import transforms

from fastio import Features, compat
from fastio.errors import SettingError

pytestmark = pytest.mark.filterwarnings("ignore:.*mel filterbank")

WAVEFORM = 0.1 * torch.randn(2, 9001, generator=torch.Generator().manual_seed(0))
SPECTROGRAM_OPTIONS = [
    {},
    {"n_fft": 512, "win_length": 301, "hop_length": 100, "power": 1.0},
    {"center": False, "pad": 30, "window_fn": torch.hamming_window},
    {"normalized": True, "wkwargs": {"periodic": False}, "pad_mode": "constant"},
    {"normalized": "frame_length"},
]
MEL_OPTIONS = {"n_mels": 40, "f_min": 50, "f_max": 9000, "norm": "slaney", "mel_scale": "slaney"}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-5 * float(expected.abs().max()), rtol=0)


@pytest.mark.parametrize("name", ["load", "Spectrogram", "MelSpectrogram"])
def test_signatures_are_torchaudios(name):
    def defaults(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    theirs = getattr(torchaudio if name == "load" else transforms, name)
    assert defaults(getattr(compat, name)) == defaults(theirs)


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, o) for name in ("Spectrogram", "MelSpectrogram") for o in SPECTROGRAM_OPTIONS]
    + [("MelSpectrogram", MEL_OPTIONS), ("MelSpectrogram", {"sample_rate": 11025})],
)
def test_transforms_match_torchaudio(name, options):
    expected = getattr(transforms, name)(**options)(WAVEFORM)
    assert_same(getattr(compat, name)(**options)(WAVEFORM), expected)


@pytest.mark.parametrize(
    "options", [{"power": None}, {"onesided": False}, {"pad_mode": "circular"}]
)
def test_what_the_kernel_cannot_do_is_refused(options):
    with pytest.raises(SettingError, match=next(iter(options))):
        compat.Spectrogram(**options)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF"])
def test_load_gives_torchaudios_shapes(format, tmp_path):
    path = tmp_path / "clip"
    soundfile.write(path, WAVEFORM.T, 22050, format=format)
    expected = soundfile.read(path, dtype="float32")[0]
    samples, rate = compat.load(path)
    assert rate == 22050 and np.array_equal(samples, expected.T)
    for first in range(1, 9000, 97):
        part = compat.load(io.BytesIO(path.read_bytes()), first, 333, channels_first=False)[0]
        assert np.array_equal(part, expected[first : first + 333])


@pytest.mark.parametrize(
    "transform",
    [
        transforms.Spectrogram(n_fft=256, normalized=True),
        transforms.MelSpectrogram(**MEL_OPTIONS),
        transforms.MFCC(melkwargs={"n_mels": 60}),
        transforms.MFCC(log_mels=True, melkwargs={"n_mels": 60}),
        torch.nn.Sequential(transforms.Spectrogram(), transforms.AmplitudeToDB(top_db=20)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_from_torchaudio(transform):
    features = Features.from_torchaudio(transform, sample_rate=16000)
    assert_same(features(WAVEFORM[0]), transform(WAVEFORM[0]))


def test_front_ends_that_would_be_misread_are_refused():
    with pytest.raises(SettingError, match="sample_rate="):
        Features.from_torchaudio(transforms.Spectrogram())
    with pytest.raises(SettingError, match="pad=3"):
        Features.from_torchaudio(transforms.MelSpectrogram(pad=3))
    with pytest.raises(SettingError, match="got LFCC"):
        Features.from_torchaudio(transforms.LFCC())
