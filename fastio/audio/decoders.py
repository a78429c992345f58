"""Tells the native decoders what they need to know of this machine."""

import os
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from fastio import _core
from fastio._util.system import user_cache_folder

OPUS_ADVICE = (
    "libopus was not found, so soundfile decodes Opus, at about a third of the speed; "
    "install it with: pip install av, or: apt install libopus0"
)
# Only for the seek tables that cannot be written to the user's cache folder.
_SEEK_TABLE_MEMORY_BYTES = 64 << 20


def configure() -> None:
    """Call before native decoding starts. It costs little unless the cache folder has changed."""
    libopus_version()
    use_ffmpeg()
    _use_cache_folder(os.environ.get("FASTIO_CACHE_DIR"), os.environ.get("XDG_CACHE_HOME"))


@cache
def libopus_version() -> str | None:
    """Loads the libopus that will decode Opus. None if there is none; see OPUS_ADVICE."""
    for path in libopus_candidates():
        if version := _core.use_libopus(os.fsencode(path)):
            return version
    return None


def libopus_candidates() -> Iterator[str]:
    """The copy in PyAV's wheel, which is faster than Debian's; then the system's and conda's."""
    yield from _in_av_wheel("libopus")
    name = "libopus.0.dylib" if sys.platform == "darwin" else "libopus.so.0"
    yield name
    yield str(Path(sys.prefix, "lib", name))


@cache
def use_ffmpeg() -> None:
    _core.use_ffmpeg([os.fsencode(path) for path in ffmpeg_candidates()])


def ffmpeg_candidates() -> Iterator[str]:
    """The FFmpeg that PyAV uses: in its wheel, or else whichever its own module links to."""
    yield from _in_av_wheel("libavformat")
    if package := _av_package():
        yield from map(str, package.glob("_core.*so"))


def _av_package() -> Path | None:
    av = find_spec("av")  # Importing it would take a tenth of a second.
    return Path(av.origin).parent if av and av.origin else None


def _in_av_wheel(library: str) -> Iterator[str]:
    if package := _av_package():
        for folder in (package.with_name("av.libs"), package / ".dylibs"):
            yield from map(str, sorted(folder.glob(f"{library}[-.]*")))


@lru_cache(maxsize=1)
def _use_cache_folder(*_environment: str | None) -> None:
    try:
        folder = os.fsencode(user_cache_folder().absolute())
    except RuntimeError:  # A container's user may have no home folder.
        folder = b""
    _core.set_seek_table_store(folder, _SEEK_TABLE_MEMORY_BYTES)
