"""The errors that bad input causes, and fastio's warnings.

Messages quote users' paths and text, so they are escaped here, as is all that fastio logs.
"""

import logging
import sys

from fastio._escaping import printable

_WORKER_TRACEBACK = "\nOriginal Traceback (most recent call last):\n"


def _escape_quoted_cause(message: str) -> None:
    """A traceback also prints the library's error that a message quotes."""
    cause = sys.exc_info()[1]
    if cause and not isinstance(cause, _Escaped):
        cause.args = tuple(
            printable(each) if isinstance(each, str) and each in message else each
            for each in cause.args
        )


class _Escaped(Exception):
    """Each argument is one line of the message. A line break inside one is shown as an escape."""

    def __init__(self, *lines: object) -> None:
        # torch raises a worker's error anew, with the whole traceback as its message.
        if len(lines) == 1 and (text := str(lines[0])).startswith("Caught "):
            lines = tuple(text.split("\n")) if _WORKER_TRACEBACK in text else lines
        super().__init__(*(printable(str(line)) for line in lines))
        _escape_quoted_cause("".join(map(str, lines)))

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class FastioError(_Escaped):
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


class FastioWarning(_Escaped, UserWarning):
    """The run goes on, but something deserves a look."""


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


logging.getLogger("fastio").addFilter(_escape_record)
