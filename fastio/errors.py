"""The errors that bad input causes, and fastio's warnings.

Messages quote users' paths and text, so they are escaped here, as is all that fastio logs.
"""

import errno
import logging
import os
import sys
from typing import Literal

from fastio._escaping import printable, without_secrets

Kind = Literal["missing", "denied", "damaged", "changed", "no_room", "outage", "other"]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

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
    """Base of every error that bad input causes. Code reads the fields, never the message.

    Attributes:
        path: The file or URL at fault, which starts the message; None if none was named.
        kind: What is wrong with it.
        cause: The message without the path.
    """

    def __init__(
        self, *lines: object, path: str | os.PathLike[str] | None = None, kind: Kind = "other"
    ) -> None:
        named = lines if path is None else (f"{os.fspath(path)}: {lines[0]}", *lines[1:])
        super().__init__(*named)
        self.path = None if path is None else without_secrets(os.fspath(path))
        self.kind: Kind = kind
        self.cause = str(self) if path is None else "\n".join(map(printable, map(str, lines)))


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


class StorageError(FastioError):
    """The storage fails, not a row: credentials have expired, or `TMPDIR` is full.

    It ends a run even under `on_error="skip"`, and nothing is remembered of it.
    """

    @classmethod
    def of_writing(
        cls, folder: str | os.PathLike[str], error: OSError, remedy: str = ""
    ) -> "StorageError":
        kind: Kind = "no_room" if error.errno in NO_ROOM else "denied"
        return cls(f"cannot write there ({error.strerror}){remedy}", path=folder, kind=kind)


class OutageError(StorageError):
    """A store has not answered for `FASTIO_MAX_OUTAGE_SECONDS`."""


class MissingDependencyError(FastioError, ImportError):
    """An optional package is needed. The message gives the install command."""


class FastioWarning(_Escaped, UserWarning):
    """The run goes on, but something deserves a look."""


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


logging.getLogger("fastio").addFilter(_escape_record)
