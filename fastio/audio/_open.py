"""Picks the decoder for a clip from its content."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.audio.source import AudioSource
from fastio.errors import AudioError
from fastio.limits import Limits


class OpenClip(Protocol):
    sample_rate: int
    channels: int
    samples: int

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        """Fewer than `count` samples come back only where a lossy format's header was off."""


@contextmanager
def open_clip(source: AudioSource, limits: Limits) -> Iterator[OpenClip]:
    """Opens `source`, and puts its name to any failure inside the block."""
    try:
        if (native := _core.open_audio(source, limits)) is not None:
            yield native
        else:
            # Imported late: WAV and FLAC corpora never pay for loading libsndfile.
            from fastio.audio._fallback import open_with_library

            with open_with_library(source) as clip:
                _core.check_audio_format(clip.sample_rate, clip.channels, limits)
                yield clip
    except (AudioError, OSError) as error:
        raise AudioError(f"{_describe(source)}: {error}") from error.__cause__
    except MemoryError:
        raise AudioError(f"{_describe(source)}: its samples do not fit in memory") from None


def _describe(source: AudioSource) -> str:
    return f"{source.path} (at byte {source.start_byte})" if source.start_byte else source.path
