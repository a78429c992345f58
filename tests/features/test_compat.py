import librosa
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


@pytest.mark.parametrize("library", [transforms, compat.transforms])
def test_edited_tables_are_described_or_refused(library):
    mel = library.MelSpectrogram(n_mels=40)
    mel.spectrogram.window.sqrt_()
    assert_same(Features.from_torchaudio(mel)(WAVEFORM[0]), mel(WAVEFORM[0]))
    mel.mel_scale.fb.copy_(torch.from_numpy(librosa.filters.mel(sr=16000, n_fft=400, n_mels=40)).T)
    with pytest.raises(SettingError, match=r'fb is not.*htk=False, norm="slaney"'):
        Features.from_torchaudio(mel)
    features = Features.from_torchaudio(mel, htk=False, norm="slaney")
    assert_same(features(WAVEFORM[0]), mel(WAVEFORM[0]))

    mfcc = library.MFCC(n_mfcc=13)
    mfcc.dct_mat *= 1 + 11 * torch.sin(torch.pi * torch.arange(13) / 22)
    with pytest.raises(SettingError, match="dct_mat"):
        Features.from_torchaudio(mfcc)
    features = Features.from_torchaudio(mfcc, cepstral_lifter=22)
    assert_same(features(WAVEFORM[0]), mfcc(WAVEFORM[0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_rounded_tables_and_overrides_are_no_edits(dtype):
    mel = transforms.MelSpectrogram(48000, 8192, n_mels=512, f_min=30).to(dtype)
    assert Features.from_torchaudio(mel, n_mels=80).n_mels == 80


def test_steps_of_the_users_own_are_refused():
    class Plain(transforms.MelSpectrogram):
        pass

    class LogMel(Plain):
        def forward(self, waveform):
            return super().forward(waveform).log()

    hooked, shifted = Plain(), transforms.MFCC()
    hooked.spectrogram.register_forward_hook(lambda _, given, result: result.sqrt())
    shifted.amplitude_to_DB.db_multiplier = 2.0
    assert Features.from_torchaudio(Plain()).n_mels == 128
    for transform in (LogMel(), hooked, torch.nn.Sequential(LogMel(), transforms.AmplitudeToDB())):
        with pytest.raises(SettingError, match="of its own"):
            Features.from_torchaudio(transform)
    with pytest.raises(SettingError, match="db_multiplier"):
        Features.from_torchaudio(shifted)
