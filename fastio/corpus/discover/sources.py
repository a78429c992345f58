"""Turns whatever the caller passes as a source into chunks of rows."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from fastio.corpus.discover.accounting import Account
from fastio.corpus.discover.expanding import expand
from fastio.corpus.discover.files import in_counting_order
from fastio.corpus.discover.folders import Contents, Part, survey
from fastio.corpus.discover.splits import chosen_rows
from fastio.corpus.formats import folder, hf_datasets, lhotse, records, registry
from fastio.corpus.formats.format import Format, Preview
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.errors import CorpusError, SettingError


class Source(NamedTuple):
    name: str
    """For messages."""
    chunks: Iterator[Chunk]
    accounts: Sequence[Account] = ()
    """One for each folder, to be checked once the rows are a table."""


def in_fixed_order(source: Any) -> Any:
    """A set, or what `Path.glob` gives, as a list that is the same on every machine."""
    if not isinstance(source, Iterator | Set):
        return source
    items = list(source)
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return (
        sorted(items, key=lambda item: in_counting_order(os.fspath(item))) if are_paths else items
    )


def read_source(source: Any, options: Options) -> Source:
    format = registry.named(options.format)
    if found := _read_object(source, options):
        if options.format is not None:
            raise SettingError(f"format={options.format!r} applies only to files and folders")
        return Source(found.name, chosen_rows(found.chunks, options))

    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(item, str | os.PathLike) and item != "" for item in given):
        raise SettingError(
            "a corpus comes from a path, a list of paths, a datasets.Dataset or a Lhotse CutSet, "
            f"not {source!r:.60}{_hint(given[0]) if given else ''}"
        )
    try:
        named = expand(list(map(os.fspath, given)), options)
        paths = [(number, path) for number, some in enumerate(named) for path in some]
        sources = [_found(path, format, options) for _, path in paths]
    except OSError as error:
        raise CorpusError(f"{error.filename}: {error.strerror or error}") from None
    parts = [s.parts if isinstance(s, Contents) else [s] for s in sources]
    item_of: dict[Path | None, int] = {
        part.path: item for (item, _), some in zip(paths, parts, strict=True) for part in some
    }
    name = ", ".join(map(os.fspath, given[:3])) if len(item_of) > 1 else str(parts[0][0].path)
    read = partial(_read, options=options)
    readers = [Account(s, read, options) if isinstance(s, Contents) else s for s in sources]
    accounts = [reader for reader in readers if isinstance(reader, Account)]
    return Source(name, chosen_rows(_read_all(readers, options), options, item_of), accounts)


def _read_object(source: Any, options: Options) -> Source | None:
    if isinstance(source, records.Records):
        return Source("the list of records", records.read(source, options))
    if hf_datasets.is_dataset(source):
        return Source(hf_datasets.NAME, hf_datasets.read(source, options))
    if lhotse.is_cut_set(source):
        return Source(f"the {type(source).__name__}", lhotse.read_cut_set(source, options))
    return None


def _hint(item: Any) -> str:
    if isinstance(item, Mapping):
        return "; for dicts, use Corpus.from_records"
    if type(item).__name__ == "DataFrame":
        rows = "to_dicts()" if hasattr(item, "to_dicts") else "to_dict('records')"
        return f"; use Corpus.from_records(frame.{rows})"
    return ""


def _found(path: Path, forced: Format | None, options: Options) -> Part | Contents:
    if not path.is_dir():
        if not path.is_file():
            raise CorpusError(f"{path} is not a regular file; save the manifest to one first")
        sample = Preview(options.inputs.sample_for(path), options)
        return Part(path, forced or registry.format_of_file(sample))
    contents = survey(path, options, finds_manifests=forced is not folder.FORMAT)
    if forced is None:
        contents.parts = contents.parts or [Part(path, folder.FORMAT)]
    elif not contents.parts and forced.reads_folders:
        contents.parts = [Part(path, forced)]
    elif contents.parts and (forced.reads_folders or contents.parts[0].path.is_file()):
        contents.parts = [Part(part.path, forced) for part in contents.parts]
    else:
        raise CorpusError(
            f"{path} holds no {options.format} manifest that fastio can find; pass the file"
        )
    if contents.parts[0].format is folder.FORMAT:  # Its reader takes every file.
        contents.audio.clear()
    return contents


def _read_all(readers: list[Part | Account], options: Options) -> Iterator[Chunk]:
    for _, run in groupby(readers, type):
        together = list(run)
        yield from _read([each for each in together if isinstance(each, Part)], options)
        for each in together:
            if isinstance(each, Account):
                yield from each.chunks()


def _read(parts: list[Part], options: Options) -> Iterator[Chunk]:
    for format, run in groupby(parts, lambda part: part.format):
        yield from format.read([part.path for part in run], options)
