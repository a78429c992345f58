import pytest
import torch
from torchaudio.compliance import kaldi as theirs

from fastio.compat.compliance import kaldi
from fastio.errors import AudioError, SettingError
from tests.compat.helpers import WAVEFORM, assert_same

SHARED = [
    {},
    {"num_mel_bins": 80, "energy_floor": 0.0, "dither": 0.1},
    {"snip_edges": False, "dither": 1.0, "use_energy": True, "channel": 1},
    {"snip_edges": False, "frame_length": 10.0, "frame_shift": 30.0, "high_freq": -400},
    {"sample_frequency": 22050, "window_type": "hamming", "subtract_mean": True},
    {"window_type": "blackman", "blackman_coeff": 0.4, "round_to_power_of_two": False},
    {"window_type": "hanning", "remove_dc_offset": False, "preemphasis_coefficient": 0.0},
    {"window_type": "rectangular", "low_freq": 0, "high_freq": 4000, "htk_compat": True},
    {"use_energy": True, "htk_compat": True, "energy_floor": 0.0},
    {"use_energy": True, "energy_floor": 4.0, "min_duration": 0.5},
]
CASES = [
    *((name, options) for name in ("fbank", "mfcc") for options in SHARED),
    ("fbank", {"use_log_fbank": False, "use_power": False, "use_energy": True}),
    ("mfcc", {"num_ceps": 40, "num_mel_bins": 40, "cepstral_lifter": 0.0}),
]


def seeded(library, name, waveform, options):
    torch.manual_seed(1)
    return getattr(library, name)(waveform, **options)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_both_paths_give_torchaudios_numbers(name, options, without_torchs_kernels):
    for waveform in (WAVEFORM.clone().requires_grad_(), WAVEFORM.double()):
        actual = seeded(kaldi, name, waveform, options)
        assert_same(actual, seeded(theirs, name, waveform, options), 2e-4)
        assert actual.requires_grad == waveform.requires_grad
    clips = [WAVEFORM, WAVEFORM * 32768]
    expected = [seeded(theirs, name, each, options) for each in clips]
    without_torchs_kernels()
    for waveform, values in zip(clips, expected, strict=True):
        assert_same(seeded(kaldi, name, waveform, options), values, 2e-4)


@pytest.mark.parametrize(
    "options", [{"vtln_warp": 1.1}, {"use_energy": True, "raw_energy": False}, {"min_duration": 9}]
)
def test_the_rare_options_are_torchaudios_own(options):
    assert torch.equal(kaldi.fbank(WAVEFORM, **options), theirs.fbank(WAVEFORM, **options))


@pytest.mark.parametrize(
    ("waveform", "options", "error", "word"),
    [
        (WAVEFORM[0], {}, SettingError, "channels, samples"),
        (WAVEFORM, {"channel": 2}, SettingError, "channel=2"),
        (WAVEFORM.short(), {}, SettingError, "floating point"),
        (WAVEFORM, {"window_type": "hann"}, SettingError, "hanning"),
        (WAVEFORM, {"high_freq": 9000}, SettingError, "high_freq"),
        (WAVEFORM, {"frame_shift": 0}, SettingError, "hop_length"),
        (WAVEFORM[:, :399], {}, AudioError, "399"),
        (WAVEFORM[:, :399], {"snip_edges": False}, AudioError, "399"),
        (WAVEFORM[:, :399], {"dither": 1}, AudioError, "399"),
    ],
)
def test_bad_calls_are_refused(waveform, options, error, word):
    with pytest.raises(error, match=word):
        kaldi.fbank(waveform, **options)
