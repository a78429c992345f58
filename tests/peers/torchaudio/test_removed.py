"""What later releases of torchaudio removed or replaced."""

import inspect
from operator import attrgetter

import pytest
import soundfile
import torch
import torchaudio

from fastio import compat
from tests.compat.helpers import WAVEFORM
from tests.conftest import DATA

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WAV = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
STORED = [("wav", subtype) for subtype in WAV]
STORED += [("flac", "PCM_16"), ("flac", "PCM_24"), ("aiff", "PCM_16"), ("ogg", "VORBIS")]


@pytest.mark.parametrize(
    "name",
    [
        *("load", "info", "save", "set_audio_backend", "utils.sox_utils.set_buffer_size"),
        *(f"sox_effects.{name}" for name in compat.sox_effects.__all__),
    ],
)
def test_signatures(name):
    def outline(library):
        parameters = inspect.signature(attrgetter(name)(library)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert outline(compat) == outline(torchaudio)


@pytest.mark.parametrize(("suffix", "subtype"), STORED)
def test_load_and_info(suffix, subtype, tmp_path):
    path = str(tmp_path / f"a.{suffix}")
    soundfile.write(path, WAVEFORM.T, 22050, subtype)
    assert vars(compat.info(path)) == vars(torchaudio.info(path, backend="sox"))
    # SoX holds floats as 32-bit integers, and decodes Vorbis to 16 bits.
    tolerance = {"VORBIS": 2e-5, "FLOAT": 1e-7, "DOUBLE": 1e-7, "PCM_32": 1e-7}.get(subtype, 0)
    for arguments in [(), (0, -1, False), (100, 333, False, False), (9000, 5), (9001, 5)]:
        expected = torchaudio.load(path, *arguments, backend="sox")
        torch.testing.assert_close(compat.load(path, *arguments), expected, atol=tolerance, rtol=0)


def test_clips_and_mp3s(clips, tmp_path):
    """Not against the sox back end, which reads MP3 only with a plug-in."""
    soundfile.write(tmp_path / "a.mp3", WAVEFORM.T, 22050)
    for path in [*clips, tmp_path / "a.mp3", *sorted(DATA.glob("commonvoice/**/*.mp3"))[:3]]:
        expected = torchaudio.load(path, backend="soundfile")
        torch.testing.assert_close(compat.load(path), expected, atol=1e-5, rtol=0)
        assert compat.info(path).num_frames == expected[0].shape[1]


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("wav", {}),
        ("wav", {"bits_per_sample": 16}),
        ("wav", {"encoding": "PCM_U"}),
        ("wav", {"encoding": "ALAW"}),
        ("flac", {}),
        ("sph", {}),
    ],
)
def test_save(suffix, options, tmp_path):
    ours, theirs = (str(tmp_path / f"{name}.{suffix}") for name in "ab")
    compat.save(ours, WAVEFORM * 4, 8000, **options)
    torchaudio.save(theirs, WAVEFORM * 4, 8000, **options, backend="soundfile")
    assert compat.info(ours) == compat.info(theirs)
    assert torch.equal(compat.load(ours)[0], compat.load(theirs)[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.int16, torch.uint8])
@pytest.mark.parametrize(
    "effects",
    [
        [],
        [["norm"]],
        [["norm", "-3.27"]],
        [["norm", "4"], ["gain", "-n", "-1"]],
        [["speed", "0.97"], ["speed", "50c"]],
    ],
)
def test_effects_that_keep_the_samples_apart(effects, dtype):
    scale = {torch.float32: 4, torch.int32: 2**30, torch.int16: 2**14, torch.uint8: 128}[dtype]
    given = (WAVEFORM * scale + 128 * (dtype == torch.uint8)).to(dtype)
    for arguments in [(given, 22050, effects), (given.T, 22050, effects, False)]:
        ours, our_rate = compat.sox_effects.apply_effects_tensor(*arguments)
        theirs, their_rate = torchaudio.sox_effects.apply_effects_tensor(*arguments)
        assert (ours.shape, ours.dtype, our_rate) == (theirs.shape, theirs.dtype, their_rate)
        gap = (ours.double() - theirs.double()).abs().max()
        assert gap <= (2e-7 if dtype == torch.float32 else 1)


@pytest.mark.parametrize(
    "effects",
    [
        *([["speed", speed], ["rate", "RATE"]] for speed in ("0.9", "1.1", "0.95", "1.0372")),
        *([["rate", rate]] for rate in ("8000", "16k", "22050", "48000")),
        *([["rate", quality, "16000"]] for quality in ("-q", "-l", "-m", "-h", "-v")),
        [["norm", "3"], ["speed", "1.1"], ["rate"], ["norm", "-1"]],
    ],
    ids=str,
)
def test_effects_that_resample(effects, clips):
    """The two filters differ slightly in the top twentieth of the band."""
    for path in clips:
        samples, rate = compat.load(path)
        chain = [[word.replace("RATE", str(rate)) for word in words] for words in effects]
        ours, our_rate = compat.sox_effects.apply_effects_tensor(samples, rate, chain)
        theirs, their_rate = torchaudio.sox_effects.apply_effects_tensor(samples, rate, chain)
        assert (ours.shape, our_rate) == (theirs.shape, their_rate)
        is_default = not {"-m", "-v"} & {*chain[0]}
        assert (ours - theirs).norm() < (2e-4 if is_default else 1e-3) * theirs.norm()


def test_other_effects_are_passed_on():
    arguments = WAVEFORM, 16000, [["speed", "1.1"], ["highpass", "300"]]
    torch.testing.assert_close(
        compat.sox_effects.apply_effects_tensor(*arguments),
        torchaudio.sox_effects.apply_effects_tensor(*arguments),
    )
