"""Against tones, whose results are known. tests/peers/torchaudio compares with SoX itself."""

import pytest
import soundfile
import torch

from fastio.compat import sox_effects
from fastio.compat.sox_effects import apply_effects_tensor
from fastio.errors import SettingError


def tones(rate, samples):
    return 0.5 * torch.sin(torch.tensor([[900.0], [5000]]).double() * torch.arange(samples) / rate)


@pytest.mark.parametrize(
    ("effects", "speed", "rate"),
    [
        ([["speed", "0.9"], ["rate", "22050"]], 0.9, 22050),
        ([["speed", "1.1"], ["rate"]], 1.1, 22050),
        ([["speed", "1.0372"], ["rate", "16k"]], 1.0372, 16000),
        ([["speed", "-100c"], ["rate", "-v", "48000"]], 2 ** (-1 / 12), 48000),
        ([["rate", "8000"]], 1, 8000),
        ([["speed", "1.0"], ["rate", "22050"]], 1, 22050),
    ],
)
def test_speed_and_rate(effects, speed, rate):
    given = tones(22050, 9001).float()
    samples, new_rate = apply_effects_tensor(given, 22050, effects)
    expected = tones(rate / speed, round(9001 * rate / speed / 22050)).float()
    assert new_rate == rate and samples.shape == expected.shape and samples.is_contiguous()
    torch.testing.assert_close(samples[:, 500:-500], expected[:, 500:-500], atol=1e-5, rtol=0)
    assert torch.equal(apply_effects_tensor(given.T, 22050, effects, False)[0], samples.T)


def test_speed_alone_changes_only_the_rate():
    given = tones(22050, 99).float()
    samples, rate = apply_effects_tensor(given, 22050, [["speed", "0.95"]])
    assert rate == 20947 and torch.equal(samples, given)


@pytest.mark.parametrize(
    ("given", "effect", "expected"),
    [
        ([[0.1, -0.2], [0.05, 0.0]], ["norm"], [[0.5, -1.0], [0.25, 0.0]]),
        ([[0.1, -0.2]], ["norm", "-20.00"], [[0.05, -0.1]]),
        ([[0.1, -0.2]], ["gain", "-n", "-20"], [[0.05, -0.1]]),
        ([[0.01, -0.2]], ["norm", "20"], [[0.5, -1.0]]),
        ([[4.0, 0.5]], ["norm", "-20"], [[0.1, 0.05]]),
        ([[0.0, 1e-20]], ["norm"], [[0.0, 0.0]]),
        ([[]], ["norm"], [[]]),
    ],
)
def test_norm(given, effect, expected):
    waveform = torch.tensor(given)
    samples, _ = apply_effects_tensor(waveform, 8000, [effect])
    torch.testing.assert_close(samples, torch.tensor(expected))
    assert torch.equal(waveform, torch.tensor(given))


def test_norm_does_not_turn_a_nan_into_silence():
    samples, _ = apply_effects_tensor(torch.tensor([[0.5, torch.nan]]), 8000, [["norm"]])
    assert samples.isnan().all()


def test_a_files_integers_stay_integers(tmp_path):
    soundfile.write(tmp_path / "a.wav", torch.tensor([100, -25, 0]).short(), 8000)
    samples, rate = sox_effects.apply_effects_file(tmp_path / "a.wav", [["norm"]], normalize=False)
    assert (samples.dtype, samples.tolist(), rate) == (torch.int16, [[32767, -8192, 0]], 8000)


@pytest.mark.parametrize(
    "effect", [["speed", "0"], ["speed", "-1"], ["speed", "1e9c"], ["rate", "0"], ["rate", "9e9k"]]
)
def test_an_impossible_rate_is_refused(effect):
    with pytest.raises(SettingError, match="must be from 1 to"):
        apply_effects_tensor(torch.zeros(1, 9), 8000, [effect])
