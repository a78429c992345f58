import dataclasses
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from fastio import Features
from fastio.errors import AudioError, SettingError
from fastio.features.presets import PRESETS


def test_features_are_frozen_hashable_and_picklable():
    features = Features.preset("nemo", window=np.hanning(400))
    assert len({features, pickle.loads(pickle.dumps(features)), Features.preset("nemo")}) == 2
    assert eval(repr(features)) == features
    assert Features(sr=8000) == Features(sample_rate=8000)
    assert Features.preset("nemo", sr=8000).sample_rate == 8000
    with pytest.raises(dataclasses.FrozenInstanceError):
        features.n_mels = 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"win_length": 1200}, "win_length=1200 exceeds n_fft=1024"),
        ({"n_fft": 1025}, "must be even"),
        ({"hop_length": 0}, "hop_length must be a positive integer"),
        ({"hop_length": 256.5}, "hop_length must be a positive integer"),
        ({"num_mels": 80}, "no 'num_mels'"),
        ({"window": "kaiser"}, "'kaiser' is unknown"),
        ({"window": [1, 2], "win_length": 3}, "has 2 values"),
        ({"power": 1.5}, "power must be one of"),
        ({"fmin": 12000}, "fmin=12000 must lie below"),
        ({"log_floor": 0}, "log_floor must be positive"),
        ({"mean": float("nan")}, "finite"),
        ({"log": None, "top_db": 80}, "top_db needs log"),
        ({"n_mfcc": 81}, "exceeds n_mels"),
        ({"n_fft": None}, "has no effect"),
        ({"peak": 1, "standardize_eps": 1}, "choose one"),
        ({"zero_pad": 1, "fixed_length": 9999}, "choose one"),
        ({"zero_pad": 2**40}, "at most"),
        ({"stack_frames": 2**19}, "at most"),
        ({"stack_edges": "wrap"}, "stack_edges must be one of"),
        ({"mean": [0] * 79, "stack_frames": 2}, "79 values, but a frame has 80 or 160"),
        ({"mean": "cmvn.json"}, "a number or a list"),
        ({"std": [0] * 80}, "not zero"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        Features.preset("vits-mel", **options)


def test_leading_axes_strides_and_types_do_not_matter():
    features = Features.preset("kaldi")
    samples = torch.randn(2, 3, 4000, generator=torch.Generator().manual_seed(0))[..., ::2]
    values = features(samples)
    assert values.shape == (2, 3, 11, 80)
    assert torch.equal(values[1, 2], features(samples[1, 2].double().numpy()))
    assert features(samples[:0]).shape == (0, 3, 11, 80)


@pytest.mark.parametrize(
    ("waveform", "error", "message"),
    [
        (np.zeros(999, np.int16), SettingError, "floating point"),
        (torch.zeros(999, requires_grad=True), SettingError, r"\.module\(\)"),
        (np.zeros(0), AudioError, "no samples"),
        (np.append(np.zeros(999), np.nan), AudioError, "NaN"),
        (np.append(np.zeros(999), -np.inf), AudioError, "infinite"),
        (np.zeros(480_001), AudioError, "exceed the fixed length"),
    ],
)
def test_bad_waveforms_are_refused(waveform, error, message):
    with pytest.raises(error, match=message):
        Features.preset("whisper")(waveform)


@pytest.mark.parametrize("name", PRESETS)
def test_the_module_has_finite_gradients_also_in_silence(name):
    waveform = torch.randn(2, 6000, generator=torch.Generator().manual_seed(0))
    waveform[0, 1000:], waveform[1] = 0, 0
    module = Features.preset(name, needs_statistics=False).module().half()
    with torch.inference_mode():
        module(waveform)
    with torch.autocast("cpu"):
        values = module(waveform.requires_grad_())
    values.square().sum().backward()
    assert values.dtype == torch.float32
    assert waveform.grad.isfinite().all() and waveform.grad.any()
    assert not module.state_dict()


def test_the_modules_gradient_is_the_numerical_one():
    module = Features.preset("vits-mel", n_fft=16, hop_length=4, n_mels=3).module()
    waveform = torch.randn(40, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(module, waveform.requires_grad_())


@pytest.mark.parametrize(("level", "printed"), [("baseline", "baseline\n"), ("sse9", "")])
def test_fastio_simd_chooses_the_level(level, printed):
    done = subprocess.run(
        [sys.executable, "-c", "from fastio import _core; print(_core.simd_level())"],
        env={**os.environ, "FASTIO_SIMD": level},
        capture_output=True,
        text=True,
    )
    assert done.stdout == printed
    assert printed or "FASTIO_SIMD='sse9' is not a level" in done.stderr
