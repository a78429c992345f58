"""Opens a corpus through its index, and builds that once, on one process of a machine."""

import glob
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastio._util.atomic import locked
from fastio.corpus.discover.files import walk
from fastio.corpus.discover.inputs import Inputs
from fastio.corpus.discover.patterns import expand_ranges
from fastio.corpus.notices import warn
from fastio.corpus.store import schema, tables
from fastio.corpus.store.durations import measure_durations
from fastio.corpus.store.file import VERSION, DamagedIndexError, IndexFile, writing
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError
from fastio.limits import Limits
from fastio.storage import remote, user_cache
from fastio.storage.versions import is_same, versions_of

FILE_NAME = "fastio-index"
MIN_ROWS = 1 << 20
"""A corpus with more rows is indexed without being asked."""

_MIN_BYTES = 1 << 20
"""No smaller file lists so many rows."""
_MAX_INPUTS = 200_000
"""With more manifests or transcript files, checking them would take as long as reading them."""


def is_index_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(_file_in(source))


def open_folder(folder: str | os.PathLike[str]) -> Table:
    """The rows that `fastio index` wrote."""
    try:
        file = IndexFile(_file_in(folder), is_disposable=False)
    except OSError as error:
        raise CorpusError(f"{_file_in(folder)}: {error.strerror}") from None
    if changed := _changed_input(file):
        raise CorpusError(
            f"{remote.shown(changed)} has changed since {folder} was indexed, or cannot be "
            "reached; run `fastio index` again, which scans only what is new"
        )
    return tables.table_of(file)


def save(path: Path, table: Table, inputs: Inputs, listings: Any = None) -> None:
    """If the table has the column "seconds", it must be what `with_seconds` gives."""
    with writing(path) as writer:
        writer.contents = {
            "inputs": inputs.versions,
            "listings": listings,
            "fingerprint": table.fingerprint(),
            "table": schema.write_table(table, writer),
        }


def secret_url(table: Table, inputs: Inputs) -> str | None:
    """One with a password or a signature, which an index would have to hold."""
    roots = (place for root in table.roots for place in root[:2])
    paths = table.paths if b"://" in table.paths.data else ()
    return next(filter(remote.has_secret, chain(inputs.versions, roots, paths)), None)


def with_seconds(table: Table, limits: Limits) -> Table:
    """With every row's length in one column, so that no start measures or merges any."""
    if not np.isnan(table.column("duration")).any():
        return table
    return replace(table, numbers={**table.numbers, "seconds": measure_durations(table, limits)})


def through_index(
    source: Any, choices: Mapping[str, Any], read: Callable[[Inputs], Table]
) -> Table:
    """What `read` gives, but from the user's cache folder if it is large and nothing has changed.

    `choices` are all else that decides the rows.
    """
    items = source if type(source) in (list, tuple) else [source]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return read(Inputs())
    names = [os.fspath(item) for item in items]
    names = [n if remote.is_url(n) else str(Path(os.path.expanduser(n)).absolute()) for n in names]
    may_be_large = len(names) != 1 or names[0].endswith((".list", ".lst", ".txt"))  # Of shards.
    if not may_be_large and os.path.isfile(names[0]) and os.path.getsize(names[0]) < _MIN_BYTES:
        return read(Inputs())
    path = user_cache.cache_path(f"index-v{VERSION}", _key(names, choices))
    small, limits = path.with_suffix(".small"), choices["limits"]
    if table := _current(path, names):
        return table
    if not small.exists():
        with locked(path):
            if table := _current(path, names):
                return table
            if not small.exists():
                return _build(path, names, read, limits)
    # Without waiting for each other, as they all must read it.
    return _build(path, names, read, limits)


def _build(path: Path, names: list[str], read: Callable[[Inputs], Table], limits: Limits) -> Table:
    started_ns, small = time.time_ns(), path.with_suffix(".small")
    table = read(inputs := Inputs())
    is_checkable = len(inputs.versions) <= _MAX_INPUTS and all(inputs.versions.values())
    is_wanted = len(table) > MIN_ROWS and is_checkable and schema.can_store(table)
    if not is_wanted or secret_url(table, inputs):
        with suppress(OSError):
            small.touch()
        return table
    places = [place for name in names for place in _local_places(name)]
    # Where the audio is missing, or files came and went meanwhile, the next start may differ.
    if table.provenance.audio_is_missing or any(
        started_ns < _changed_ns(p) < time.time_ns() for p in places
    ):
        return table
    if "seconds" in table.numbers:
        table = with_seconds(table, limits)
    try:
        save(path, table, inputs, [_stamps(places), inputs.listings])
        small.unlink(missing_ok=True)
    except OSError as error:
        warn(
            f"cannot write an index to {path.parent} ({error.strerror}), so the next start will be "
            "as slow as this one; set FASTIO_CACHE_DIR to a folder with room for it"
        )
        return table
    return tables.table_of(IndexFile(path, is_disposable=True))


def _current(path: Path, names: list[str]) -> Table | None:
    with suppress(OSError, DamagedIndexError):
        file = IndexFile(path, is_disposable=True)
        stamps, listings = file.contents["listings"]
        now = Inputs()
        for url in listings:
            now.listing(url)
        matched = {match for name in names if not remote.is_url(name) for match in _matches(name)}
        is_same = now.listings == listings and _stamps(stamps) == stamps and matched <= set(stamps)
        if is_same and not _changed_input(file, now.listed):
            return tables.table_of(file)
    return None


def _changed_input(file: IndexFile, listed: Mapping[str, str | None] = {}) -> str | None:
    stored: dict[str, str] = file.contents["inputs"]
    now = {**listed, **versions_of(place for place in stored if place not in listed)}
    return next(
        (place for place, version in stored.items() if not is_same(place, version, now[place])),
        None,
    )


def _matches(name: str) -> list[str]:
    if os.path.exists(name):
        return [name]
    return [match for each in expand_ranges(name) for match in glob.glob(each, recursive=True)]


def _local_places(name: str) -> Iterator[str]:
    """What a source names, and the folders below it, whose times show files coming and going."""
    for match in [] if remote.is_url(name) else _matches(name):
        yield match
        if os.path.isdir(match):
            yield from (os.path.join(match, found[0]) for found in walk(Path(match)))


def _stamps(places: Iterable[str]) -> dict[str, int]:
    return {place: _changed_ns(place) for place in places}


def _changed_ns(place: str) -> int:
    try:
        return os.stat(place).st_mtime_ns
    except OSError:
        return -1


def _key(names: list[str], choices: Mapping[str, Any]) -> str:
    """With the release, since a later one may read the same manifest better."""
    return repr([version("fastio"), names, sorted(choices.items())])


def _file_in(folder: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(folder), FILE_NAME).absolute()
