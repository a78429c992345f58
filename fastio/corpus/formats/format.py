"""What fastio needs to know about a format. Each reader has one such record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fastio.corpus.parse import json_files
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.corpus.parse.layout import Layout, find_layout
from fastio.corpus.parse.text import read_head, read_start
from fastio.errors import CorpusError

Reader = Callable[[list[Path], Options], Iterator[Chunk]]

_NOT_TEXT = {
    b"PK\x03\x04": "a zip file or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"BZh9": "compressed with bzip2; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
}


class Preview:
    """The start of a file, of which each view is made when a format first asks for it."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options

    @cached_property
    def start(self) -> bytes:
        return read_start(self.path, self.options)

    @cached_property
    def head(self) -> str:
        """The first lines."""
        for magic, problem in _NOT_TEXT.items():
            if self.start.startswith(magic):
                raise CorpusError(f"{self.path} is {problem}")
        return read_head(self.path, self.options)

    @cached_property
    def is_json(self) -> bool:
        return json_files.is_json(self.head)

    @cached_property
    def layout(self) -> Layout | None:
        """None unless the file is a table."""
        is_binary = "\0" in self.head[:512] and "\ufffd" in self.head
        return None if self.is_json or is_binary else find_layout(self.path, self.options)

    @property
    def header(self) -> list[str]:
        return (self.layout and self.layout.header) or []


@dataclass(frozen=True, eq=False)
class Format:
    names: tuple[str, ...]
    """For `format=`."""
    read: Reader
    """Is given all of a source's files that come in a row, so that it can scan them together."""
    recognises: Callable[[Preview], bool] = lambda file: False
    suffixes: tuple[str, ...] = ()
    """Files with these are looked at in a folder."""
    lists_audio: Callable[[Preview], bool] = lambda file: True
    """Tells a manifest from the read-me files and settings that look like one."""
    side_files: tuple[str, ...] = ()
    """The names of files that list clips, but are only read along with a manifest."""
    listed_among: Callable[[list[Path], Options], list[Path]] = lambda paths, options: paths
    """Of a folder's files of this format, those that are not just read along with another."""
    rank: Callable[[Preview], int] = lambda file: 0
    """Of a folder's manifests, those of the highest rank are read."""
    comes_in_parts: bool = False
    """Several such files in a folder are one corpus, whatever their names."""
    reads_folders: bool = False
    folders_read: Callable[[Path, list[str], list[str]], list[str] | None] = lambda *listing: None
    """Given a folder with its files and folders: None unless it has this layout, and then the
    subfolders that the reader accounts for. An empty name stands for the folder's own audio."""
    marks_tree: Callable[[str], bool] | None = None
    """Whether a file's name shows that the whole tree is this reader's."""


def one_by_one(read: Callable[[Path, Options], Iterator[Chunk]]) -> Reader:
    def read_all(paths: list[Path], options: Options) -> Iterator[Chunk]:
        for path in paths:
            yield from of_file(path, read(path, options))

    return read_all


def of_file(path: Path, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        chunk.file = path
        yield chunk
