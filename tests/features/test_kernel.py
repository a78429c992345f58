import librosa
import numpy as np
import pytest
import torch
import torchaudio
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fastio import Features, _core
from fastio.errors import AudioError
from fastio.features.presets import PRESETS
from fastio.features.torch_batch import BatchFeatures

pytestmark = pytest.mark.filterwarnings("ignore:.*(n_fft=|Empty filters)")


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def test_every_even_size_matches_numpys_transform(simd_level):
    for n_fft in [*range(2, 260, 2), 320, 400, 512, 640, 800, 882, 1018, 1024, 1102, 2048, 8192]:
        samples = noise(20 * n_fft)
        features = Features(n_fft=n_fft, hop_length=n_fft, window="boxcar", center=False, power=1)
        expected = np.abs(np.fft.rfft(samples.reshape(20, n_fft).astype(np.float64))).T
        assert np.abs(features(samples).numpy() - expected).max() < 1e-6 * expected.max(), n_fft


@pytest.mark.parametrize("n_fft", [400, 1024, 2 * 3 * 7 * 11])
def test_a_float64_transform_is_exact_far_below_the_peak(simd_level, n_fft):
    tone = np.sin(np.arange(9000) / 7).astype(np.float32)
    expected = np.abs(librosa.stft(tone.astype(np.float64), n_fft=n_fft))
    assert expected.min() < 1e-8 * expected.max()
    actual = Features(n_fft=n_fft, power=1, fft_dtype="float64")(tone)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


def test_a_tone_lands_in_its_bin(simd_level):
    tone = 0.5 * np.cos(2 * np.pi * 100 * np.arange(8000) / 1024)
    spectrum = Features(n_fft=1024, center=False, power=1)(tone)
    expected = torch.zeros(513, 1)
    expected[99:102, 0] = torch.tensor([64, 128, 64])
    torch.testing.assert_close(spectrum, expected.expand_as(spectrum), atol=1e-4, rtol=0)


def test_the_logarithm_is_exact_over_the_whole_range(simd_level):
    samples = np.geomspace(1e-18, 1e18, 20001).astype(np.float32).repeat(2)
    framing = {"n_fft": 2, "hop_length": 2, "window": (1, 0), "center": False}
    powers = Features(**framing)(samples).numpy()
    logs = Features(**framing, log="ln", log_floor=1e-37)(samples).numpy()
    np.testing.assert_allclose(logs, np.log(powers.astype(np.float64)), rtol=2e-7, atol=3e-8)


@pytest.mark.parametrize("pad_mode", ["constant", "reflect", "symmetric"])
@pytest.mark.parametrize("win_length", [64, 37])
def test_edges_match_librosa_even_for_clips_shorter_than_the_padding(
    simd_level, pad_mode, win_length
):
    options = {"n_fft": 64, "win_length": win_length, "hop_length": 7, "pad_mode": pad_mode}
    for length in [*range(1, 140), 7 * 128 - 1, 7 * 128, 7 * 256 + 1]:
        samples = noise(length)
        expected = np.abs(librosa.stft(samples.astype(np.float64), **options))
        np.testing.assert_allclose(Features(**options, power=1)(samples), expected, atol=2e-5)


def test_decibel_mfcc_matches_librosa(simd_level):
    samples = noise(30000) * np.geomspace(1, 1e-6, 30000, dtype=np.float32)
    features = Features.preset("librosa", log="db", top_db=80, n_mfcc=20)
    np.testing.assert_allclose(features(samples), librosa.feature.mfcc(y=samples), atol=1e-3)


def test_energy_and_integer_scale_match_torchaudios_kaldi(simd_level):
    samples = torch.from_numpy(noise(1, 9000) + 0.2)
    expected = torchaudio.compliance.kaldi.mfcc(samples * 32768, use_energy=True)
    features = Features.preset("kaldi-mfcc", scale=32768, use_energy=True)
    torch.testing.assert_close(features(samples[0]), expected, atol=5e-4, rtol=0)


