"""Opens a corpus through its index, and builds that once, on one process of a machine."""

import functools
import hashlib
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastio import _core
from fastio._util.atomic import locked
from fastio.corpus import notices
from fastio.corpus.discover.inputs import Inputs
from fastio.corpus.store import schema, tables
from fastio.corpus.store.durations import measure_durations
from fastio.corpus.store.file import VERSION, DamagedIndexError, IndexFile, writing
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError
from fastio.limits import DEFAULT_LIMITS, Limits
from fastio.storage import remote, user_cache
from fastio.storage.memo import Memo
from fastio.storage.paths import is_absolute
from fastio.storage.shards import Shard
from fastio.storage.versions import is_same, sealed, versions_of
from fastio.storage.view import Answers, View

FILE_NAME = "fastio-index"
MIN_ROWS = 1 << 20
"""A corpus with more rows or timed labels is always indexed, and its columns stay in the file."""
MIN_SECONDS = 0.5
"""A smaller one is remembered if reading it took longer. It is then copied out of its index, so
that nothing but the time of a start depends on whether it was."""

_KIND = f"index-v{VERSION}"
_SMALL_BYTES = 1 << 20
"""Ranks do not wait for each other to read a file that is smaller."""
_used: set[Path] = set()
"""The automatic indexes that this process has asked for."""


def is_index_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(_file_in(source))


def open_folder(folder: str | os.PathLike[str], limits: Limits = DEFAULT_LIMITS) -> Table:
    """The rows that `fastio index` wrote."""
    try:
        file = IndexFile(_file_in(folder), is_disposable=False)
    except OSError as error:
        raise CorpusError(error.strerror, path=_file_in(folder)) from None
    again = "run `fastio index` again, which scans only what is new"
    now, answers = View(), None if limits.keep_snapshot else file.contents.get("answers")
    grown = now.first_change(answers) if answers else None
    if changed := _changed_input(file, now):
        raise CorpusError(
            f"{changed} has changed since {folder} was indexed, or cannot be reached; {again}",
            kind="changed",
        )
    if grown:
        raise CorpusError(
            f"{grown} holds other files than when {folder} was indexed; {again}, or pass "
            "limits=Limits(keep_snapshot=True) to train on the rows that it has",
            kind="changed",
        )
    return tables.table_of(file)


def save(
    path: Path, table: Table, inputs: Inputs, answers: Answers | None = None, **more: Any
) -> None:
    """If a mapped table has the column "seconds", it must be what `with_seconds` gives."""
    shards = (root.fetcher for root in table.roots if isinstance(root.fetcher, Shard))
    known = inputs.versions | {shard.location: shard.version for shard in shards}
    with writing(path) as writer:
        writer.contents = {
            "inputs": {place: known[place] for place in inputs.versions},
            "answers": answers,
            "fingerprint": None if more.get("is_copied") else table.fingerprint(),
            "table": schema.write_table(table, writer),
            **more,
        }


def seal_manifests(inputs: Inputs, table: Table) -> None:
    """So that an index folder, which nobody builds again unasked, outlasts their `chmod`."""
    shards = {root.fetcher.location for root in table.roots if isinstance(root.fetcher, Shard)}
    for place, version in inputs.versions.items():
        if version and place not in shards:
            inputs.versions[place] = sealed(place, version)


def secret_url(table: Table, inputs: Inputs) -> str | None:
    """One with a password or a signature, which an index would have to hold."""
    roots = (place for root in table.roots for place in root[:2])
    fetchers = (root.fetcher for root in table.roots)
    signed = (f.signed_prefix + f.query for f in fetchers if isinstance(f, remote.RemoteFiles))
    listed = table.clip_lists.clips.paths if table.clip_lists else table.paths
    paths = listed if b"://" in listed.data else ()
    asked = chain.from_iterable(inputs.view.answers.values())
    urls = filter(remote.is_url, chain(inputs.versions, roots, signed, asked, paths))
    return next(filter(remote.has_secret, urls), None)


def with_seconds(table: Table, limits: Limits) -> Table:
    """With every row's length in one column, so that no start measures or merges any."""
    if lists := table.clip_lists:
        table = replace(table, clip_lists=replace(lists, clips=with_seconds(lists.clips, limits)))
    if not np.isnan(table.column("duration")).any():
        return table
    return replace(table, numbers={**table.numbers, "seconds": measure_durations(table, limits)})


def through_index(
    source: Any,
    choices: Mapping[str, Any],
    read: Callable[[Inputs], Table],
    outer: Inputs | None = None,
) -> Table:
    """What `read` gives, but from the user's cache folder if that is slow and nothing has changed.

    `choices` are all else that decides the rows. `outer` is of a corpus that depends on this one.
    """
    items = source if type(source) in (list, tuple) else [source]
    inputs = Inputs()
    try:
        with notices.hearing() as heard:
            if not all(isinstance(item, str | os.PathLike) for item in items):
                return read(inputs)
            try:
                index = _AutomaticIndex(list(map(os.fspath, items)), choices, inputs, heard)
            except RuntimeError:  # A container's user may have no home folder.
                return read(inputs)
            return index.table(read)
    finally:
        if outer:
            outer.versions |= inputs.versions
            outer.view.add(inputs.view.answers)


