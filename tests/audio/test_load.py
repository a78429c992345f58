import io
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import librosa
import numpy as np
import pytest
import soundfile
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fastio
from fastio import _core
from fastio.audio.decode import decode
from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, SettingError
from fastio.limits import DEFAULT_LIMITS
from tests.audio.signals import decoded, encoded, encoded_by_ffmpeg, in_memory, voice

STEREO = voice(32_000, 2)


@pytest.fixture(scope="module", params=["WAV", "FLAC", "MP3", "AIFF", "OGG", "W64", "ALAC", "MKA"])
def content(request):
    """Two seconds of stereo for each decoder."""
    if request.param == "MKA":
        return encoded_by_ffmpeg(STEREO, "matroska", "flac", rate=16000)
    if request.param == "ALAC":
        return encoded_by_ffmpeg(STEREO, "mp4", "alac", rate=16000)
    return encoded(STEREO, request.param)


@pytest.fixture
def path(content, tmp_path):
    """With an extension that misleads libsndfile, and a name that is not UTF-8."""
    path = tmp_path / os.fsdecode(b"caf\xe9 clip.raw")
    path.write_bytes(content)
    return path


def test_shapes_and_channels(path):
    both, rate = fastio.load(path, mono=False)
    assert (both.shape, both.dtype, rate) == ((2, 32_000), torch.float32, 16000)
    assert_allclose(both, STEREO.T, atol=0.1)
    assert_allclose(fastio.load(str(path))[0], both.mean(0), rtol=0, atol=1e-6)
    assert torch.equal(fastio.load(path, channel=1)[0], both[1])
    with pytest.raises(AudioError, match="no channel 2"):
        fastio.load(path, channel=2)


def test_bytes_and_open_files(content, path):
    expected = fastio.load(path, offset=1)[0]
    inside_more = io.BytesIO(b"junk" + content)
    inside_more.seek(4)
    with open(path, "rb") as file:
        kinds = [bytes, bytearray, memoryview, io.BytesIO]
        for source in [*(kind(content) for kind in kinds), inside_more, file, os.fsencode(path)]:
            assert torch.equal(fastio.load(source, offset=1)[0], expected)


def test_what_is_no_file_gives_a_short_error(tmp_path):
    for source in [b"no audio " * 30_000, io.BytesIO(b"text"), io.BytesIO(), b""]:
        with pytest.raises(AudioError, match=r"^<(bytes|stream)>: .{10,200}$"):
            fastio.load(source)
    for source in [io.StringIO("text"), 3, None, STEREO]:
        with pytest.raises(SettingError, match="'rb'"):
            fastio.load(source)


def test_one_channel_keeps_its_axis(tmp_path):
    for name in ["a.wav", "a.flac", "a.aiff"]:
        soundfile.write(tmp_path / name, [0.5], 8000)
        assert fastio.load(tmp_path / name, mono=False)[0].tolist() == [[0.5]]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [48000, 44100, 32000])
def test_resampling_and_mixing_match_librosa(tmp_path, rate, channels):
    path = tmp_path / "clip.flac"
    soundfile.write(path, voice(2 * rate + 1, channels, rate=rate), rate)
    for span in [{}, {"offset": 0.5, "duration": 1.0}]:
        waveform, new_rate = fastio.load(path, sample_rate=16000, **span)
        assert new_rate == 16000
        assert_allclose(waveform, librosa.load(path, sr=16000, **span)[0], rtol=0, atol=1e-6)


def test_spans(content):
    whole = decoded(content)
    assert int(1.001 * 16000) == 16015  # truncating would be a sample early
    assert_array_equal(decoded(content, offset=1.001, duration=0.5), whole[:, 16016:24016])
    assert_array_equal(decoded(content, offset=1.5), whole[:, 24000:])
    assert_array_equal(decoded(content, offset=1.5, duration=0.51), whole[:, 24000:])


@pytest.mark.parametrize(
    ("span", "cause"),
    [
        ({"offset": 2.0}, "offset 2 s is past the end of the audio, at 2 s"),
        ({"offset": 1e300}, "past the end"),
        ({"offset": 1.0, "duration": 5.0}, "ends at 6 s, past the end"),
        ({"offset": -1.0}, "select no audio"),
        ({"offset": np.nan}, "select no audio"),
        ({"duration": np.nan}, "select no audio"),
        ({"duration": -1.0}, "negative"),
        ({"duration": 1e-6}, "holds no samples"),
    ],
)
def test_bad_spans(span, cause):
    with pytest.raises(AudioError, match=f"^clip: .*{cause}"):
        decoded(encoded(STEREO, "WAV"), **span)


def test_load_takes_its_duration_as_a_maximum(path):
    assert len(fastio.load(path, offset=1, duration=30)[0]) == 16000


@pytest.mark.parametrize(
    "setting",
    [
        *({"sample_rate": rate} for rate in [0, 16000.5, "16000", 10**9]),
        *({"offset": offset} for offset in [-1, np.nan]),
        *({"duration": duration} for duration in [0, -1]),
        *({"channel": channel} for channel in [-1, 0.5, 2**40]),
        {"channel": 0, "mono": False},
    ],
    ids=str,
)
def test_bad_settings(setting):
    with pytest.raises(SettingError, match=next(iter(setting))):
        fastio.load("unopened.wav", **setting)


