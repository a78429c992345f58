"""Scans shards in parallel, and keeps each result, so that no shard is ever scanned twice.

A scan is locked while it is made. Helper processes, other ranks and the parts of a job array
therefore share the work without talking to one another.
"""

import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fastio._util.atomic import locked
from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores
from fastio._util.threads import ordered_map
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, CorpusError, FastioError, MissingDependencyError
from fastio.limits import Limits
from fastio.storage import mounts, remote
from fastio.storage.fetched import kind_of
from fastio.storage.memo import Memo
from fastio.storage.versions import is_same, sealed, size_in

_KIND = "shard-scans-v3"
"""Raised when a release measures or lists a shard's members differently."""
_THREADS = 4
_BYTES_FOR_A_HELPER = 256 << 20


@dataclass
class Scan:
    make: Callable[["Scan"], bytes]
    """A module's function, since it goes to other processes."""
    location: str
    version: str
    """It is sealed once there is a result."""
    limits: Limits
    folder: Path | None
    """That of an index, or None for the user's cache folder."""
    column: str | None = None
    """The audio's, if the caller has chosen one."""

    @property
    def memo(self) -> Memo:
        name = f"{remote.shown(self.location)}\0{self.make.__module__}\0{self.column}"
        path = Memo.of(_KIND, name).path
        return Memo(self.folder / path.name, is_required=True) if self.folder else Memo(path)

    @property
    def is_done(self) -> bool:
        known = self.memo.version()
        return bool(known and is_same(self.location, known, self.version))

    def seconds_of(self, clip: AudioSource) -> float:
        """NaN if its header cannot be read. Loading the row then tells why."""
        from fastio.audio.probe import probe

        try:
            return mounts.patiently(clip.path, lambda: probe(clip, limits=self.limits)).seconds
        except (AudioError, MissingDependencyError):
            return math.nan

    def result(self, *, wait: bool = True) -> bytes | None:
        """None if another process is at it, and `wait` is false."""
        if (stored := self._stored()) is not None:
            return stored
        with locked(self.memo.path, wait=wait) as is_mine:
            if is_mine and (stored := self._stored()) is None:
                self.memo.write(stored := self.made(), self.version)
        return stored

    def made(self) -> bytes:
        self.version = sealed(self.location, self.version)
        try:
            return self.make(self)
        except OSError as error:
            cause = error.strerror or error
            raise CorpusError(cause, path=self.location, kind=kind_of(error)) from None

    def _stored(self) -> bytes | None:
        known, result = self.memo.read() or ("", None)
        if result is None or not is_same(self.location, known, self.version):
            return None
        if not known.startswith(self.version):  # The same bytes, with other times.
            known = sealed(self.location, self.version)
            self.memo.write(result, known)
        self.version = known
        return result


def results(scans: Sequence[Scan]) -> Iterator[bytes]:
    """In order."""
    with _helpers(scans), progress_bar("Scanning shards", len(scans)) as advance:
        for result in ordered_map(Scan.result, scans, _THREADS, "scans"):
            assert result is not None
            advance(1)
            yield result


def finish(scans: Sequence[Scan]) -> None:
    """Makes those that are missing, together, for a caller that will ask for them one by one."""
    for _ in results([scan for scan in scans if not scan.is_done]):
        pass


@contextmanager
def _helpers(scans: Sequence[Scan]) -> Iterator[None]:
    """Python parses the shards, so only processes use more cores.

    They are started as a module, since multiprocessing would run the user's script again.
    """
    missing = [scan for scan in scans if not scan.is_done]
    worth = sum(size_in(scan.version) for scan in missing) // _BYTES_FOR_A_HELPER
    count = min(usable_cores() - 1, len(missing) - 1, worth)
    with ExitStack() as cleanup:
        for number in range(count if os.environ.get("LOCAL_RANK", "0") == "0" else 0):
            helper = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as module; module.help_scanning()"],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
            cleanup.callback(helper.wait)
            cleanup.callback(helper.kill)
            assert helper.stdin is not None
            with suppress(BrokenPipeError), helper.stdin:
                pickle.dump(missing[number::count][::-1], helper.stdin)
        yield


def help_scanning() -> None:
    """A helper works from the last shard, towards its parent, which reports any error."""
    scans: list[Scan] = pickle.load(sys.stdin.buffer)
    parent = os.getppid()

    def attempt(scan: Scan) -> None:
        if os.getppid() == parent and not scan.is_done:
            with suppress(FastioError):
                scan.result(wait=False)

    list(ordered_map(attempt, scans, _THREADS, "scans"))