class _AutomaticIndex:
    def __init__(
        self, names: list[str], choices: Mapping[str, Any], inputs: Inputs, heard: list[str]
    ) -> None:
        self._names = [
            name if remote.is_url(name) else str(Path(os.path.expanduser(name)).absolute())
            for name in names
        ]
        self._choices, self._limits = repr(sorted(choices.items())), choices["limits"]
        self._inputs, self._heard = inputs, heard
        self._path = user_cache.cache_path(_KIND, repr([_readers(), self._names, self._choices]))
        self._unindexed_mark = self._path.with_suffix(".unindexed")
        _used.add(self._path)

    def table(self, read: Callable[[Inputs], Table]) -> Table:
        if (table := self._current()) is not None:
            return table
        first, *others = self._names or [""]
        is_small = not others and os.path.isfile(first) and os.path.getsize(first) < _SMALL_BYTES
        may_list_shards = first.endswith((".list", ".lst"))
        if (may_list_shards or not is_small) and not self._unindexed_mark.exists():
            with locked(self._path):
                if (table := self._current()) is not None:
                    return table
                if not self._unindexed_mark.exists():
                    table, is_saved = self._build(read)
                    if not is_saved:  # From now on they do not wait, as each must read it.
                        with suppress(OSError):
                            self._unindexed_mark.touch()
                    return table
        return self._build(read)[0]

    def _current(self) -> Table | None:
        with suppress(OSError, DamagedIndexError):
            file, now = IndexFile(self._path, is_disposable=True), View()
            stored = file.contents
            is_elsewhere = stored["working_folder"] not in (None, os.getcwd())
            if is_elsewhere or now.first_change(stored["answers"]) or _changed_input(file, now):
                return None
            table = tables.copy_of(file) if stored["is_copied"] else tables.table_of(file)
            self._inputs.versions |= stored["inputs"]
            self._inputs.view.add(stored["answers"])
            for message in stored["warnings"]:
                notices.warn(message)
            return table
        return None

    def _build(self, read: Callable[[Inputs], Table]) -> tuple[Table, bool]:
        start, inputs = time.monotonic(), self._inputs
        table = read(inputs)
        is_large = max(len(table), table.tracks.interval_count) > MIN_ROWS
        is_wanted = is_large or time.monotonic() - start > MIN_SECONDS
        is_checkable = all(inputs.versions.values())
        if not (is_wanted and is_checkable and schema.can_store(table)) or secret_url(
            table, inputs
        ):
            return table, False
        clips = table.clip_lists.clips if table.clip_lists else table
        if is_large and "seconds" in clips.numbers:
            table = with_seconds(table, self._limits)
        try:
            self._drop_earlier_copy()
            save(
                self._path,
                table,
                inputs,
                inputs.view.answers,
                is_copied=not is_large,
                warnings=list(self._heard),
                working_folder=os.getcwd() if self._follows_working_folder(table) else None,
            )
            self._unindexed_mark.unlink(missing_ok=True)
        except OSError as error:
            notices.warn(
                f"cannot write an index to {self._path.parent} ({error.strerror}), so the next "
                "start will be as slow as this one; set FASTIO_CACHE_DIR to a folder with room"
            )
            return table, False
        user_cache.sweep_now_and_then()
        if is_large:
            table = tables.table_of(IndexFile(self._path, is_disposable=True))
        return table, True

    def _follows_working_folder(self, table: Table) -> bool:
        """Whether relative paths were looked for there, and not only beside their manifest."""
        here = os.path.join(os.getcwd(), "")
        return (
            table.provenance.audio_is_missing
            or any(root.prefix == here != os.path.join(root.folder, "") for root in table.roots)
            or not all(map(is_absolute, self._inputs.view.answers["kinds"]))
        )

    def _drop_earlier_copy(self) -> None:
        """That of the same files under another path, or by another release, if it is not in use."""
        versions = self._inputs.versions.items()
        files = sorted((os.path.basename(at), str(v).split("\0")[:2]) for at, v in versions)
        if not files:
            return
        latest = Memo.of(_KIND, repr(["latest", files, self._choices]))
        earlier = self._path.with_name(latest.version() or self._path.name)
        if earlier not in _used and user_cache.remove_unless_in_use(earlier):
            for path in earlier.parent.glob(f"{earlier.name}.*"):
                user_cache.remove_unless_in_use(path)
        if os.access(self._path.parent, os.W_OK) or not self._path.parent.exists():
            latest.write(b"", self._path.name)


def _changed_input(file: IndexFile, view: View) -> str | None:
    stored: dict[str, str] = file.contents["inputs"]
    now = view.remote.known_versions(stored)
    now |= versions_of(place for place in stored if place not in now)
    return next((at for at, version in stored.items() if not is_same(at, version, now[at])), None)


@functools.cache
def _readers() -> str:
    """A digest of the code that makes rows, since an install from git keeps its version number."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(b"%d" % os.path.getsize(_core.__file__))
    for folder in ("audio", "corpus", "storage"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _file_in(folder: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(folder), FILE_NAME).absolute()