@pytest.mark.parametrize("limit", ["max_seconds", "max_channels", "max_sample_rate"])
def test_limits(path, limit):
    with pytest.raises(AudioError, match=rf"over the limit of 1\b.*Limits\({limit}="):
        fastio.load(path, limits=fastio.Limits(**{limit: 1}))


def test_the_length_limit_is_on_the_segment(path):
    limits = fastio.Limits(max_seconds=1)
    assert len(fastio.load(path, offset=0.5, duration=1, limits=limits)[0]) == 16000


def test_limits_beyond_native_integers(path):
    limits = fastio.Limits(max_seconds=np.inf, max_channels=2**40, max_sample_rate=np.inf)
    assert len(fastio.load(path, limits=limits)[0]) == 32_000


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.mkdir(), "folder"),
        (os.mkfifo, "pipe"),
        (lambda path: path.write_text("<html>Not found</html>"), "not audio"),
        (lambda path: path.write_bytes(np.random.default_rng(0).bytes(100_000)), "not audio"),
        (lambda path: path.write_bytes(bytes(10_000)), "not audio"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("name", ["clip.wav", "clip.flac", "clip.mp3"])
def test_what_is_not_audio(tmp_path, name, make, cause):
    make(path := tmp_path / name)
    for read in [decode, probe]:
        with pytest.raises(AudioError, match=f"^{re.escape(str(path))}: .*{cause}"):
            read(AudioSource(str(path)))


@pytest.mark.parametrize("max_copied_bytes", [0, 10**6])
def test_a_range_of_a_file(content, tmp_path, monkeypatch, max_copied_bytes):
    monkeypatch.setattr("fastio.audio._sndfile._MAX_COPIED_BYTES", max_copied_bytes)
    path = tmp_path / "shard.tar"
    path.write_bytes(b"x" * 777 + content + content)
    member = AudioSource(str(path), 777, len(content))
    assert probe(member) == probe(in_memory(content))
    assert_array_equal(decode(member, offset=1)[0], decode(in_memory(content), offset=1)[0])
    os.truncate(path, len(content))
    with pytest.raises(AudioError, match=r"shard\.tar \(at byte 777\): the file is cut off"):
        decode(member)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_file_that_shrinks_while_open(tmp_path, format):
    path = tmp_path / "clip"
    path.write_bytes(encoded(STEREO, format))
    clip = _core.open_audio(AudioSource(str(path)), DEFAULT_LIMITS)
    os.truncate(path, 5000)
    with pytest.raises(AudioError, match="cut off while"):
        clip.read(0, clip.samples, 0)


def test_damage_gives_samples_or_an_audio_error(content):
    rng, outcomes = np.random.default_rng(0), set()
    for attempt in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        places = rng.integers(0, [100, 1000, len(content)][attempt % 3], 4)
        damaged[places if attempt % 2 else -places] = rng.integers(0, 256, 4)
        try:
            outcomes.add(bool(np.isfinite(decoded(damaged)).all()))
        except AudioError as error:
            outcomes.add(str(error).startswith("clip: "))
    assert outcomes == {True}


def test_no_descriptor_is_left_open(content, path, tmp_path):
    cut = tmp_path / "cut"
    cut.write_bytes(content[: len(content) // 2])
    before, errors = len(os.listdir("/dev/fd")), []
    for _ in range(2):
        fastio.load(path)
        decoded(content)
        for bad_read in [lambda: fastio.load(cut), lambda: fastio.load(path, offset=9)]:
            with pytest.raises(AudioError) as caught:
                bad_read()
            errors.append(caught)  # a kept traceback must not keep the file open
    assert len(os.listdir("/dev/fd")) == before


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_threads_and_forks_at_once(path):
    source = AudioSource(str(path))
    expected, _ = decode(source, sample_rate=22050)

    def check():
        assert np.array_equal(decode(source, sample_rate=22050)[0], expected)

    with ThreadPoolExecutor(4) as pool:
        checks = [pool.submit(check) for _ in range(60)]
        context = multiprocessing.get_context("fork")
        children = [context.Process(target=check, daemon=True) for _ in range(4)]
        for child in children:
            child.start()
    for child in children:
        child.join(30)
        assert child.exitcode == 0
    for finished in checks:
        finished.result()


FORK_DURING_IMPORT = """
import os, signal, sys, threading, time
from fastio.audio.decode import AudioSource, decode

def load():
    decode(AudioSource(sys.argv[2]), sample_rate=8000)
    begun.set()  # If the module was imported before.

def linger(event, args):
    if event == "exec" and sys.argv[1] in repr(args[0]) and not begun.is_set():
        begun.set()
        time.sleep(0.3)

begun = threading.Event()
sys.addaudithook(linger)
threading.Thread(target=load).start()
assert begun.wait(20)
if (child := os.fork()) == 0:
    signal.alarm(10)
    load()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("module", ["soundfile.py", "soxr/__init__.py", "numpy/fft/__init__.py"])
def test_a_fork_during_the_first_use_of_a_library(tmp_path, module):
    soundfile.write(path := tmp_path / "clip.caf", STEREO, 16000)
    subprocess.run([sys.executable, "-c", FORK_DURING_IMPORT, module, path], check=True)


def test_probing_imports_no_torch(tmp_path):
    soundfile.write(path := tmp_path / "clip.ogg", STEREO, 16000)
    script = (
        "import sys; from fastio.audio.probe import AudioSource, probe;"
        "print(probe(AudioSource(sys.argv[1])).seconds, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.split() == ["2.0", "False"]
