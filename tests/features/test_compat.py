import pytest
import torch
from torchaudio import transforms

from fastio import Features, compat
from fastio.errors import SettingError

pytestmark = pytest.mark.filterwarnings("ignore:.*mel filterbank")

WAVEFORM = 0.1 * torch.randn(2, 9001, generator=torch.Generator().manual_seed(0))
MEL_OPTIONS = {"n_mels": 40, "f_min": 50, "f_max": 9000, "norm": "slaney", "mel_scale": "slaney"}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-5 * float(expected.abs().max()), rtol=0)


@pytest.mark.parametrize(
    "transform",
    [
        transforms.Spectrogram(n_fft=256, normalized=True),
        transforms.MelSpectrogram(**MEL_OPTIONS),
        transforms.MFCC(melkwargs={"n_mels": 60}),
        transforms.MFCC(log_mels=True, melkwargs={"n_mels": 60}),
        torch.nn.Sequential(transforms.Spectrogram(), transforms.AmplitudeToDB(top_db=20)),
        compat.transforms.Spectrogram(n_fft=256, normalized=True),
        compat.transforms.MelSpectrogram(**MEL_OPTIONS),
        compat.transforms.MFCC(melkwargs={"n_mels": 60}),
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
