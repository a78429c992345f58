import sys

import pytest

from fastio.audio import decoders


@pytest.fixture
def use_libopus(monkeypatch):
    """Takes the places in which to look for the library."""

    def use(*candidates):
        monkeypatch.setattr(decoders, "libopus_candidates", lambda: candidates)
        decoders.libopus_version.cache_clear()
        return decoders.libopus_version()

    yield use
    decoders.libopus_version.cache_clear()


@pytest.fixture
def remove_av(monkeypatch):
    """From the call on, PyAV and its FFmpeg cannot be found."""

    def remove():
        monkeypatch.setitem(sys.modules, "av", None)
        decoders.use_ffmpeg.cache_clear()

    yield remove
    decoders.use_ffmpeg.cache_clear()
