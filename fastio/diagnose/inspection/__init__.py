"""What a corpus holds, and which of its rows would harm training."""

from fastio.diagnose.inspection.summary import inspect_corpus
from fastio.diagnose.inspection.text import describe

__all__ = ["describe", "inspect_corpus"]
