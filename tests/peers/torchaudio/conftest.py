"""These tests need an environment of their own, with torchaudio 2.8 and libsox."""

import numpy as np
import pytest
import soundfile
import torchaudio

from tests.audio.signals import voice
from tests.conftest import DATA

assert torchaudio.__version__.startswith("2.8."), "run make test-peers"


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Paths at several rates, one in stereo and one short; also real speech, if it is there."""
    folder, paths = tmp_path_factory.mktemp("clips"), []
    for rate, seconds, suffix in [(16000, 0.4, "wav"), (24000, 2, "flac"), (44100, 1.3, "wav")]:
        samples = voice(int(rate * seconds), rate=rate)
        paths.append(folder / f"{rate}.{suffix}")
        stereo = np.hstack([samples, samples[::-1] / 2])
        soundfile.write(paths[-1], stereo if rate == 44100 else samples, rate)
    for pattern in ("ljspeech/wavs/*.wav", "librispeech/**/*.flac"):
        paths += sorted(DATA.glob(pattern))[:3]
    return list(map(str, paths))
