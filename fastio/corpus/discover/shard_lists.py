"""Finds a source's shards without reading its rows, so that their scans can be shared out."""

import os
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

from fastio.corpus.discover.expanding import expand
from fastio.corpus.discover.files import list_folder, walk
from fastio.corpus.formats import nemo_tarred, parquet, shar
from fastio.corpus.formats.format import Preview
from fastio.corpus.parse import tar_index
from fastio.corpus.parse.chunks import Options
from fastio.corpus.store import scanning
from fastio.corpus.store.scanning import Scan
from fastio.errors import CorpusError
from fastio.storage.remote import is_url
from fastio.storage.shards import SHARD_SUFFIXES


def scans_of_source(source: Any, options: Options) -> list[Scan]:
    """Those that can be told from names alone. Reading the source makes any others."""
    paths = list(
        dict.fromkeys(s for path in _paths(source, options) for s in _shards(path, options))
    )
    options.inputs.view.remote.learn(filter(is_url, map(str, paths)))
    is_table = [
        path.is_file()
        and parquet.FORMAT.recognises(Preview(options.inputs.sample_for(path), options))
        for path in paths
    ]
    tables = list(compress(paths, is_table))
    tars = [path for path, skipped in zip(paths, is_table, strict=True) if not skipped]
    return tar_index.scans_of(tars, options) + parquet.scans_of(tables, options)


def scan_sharded_manifests(source: Any, options: Options) -> None:
    """NeMo's reader sees one manifest at a time, and would scan their tar files in turn."""
    tars = [tar for path in _paths(source, options) if (tar := nemo_tarred.own_tar(path, options))]
    with suppress(CorpusError):  # The reader finds other names, or reports the fault.
        scanning.finish(tar_index.scans_of(tars, options))


def _paths(source: Any, options: Options) -> list[Path]:
    items = source if isinstance(source, list | tuple) else [source]
    names = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    return [path for some in expand(names, options) for path in some]


def _shards(path: Path, options: Options) -> list[Path]:
    if path.is_dir():
        names = (prefix + name for prefix, files, *_ in walk(path) for name in files)
        return [path / name for name in names if name.lower().endswith(SHARD_SUFFIXES)]
    if path.name.lower().endswith(SHARD_SUFFIXES):
        return [path]
    if shar.NAME.fullmatch(path.name):
        return [shar.tar_of(path, options)]
    if tar := nemo_tarred.own_tar(path, options):
        return [tar]
    if "tarred" in path.name:
        folder = nemo_tarred.tar_folder(path, options)
        with suppress(CorpusError):  # A web server lists nothing.
            return [folder / n for n in list_folder(folder)[0] if n.endswith(".tar")]
    return []
