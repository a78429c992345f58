"""Which files hold audio that fastio decodes."""

from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, MissingDependencyError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".webm", ".aac", ".sph"),
    *(".aiff", ".aif", ".aifc", ".au", ".snd", ".caf", ".w64", ".rf64", ".wave", ".oga"),
    *(".m4b", ".mka", ".weba", ".wma", ".amr", ".awb", ".3ga", ".wv", ".ape", ".tta", ".shn"),
    *(".mp2", ".ac3", ".eac3", ".ulaw", ".mulaw", ".alaw"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".3gp", ".3gpp", ".3g2", ".avi", ".flv", ".wmv", ".mpg"),
)
"""In lower case. The last of them are video, whose first audio track is read."""


def is_audio(source: AudioSource) -> bool:
    """Whether it opens as audio, or would once a missing decoder is installed."""
    try:
        probe(source)
    except MissingDependencyError:
        return True
    except AudioError:
        return False
    return True
