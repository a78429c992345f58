import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastio
from fastio.audio.decode import CHANNEL_MEAN
from fastio.errors import AudioError
from tests.audio.signals import decoded, encoded, encoded_by_ffmpeg, voice

LEFT = 0.3 * voice(48_000)
OTHER = 0.3 * voice(48_000, seed=1)
HISS = np.random.default_rng(0).standard_normal((48_000, 2)).astype(np.float32)
CANCELS = r"^clip: its channels cancel.*channel=0"


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "MP3", "AIFF", "OGG VORBIS", "OGG OPUS", "M4A"])
def test_every_decoder_refuses_the_mean_of_opposite_channels(kind):
    both = np.hstack([LEFT, -LEFT])
    if kind == "M4A":
        content = encoded_by_ffmpeg(both, "mp4", "aac", rate=16000)
    else:
        content = encoded(both, *kind.split())
    for options in [{}, {"offset": 1.5, "duration": 0.5}, {"sample_rate": 8000}]:
        with pytest.raises(AudioError, match=CANCELS):
            decoded(content, CHANNEL_MEAN, **options)
    assert decoded(content, 0).std() == pytest.approx(LEFT.std(), rel=0.1)
    assert len(decoded(content)) == 2


@pytest.mark.parametrize(
    "channels",
    [
        np.hstack([LEFT, -0.8 * LEFT]),
        np.hstack([LEFT, -LEFT]) + 0.2,
        np.hstack([LEFT, -LEFT]) * (np.arange(48_000) > 40_000)[:, None] + 0.002 * HISS,
        np.hstack([LEFT, -LEFT, OTHER, -OTHER]),
        np.hstack([LEFT, -LEFT]) / 30,
        np.hstack([LEFT, -LEFT])[:100],
    ],
    ids=["unequal gains", "offset", "mostly hiss", "four", "quiet", "short"],
)
@pytest.mark.parametrize("format", ["WAV", "AIFF"])
def test_other_ways_to_cancel(channels, format):
    with pytest.raises(AudioError, match=CANCELS):
        decoded(encoded(channels, format), CHANNEL_MEAN)


@pytest.mark.parametrize(
    "channels",
    [
        np.hstack([LEFT, OTHER]),
        np.hstack([LEFT, -0.3 * LEFT]),
        np.hstack([LEFT, *[0 * LEFT] * 31]),
        0 * HISS,
        0.01 * HISS,
        0 * HISS + [0.01, -0.01],
        HISS[:, :1] * [3e-5, -3e-5],
        np.array([[0.5, -0.25]]),
    ],
    ids=["two voices", "wide", "one of 32", "zeros", "hiss", "offsets", "dither", "one sample"],
)
@pytest.mark.parametrize("format", ["WAV", "AIFF"])
def test_ordinary_channels_give_their_mean(channels, format):
    mean = decoded(encoded(channels, format, "FLOAT"), CHANNEL_MEAN)
    assert_allclose(mean, channels.mean(1), atol=1e-7)


def test_it_is_a_bad_row(tmp_path):
    (tmp_path / "a.wav").write_bytes(encoded(np.hstack([LEFT, -LEFT]), "WAV"))
    with pytest.raises(AudioError, match=r"a\.wav: its channels cancel"):
        fastio.SpeechDataset(tmp_path, sample_rate=16000)[0]
