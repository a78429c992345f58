"""The monitor's log: one JSON object a line, only ever appended. docs/diagnosing.md has the fields.

A `run` line opens each pass over a loader and carries the format's version. `step` and `epoch`
lines name their run and pass, so these may share a file. Readers pass over what they do not know: a
new field or type of line needs no new version, and a changed meaning does.
"""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastio.errors import FastioError, FastioWarning

VERSION = 1
MAGIC = b'{"format":"fastio-monitor"'

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class LogError(FastioError):
    """A monitor's log cannot be read or written. The message names the file."""


def path_of_rank(path: Path, rank: int) -> Path:
    """Ranks write apart, since appends from several machines overwrite each other on NFS."""
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}") if rank else path


def check_writable(path: Path) -> None:
    """Refuses a path that cannot be appended to, or that holds something else."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b") as file:
            file.seek(0)
            start = file.read(len(MAGIC))
    except OSError as error:
        raise LogError(f"{path}: cannot write a log here: {error.strerror or error}") from None
    if not MAGIC.startswith(start.partition(b"\n")[0]) or start.startswith(b"\n"):
        raise LogError(f"{path} exists and is not a fastio log; choose another name")


class LogWriter:
    """Holds lines until `flush`. A failed write warns, since it must not end a training run."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._process = os.getpid()
        self._lines: list[str] = []
        self._header: str | None = None
        self._has_warned = False

    def open_run(self, fields: Mapping[str, Any]) -> None:
        self._header = _encode(
            {"format": "fastio-monitor", "version": VERSION, "type": "run", **fields}
        )

    def add(self, record: Mapping[str, Any]) -> None:
        self._lines.append(_encode(record))

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if not lines or os.getpid() != self._process:  # A forked worker inherits the lines.
            return
        text = "\n".join([self._header, *lines] if self._header else lines) + "\n"
        try:
            # Opened each time: mounted cloud drives upload a file only when it is closed.
            with open(self._path, "a+b") as file:
                if file.tell():
                    file.seek(-1, os.SEEK_END)
                    text = text if file.read(1) == b"\n" else "\n" + text
                file.write(text.encode())
            self._header = None
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                message = f"{self._path}: steps are missing from the log: {error}"
                warnings.warn(message, FastioWarning, stacklevel=1)
