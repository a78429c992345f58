"""The errors that bad input causes, and fastio's warnings."""


class FastioError(Exception):
    """Base of every error that bad input causes."""


class SettingError(FastioError, ValueError):
    """An argument is invalid, or cannot be honoured together with another."""


class AudioError(FastioError):
    """A clip cannot be read or turned into features. The message names the file."""


class CorpusError(FastioError):
    """A manifest or corpus folder cannot be read. The message names the file and line."""


class TextError(FastioError):
    """A transcript cannot be tokenized. The message quotes it."""


class CacheError(FastioError):
    """A cache cannot be read or written. The message names the file and the remedy."""


class MissingDependencyError(FastioError, ImportError):
    """An optional package is needed. The message gives the install command."""


class FastioWarning(UserWarning):
    """The run goes on, but something deserves a look."""
