"""Times a training loop into a log."""

from fastio.diagnose.recording.monitoring import monitor

__all__ = ["monitor"]
