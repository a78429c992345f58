"""Picks the decoder for a clip from its content."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.threads import late_import
from fastio.audio import decoders
from fastio.audio._bytes import ClipBytes
from fastio.audio._containers import require_stated_size
from fastio.audio._ffmpeg import open_with_ffmpeg
from fastio.audio.source import AudioSource, describe
from fastio.errors import AudioError, MissingDependencyError
from fastio.limits import Limits


class OpenClip(Protocol):
    sample_rate: int
    channels: int
    samples: int
    has_exact_length: bool

    def read(self, first: int, count: int, channel: int) -> NDArray[np.float32]:
        """Where `samples` is an estimate, a read up to it gives more or fewer than `count`."""


@contextmanager
def naming(source: AudioSource) -> Iterator[None]:
    """Puts the clip's name to any failure inside the block."""
    try:
        yield
    except MissingDependencyError as error:
        raise MissingDependencyError(str(error), path=describe(source)) from None
    except (AudioError, OSError) as error:
        raise AudioError(str(error), path=describe(source)) from error.__cause__
    except MemoryError:
        raise AudioError("its samples do not fit in memory", path=describe(source)) from None


@contextmanager
def open_clip(source: AudioSource, limits: Limits, wanted_rate: int = 0) -> Iterator[OpenClip]:
    """Opens `source`, and puts its name to any failure inside the block.

    A caller that will resample to `wanted_rate` says so, since some decoders then do less work.
    """
    decoders.configure()
    with naming(source), ExitStack() as cleanup:
        if (native := _core.open_audio(source, limits, wanted_rate)) is not None:
            cleanup.callback(native.close)
        yield native or _open_with_library(source, limits, wanted_rate, cleanup)


def _open_with_library(
    source: AudioSource, limits: Limits, wanted_rate: int, cleanup: ExitStack
) -> OpenClip:
    # Imported late: WAV and FLAC corpora never pay for loading libsndfile.
    with late_import:
        from fastio.audio._ogg import OggClip
        from fastio.audio._sndfile import open_with_sndfile

    if (ogg := _core.open_ogg(source, limits, wanted_rate)) is not None:
        cleanup.callback(ogg.close)
        return OggClip(ogg)
    content = cleanup.enter_context(ClipBytes(source))
    require_stated_size(content)
    clip = open_with_sndfile(content, cleanup) or open_with_ffmpeg(source, content, limits, cleanup)
    _core.check_audio_format(clip.sample_rate, clip.channels, limits)
    if clip.samples <= 0:
        raise AudioError("it holds no samples")
    return clip
