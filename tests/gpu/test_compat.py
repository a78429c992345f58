"""The torch path on CUDA, against the native one."""

import pytest
import torch

from fastio import compat
from tests.compat.helpers import WAVEFORM, assert_same

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def in_full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Resample", {"orig_freq": 22050, "new_freq": 24000}),
        ("Spectrogram", {}),
        ("MelSpectrogram", {"n_mels": 40, "power": 1.0}),
        ("MFCC", {"melkwargs": {"n_mels": 40}}),
    ],
)
def test_a_transform_moves_to_the_gpu_and_back(name, options):
    module = getattr(compat.transforms, name)(**options)
    expected = module(WAVEFORM)
    waveform = WAVEFORM.cuda().requires_grad_()
    values = module.to("cuda")(waveform)
    assert_same(values, expected.cuda())
    values.square().sum().backward()
    assert waveform.grad.isfinite().all() and waveform.grad.any()
    assert torch.equal(module.cpu()(WAVEFORM), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda audio: compat.functional.resample(audio, 44100, 16000),
        lambda audio: compat.compliance.kaldi.fbank(audio, use_energy=True),
        lambda audio: compat.compliance.kaldi.fbank(audio, dither=1e-9, snip_edges=False),
        compat.compliance.kaldi.mfcc,
        lambda audio: compat.sox_effects.apply_effects_tensor(audio, 8000, [["norm"]])[0],
    ],
)
def test_a_function_follows_its_input(function):
    assert_same(function(WAVEFORM.cuda()), function(WAVEFORM).cuda(), 2e-4)
