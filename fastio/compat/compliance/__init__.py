"""`torchaudio.compliance`."""

from fastio.compat.compliance import kaldi

__all__ = ["kaldi"]
