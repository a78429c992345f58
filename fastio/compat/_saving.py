"""`save`, through soundfile."""

import os
from pathlib import Path

import torch
from torch import Tensor

from fastio._util.threads import late_import
from fastio.compat._files import ENCODINGS, Uri
from fastio.compat._samples import to_floats
from fastio.errors import SettingError

_BLOCK_FRAMES = 1 << 14  # libvorbis copies what it is given at once to the stack.
_MAX_CHANNELS = 1024  # libsndfile's.
_CONTAINERS = {"SPH": "NIST", "AMB": "WAV", "AIF": "AIFF", "VORBIS": "OGG", "OPUS": "OGG"}
_WAV_SUBTYPES = {
    torch.uint8: "PCM_U8",
    torch.int16: "PCM_16",
    torch.int32: "PCM_32",
    torch.float64: "DOUBLE",
}


def save(
    uri: Uri,
    src: Tensor,
    sample_rate: int,
    channels_first: bool = True,
    format: str | None = None,
    encoding: str | None = None,
    bits_per_sample: int | None = None,
    buffer_size: int = 4096,
    backend: str | None = None,
    compression: float | None = None,
) -> None:
    """Writes `[channels, frames]`. By default a WAV has the samples' own type, and a FLAC 16 bits.

    `compression` is FLAC's level, from 0 to 8, or Vorbis' quality, from 0 to 10.
    """
    with late_import:
        import soundfile

    frames = to_floats(src).T if channels_first else to_floats(src)
    if not 0 < frames.shape[1] <= _MAX_CHANNELS:
        raise SettingError(f"cannot save {frames.shape[1]} channels; check {channels_first=}")
    name = format or (Path(uri).suffix[1:] if isinstance(uri, str | os.PathLike) else "")
    container = _CONTAINERS.get(name.upper(), name.upper())
    if container not in soundfile.available_formats():
        raise SettingError(
            f"cannot save as {name!r}; pass format='wav', 'flac', 'mp3', 'ogg', 'opus' or 'sph'"
        )
    if encoding or bits_per_sample:
        subtype = _stated_subtype(container, encoding, bits_per_sample)
    elif container == "WAV":
        subtype = _WAV_SUBTYPES.get(src.dtype, "FLOAT")
    else:
        usual = {"OPUS": "OPUS", "SPH": "PCM_32"}
        subtype = usual.get(name.upper()) or soundfile.default_subtype(container)
    if not (subtype and soundfile.check_format(container, subtype)):
        raise SettingError(f"{name} cannot be saved with {encoding=} and {bits_per_sample=}")
    level = None if compression is None else _compression_level(container, subtype, compression)
    layout = int(sample_rate), frames.shape[1], subtype
    with soundfile.SoundFile(uri, "w", *layout, format=container, compression_level=level) as file:
        for first in range(0, len(frames), _BLOCK_FRAMES):
            file.write(frames[first : first + _BLOCK_FRAMES])


def _stated_subtype(container: str, encoding: str | None, bits: int | None) -> str | None:
    if bits == 8 and container != "WAV" and encoding in (None, "PCM_S"):
        return "PCM_S8"
    name = encoding.upper() if encoding else "PCM_U" if bits == 8 else "PCM_S"
    fitting = (key for key, each in ENCODINGS.items() if each == (name, bits or each[1]))
    return next(fitting, None)


def _compression_level(container: str, subtype: str, compression: object) -> float:
    """libsndfile's, from 0 to 1."""
    if isinstance(compression, int | float):
        if container == "FLAC" and 0 <= compression <= 8:
            return compression / 8
        if subtype == "VORBIS" and 0 <= compression <= 10:
            return 1 - compression / 10
    raise SettingError(
        "compression is FLAC's level, from 0 to 8, or Vorbis' quality, from 0 to 10; "
        f"got {compression!r} for {container}"
    )
