"""Audio that a shell command writes, as Kaldi and Lhotse manifests may ask."""

import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from fastio.audio.source import AudioSource
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.errors import CorpusError


class Command(str):
    """Marks a record's `path` as a command."""


@dataclass(frozen=True)
class Shell:
    folder: Path

    def fetch(self, path: str, position: int) -> AudioSource:
        # A failure becomes empty audio under a name that tells why, so that it fails only its
        # own row, and in the same way as a bad file.
        try:
            done = subprocess.run(
                path, shell=True, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True
            )
        except OSError as error:
            return AudioSource(f"the output of {path!r} (not started: {error})", data=b"")
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-200:]
            return AudioSource(
                f"the output of {path!r} (exit {done.returncode}: {said!r})", data=b""
            )
        return AudioSource(f"the output of {path!r}", data=done.stdout)


def checked_command(command: str, where: str, options: Options) -> Command:
    if not options.allow_commands:
        raise CorpusError(
            f"{where}: the audio comes from the shell command {command[:80]!r}. If you trust "
            "this manifest, pass Corpus(..., allow_commands=True) to run its commands"
        )
    return Command(command)


def chunk_files_and_commands(records: Iterable[Record], folder: Path) -> Iterator[Chunk]:
    shell = Shell(Path.cwd())
    for is_command, run in groupby(records, lambda record: isinstance(record[1]["path"], Command)):
        yield from chunk_records(run, folder, fetcher=shell if is_command else None)
