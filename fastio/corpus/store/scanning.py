"""Scans shards in parallel, and keeps each result, so that no shard is ever scanned twice.

A scan is locked while it is made. Helper processes, other ranks and the parts of a job array
therefore share the work without talking to one another.
"""

import hashlib
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores
from fastio._util.threads import ordered_map
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, CorpusError, FastioError, MissingDependencyError
from fastio.limits import Limits
from fastio.storage import files, remote, user_cache

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet")

_THREADS = 4
_BYTES_FOR_A_HELPER = 256 << 20


@dataclass(frozen=True)
class Scan:
    make: Callable[["Scan"], bytes]
    """A module's function, since it goes to other processes."""
    location: str
    version: str
    limits: Limits
    folder: Path
    column: str | None = None
    """The audio's, if the caller has chosen one."""

    @property
    def path(self) -> Path:
        key = f"{remote.shown(self.location)}\0{self.version}\0{self.column}"
        return self.folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]

    def seconds_of(self, clip: AudioSource) -> float:
        """NaN if its header cannot be read. Loading the row then tells why."""
        from fastio.audio.probe import probe

        try:
            return probe(clip, limits=self.limits).seconds
        except (AudioError, MissingDependencyError):
            return math.nan

    def result(self, *, wait: bool = True) -> bytes | None:
        """None if another process is at it, and `wait` is false."""
        if (stored := user_cache.read_checked(self.path)) is not None:
            return stored
        with user_cache.locked(self.path, wait=wait) as is_mine:
            if is_mine and (stored := user_cache.read_checked(self.path)) is None:
                user_cache.write_checked(self.path, stored := self.made())
        return stored

    def made(self) -> bytes:
        try:
            return self.make(self)
        except OSError as error:
            raise CorpusError(f"{remote.shown(self.location)}: {error.strerror or error}") from None


def results(scans: Sequence[Scan]) -> Iterator[bytes]:
    """In order."""
    with _helpers(scans), progress_bar("Scanning shards", len(scans)) as advance:
        for result in ordered_map(Scan.result, scans, _THREADS, "scans"):
            assert result is not None
            advance(1)
            yield result


def finish(scans: Sequence[Scan]) -> None:
    """Makes those that are missing, together, for a caller that will ask for them one by one."""
    for _ in results([scan for scan in scans if not scan.path.exists()]):
        pass


@contextmanager
def _helpers(scans: Sequence[Scan]) -> Iterator[None]:
    """Python parses the shards, so only processes use more cores.

    They are started as a module, since multiprocessing would run the user's script again.
    """
    missing = [scan for scan in scans if not scan.path.exists()]
    worth = sum(files.size_in(scan.version) for scan in missing) // _BYTES_FOR_A_HELPER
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
        if os.getppid() == parent and not scan.path.exists():
            with suppress(FastioError):
                scan.result(wait=False)

    list(ordered_map(attempt, scans, _THREADS, "scans"))
