"""Finds clips by name in a folder that holds them unpacked, in tar files, or both."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fastio.corpus.discover.files import audio_by_stem, is_audio_name, list_folder, stem
from fastio.corpus.interpret import roles
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.tar_index import scan_tars
from fastio.errors import CorpusError
from fastio.storage.paths import is_file, path_of
from fastio.storage.shards import Shard


def archives_of(folder: Path) -> list[Path]:
    """The files beside a folder that would unpack into it."""
    return list(filter(is_file, (path_of(f"{folder}.tar"), path_of(f"{folder}.tar.gz"))))


class PackedAudio:
    """The clips below `folder`, and in its tar files or in `FOLDER.tar`."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._folder = folder
        self._places: dict[str, tuple[str, int, int, Shard | None]] = {}
        names = []
        if folder.is_dir():
            self._places = {
                s: (f"{folder}/{p}", 0, -1, None) for s, p in audio_by_stem(folder).items()
            }
            names = list_folder(folder)[0]
        archives = [folder / name for name in names if name.endswith((".tar", ".tar.gz", ".tgz"))]
        archives += archives_of(folder)
        if self._places:
            archives = [archive for archive in archives if archive.suffix == ".tar"]
        for shard, members in scan_tars(archives, options):
            name = shard.folder_and_name[1]
            for member in members:
                if is_audio_name(member.name):
                    place = name, member.start, member.size, shard
                    self._places.setdefault(stem(member.name), place)
        if not self._places:
            raise CorpusError(f"{folder} holds no audio; pass audio_root=FOLDER if it is elsewhere")

    def columns(self, name: str) -> dict[str, Any]:
        """A clip that is not there gets the path where it was expected, and fails when loaded."""
        missing = f"{self._folder}/{name}", 0, -1, None
        path, start, size, shard = self._places.get(stem(name), missing)
        return {"path": path, "<start_byte>": start, "<size_bytes>": size, "<shard>": shard}


def chunk_packed(records: Iterable[Record], folder: Path) -> Iterator[Chunk]:
    """For rows with the columns that `PackedAudio` gives."""
    for chunk in chunk_records(records, folder, exact_paths=True):
        chunk.roles = roles.recognise(chunk.columns)
        chunk.roles |= {name: f"<{name}>" for name in ("start_byte", "size_bytes")}
        yield chunk
