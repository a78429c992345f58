"""Which samples of which recording make up a row."""

from typing import NamedTuple

from fastio.audio.source import AudioSource


class Part(NamedTuple):
    """A span of one recording. Most rows have one part; a joined row has several, end to end."""

    source: AudioSource
    offset_seconds: float = 0.0
    crop_seconds: float = -1.0
    """-1.0 reads to the end."""
    channel: int = -1
    """-1 is the mean of all."""
    listed_seconds: float = -1.0
    """The duration that the manifest states for a whole file; -1.0 if it states none."""
    silence_before_seconds: float = 0.0
    silence_after_seconds: float = 0.0
    speed: float = 1.0
    """Plays the span faster by resampling, to `round(samples / speed)` samples."""
    gain: float = 1.0
