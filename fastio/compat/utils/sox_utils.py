"""`torchaudio.utils.sox_utils`."""

from fastio.compat._fallback import forwarding

__all__ = ["set_buffer_size"]


def set_buffer_size(buffer_size: int) -> None:
    """Has no effect, since clips are processed whole."""


__getattr__ = forwarding("torchaudio.utils.sox_utils")
