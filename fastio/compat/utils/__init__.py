"""`torchaudio.utils`."""

from fastio.compat._fallback import forwarding
from fastio.compat.utils import sox_utils

__all__ = ["sox_utils"]

__getattr__ = forwarding("torchaudio.utils")
