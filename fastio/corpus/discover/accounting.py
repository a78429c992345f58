"""Checks that the rows of a folder leave out none of its audio, shards or manifests."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np

from fastio.corpus.discover.files import is_audio_name, stem
from fastio.corpus.discover.folders import Contents, Part
from fastio.corpus.formats import parquet, webdataset
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.commands import Command
from fastio.corpus.notices import warn_left_out
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.corpus.parse.text import read_head
from fastio.corpus.table.hash_set import HashSet
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError
from fastio.storage.paths import real_path

Reader = Callable[[list[Part]], Iterator[Chunk]]

_SHARDS = (parquet.FORMAT, webdataset.FORMAT)


class Account:
    """Watches a folder's rows go by, and then holds the finished table against its contents."""

    def __init__(self, contents: Contents, read: Reader, options: Options) -> None:
        self._contents, self._read, self._options = contents, read, options
        self._stems = HashSet()
        """Of the files that the parts name, also in rows that are skipped or not chosen."""
        listers = {part.path.parent for part in contents.parts if part.format not in _SHARDS}
        self._may_overlap = len(listers) > 1
        self._has_more = bool(contents.audio or contents.other_manifests or contents.other_shards)

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self._read(self._contents.parts):
            if self._has_more:
                self._stems.update(self._stems_of(chunk))
            yield chunk

    def _stems_of(self, chunk: Chunk) -> Iterator[str]:
        """Also of the audio that other columns name, such as a reference clip."""
        path = roles.assign(chunk.columns, chunk.roles, self._options.columns).get("path")
        yield from map(_stem, chunk.skipped_paths)
        for name, cells in chunk.columns.items():
            if name == path or any(is_audio_name(str(cell)) for cell in as_list(cells[:1])):
                for cell in as_list(cells):
                    if isinstance(cell, Command):
                        yield from map(_stem, re.findall(r"[^\s'\"<]+\.\w+", cell))
                    else:
                        yield _stem(cell.get("path") if isinstance(cell, dict) else cell)

    def check(self, table: Table) -> None:
        if not (self._has_more or self._may_overlap):
            return
        contents = self._contents
        listed = _Listed(table, contents.root)
        if self._may_overlap and len(listed.files_by_lister) > len(listed.files):
            names = ", ".join(repr(contents.name(part.path)) for part in contents.parts[:8])
            raise CorpusError(
                f"{contents.root}: some of {names} list the same audio; pass the one that you want"
            )
        for shard in contents.other_shards:
            if not listed.files.holds([(real_path(shard.parent), shard.name)])[0]:
                remedy = "unpack it if it holds their audio, or "
                _refuse(contents, f"the archive {contents.name(shard)!r}", remedy)
        for part in contents.other_manifests:
            if not self._adds_nothing(part):
                _refuse(contents, f"rows of {contents.name(part.path)!r}")
        passed_over = _account_for_audio(contents, listed, self._stems)
        if not table.provenance.audio_is_missing:  # That has a warning of its own.
            warn_left_out(contents.root, passed_over, "audio files that have no transcript")

    def _adds_nothing(self, part: Part) -> bool:
        try:
            return all(self._stems.holds(self._stems_of(c)).all() for c in self._read([part]))
        except CorpusError:  # Such as a table of scores, which gives no rows.
            cells = re.split(r'[\n\t|,;"]', read_head(part.path, self._options))
            return bool(self._stems.holds(map(_stem, filter(is_audio_name, cells))).all())


def _stem(written: object) -> str:
    return stem(str(written).strip().replace("\\", "/"))


class _Listed:
    """The files that the rows of the manifests below `root` play."""

    def __init__(self, table: Table, root: Path) -> None:
        self.folders: set[str] = set()
        self.files, self.names, self.files_by_lister = HashSet(), HashSet(), HashSet()
        real = cache(real_path)
        below = str(root).rstrip("/") + "/"
        table = table.clip_lists.clips if table.clip_lists else table
        for clips in (table, table.parts.clips) if table.parts else (table,):
            listers = [each.folder for each in clips.roots]
            rows = zip(clips.column("root").tolist(), clips.whole_paths(), strict=True)
            for (number, path), _ in groupby(rows):
                if f"{listers[number]}/".startswith(below):
                    written, _, name = path.rpartition("/")
                    self.folders.add(folder := real(written))
                    self.files.add((folder, name))
                    self.names.add(name)
                    self.files_by_lister.add((folder, name, listers[number]))


def _account_for_audio(contents: Contents, listed: _Listed, stems: HashSet) -> list[str]:
    """The files that are passed over: those beside listed ones, and those of the same names."""
    lost: list[str] = []
    passed_over: list[str] = []
    for prefix, joined in contents.audio.items():
        folder = real_path(contents.root / prefix)
        names = np.array(joined.split("/"), object)
        names = names[~listed.files.holds((folder, name) for name in names)]
        transcribed = set(contents.transcribed.get(prefix, "").split("/"))
        has_name, has_stem = listed.names.holds(names), stems.holds(map(stem, names))
        for name, is_namesake, is_copy in zip(names, has_name, has_stem, strict=True):
            is_drawn_on = folder in listed.folders
            if name in transcribed and not (is_copy and is_drawn_on):
                lost.append(prefix + name)
            elif is_copy and not is_namesake:  # In another format, or in a row left out on purpose.
                continue
            elif (is_copy or is_drawn_on) and not contents.other_manifests:
                passed_over.append(prefix + name)
            else:
                lost.append(prefix + name)
    if lost:
        _refuse(contents, f"{len(lost)} audio files, such as {lost[0]!r}")
    return passed_over


def _refuse(contents: Contents, what: str, remedy: str = "") -> None:
    first = contents.parts[0].path
    if first == contents.root:
        choice = "pass the folders that you want, as a list"
    else:
        choice = f"pass {str(first)!r} to read only that, or a list of all that you want"
    read = ", ".join(repr(contents.name(part.path)) for part in contents.parts[:3])
    raise CorpusError(f"{contents.root}: reading {read} would leave out {what}; {remedy}{choice}")