@st.composite
def front_ends(draw):
    def maybe(values):
        return draw(st.none() | values)

    n_fft = 2 * draw(st.integers(2, 80))
    n_mels = maybe(st.integers(1, 9))
    log = maybe(st.sampled_from(["ln", "log10", "db"]))
    n_mfcc = n_mels and maybe(st.integers(1, n_mels))
    level = draw(st.sampled_from([{}, {"peak": 0.95}, {"standardize_eps": 1e-5}, {"scale": 3.0}]))
    zeros = st.fixed_dictionaries(
        {"zero_pad": st.just(0) | st.integers(0, 99), "zero_pad_multiple": st.integers(1, 999)},
        optional={"min_length": st.integers(1, 2000)},
    )
    padding = draw(
        st.just({}) | zeros | st.fixed_dictionaries({"fixed_length": st.integers(3000, 4000)})
    )
    edges = st.tuples(st.integers(-9, n_fft), st.integers(-9, n_fft))
    stack_frames = draw(st.sampled_from([1, 1, 2, 7]))
    bins = (n_mfcc or n_mels or n_fft // 2 + 1) * draw(st.sampled_from([1, stack_frames]))
    return Features(
        **padding,
        **level,
        preemphasis=draw(st.sampled_from([0, 0.97])),
        preemphasis_scope=draw(st.sampled_from(["signal", "frame"])),
        n_fft=n_fft,
        win_length=draw(st.just(n_fft) | st.integers(3, n_fft)),
        hop_length=draw(st.integers(1, 2 * n_fft)),
        center=draw(st.sampled_from([True, False, "same", "kaldi", "kaldi-snip"]) | edges),
        pad_mode=draw(st.sampled_from(["constant", "reflect", "symmetric"])),
        drop_last_frame=draw(st.booleans()),
        frame_multiple=draw(st.sampled_from([1, 1, 3])),
        remove_dc=draw(st.booleans()),
        window=draw(st.sampled_from(["hann", "hamming-symmetric", "povey"])),
        fft_dtype=draw(st.sampled_from(["float32", "float64"])),
        power=draw(st.sampled_from([1, 2])),
        power_eps=1e-3,
        n_mels=n_mels,
        htk=draw(st.booleans()),
        norm=None,
        log=log,
        top_db=log and maybe(st.just(15.0)),
        n_mfcc=n_mfcc,
        use_energy=bool(n_mfcc) and draw(st.booleans()),
        normalize=maybe(st.just("per_feature")),
        normalize_eps=0.5,
        normalize_eps_on=draw(st.sampled_from(["std", "variance"])),
        stack_frames=stack_frames,
        stack_stride=maybe(st.integers(1, 6)),
        stack_edges=draw(st.sampled_from(["drop", "zero", "repeat"])),
        mean=draw(st.sampled_from([0, -2.0, tuple(np.linspace(-1, 1, bins))])),
        std=draw(st.sampled_from([1, tuple(np.linspace(-1, -2, bins))])),
        time_major=draw(st.booleans()),
    )


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(front_ends(), st.integers(1, 3000), st.sampled_from(_core.supported_simd_levels()))
def test_any_combination_of_steps_matches_torch_in_float64(features, length, level):
    samples = noise(2, length)
    try:
        expected = features.module()(torch.from_numpy(samples).double())
    except AudioError:
        with pytest.raises(AudioError, match="too short"):
            features(samples)
        assume(False)
    before = _core.simd_level()
    _core.set_simd_level(level)
    try:
        actual = features(samples).double()
    finally:
        _core.set_simd_level(before)
    torch.testing.assert_close(actual, expected, atol=2e-3 + 1e-5 * expected.abs().max(), rtol=0)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(front_ends(), st.integers(1, 2000))
def test_any_combination_of_steps_gives_a_padded_row_its_own_values(features, length):
    features, clips = features.replace(pad_value=5, pad_to_multiple=3), [noise(length), noise(2500)]
    try:
        expected = [features(clip) for clip in clips]
    except AudioError:
        assume(False)
    waveforms = torch.from_numpy(np.stack([np.pad(clips[0], (0, 2500 - length)), clips[1]]))
    batch = BatchFeatures(features)(waveforms, torch.tensor([length, 2500]))
    for row, alone in zip(batch, expected, strict=True):
        row, alone = (row, alone) if features.time_major else (row.T, alone.T)
        atol = 5e-3 + 1e-5 * alone.abs().max()
        torch.testing.assert_close(row[: len(alone)], alone, atol=atol, rtol=0)
        assert len(row) % 3 == 0 and (row[len(alone) :] == 5).all()


@pytest.mark.parametrize("name", PRESETS)
def test_silence_and_tiny_clips_are_finite_or_refused(name, simd_level):
    features = Features.preset(name, needs_statistics=False)
    assert features(np.zeros(4000)).isfinite().all()
    for length in (1, 220):
        try:
            assert features(noise(length)).isfinite().all()
        except AudioError as error:
            assert f"it has {length}" in str(error)


def test_whisper_is_right_where_its_silent_frames_begin_and_end(simd_level):
    features = Features.preset("whisper")
    for length in (1, 119, 120, 121, 479_500, 479_599, 479_600, 479_801, 480_000):
        samples = noise(length)
        expected = features.module()(torch.from_numpy(samples).double()).float()
        torch.testing.assert_close(features(samples), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["vits-linear", "whisper"])
def test_a_streamed_result_equals_one_that_stays_in_the_cache(simd_level, name):
    features = Features.preset(name, needs_statistics=False)
    for samples in [33_000, 70_001]:
        clips = torch.randn(12, samples, generator=torch.Generator().manual_seed(0))
        assert torch.equal(features(clips), torch.stack([features(clip) for clip in clips]))
