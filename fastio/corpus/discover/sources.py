"""Turns whatever the caller passes as a source into chunks of rows."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from fastio.corpus.discover.accounting import Account
from fastio.corpus.discover.detecting import format_of_file
from fastio.corpus.discover.files import in_counting_order
from fastio.corpus.discover.folders import Contents, Part, survey
from fastio.corpus.discover.patterns import RANGE
from fastio.corpus.discover.splits import chosen_subsets
from fastio.corpus.formats import filelist, hf_datasets, records
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.errors import CorpusError, SettingError

_MODULE_OF_ALIAS = {
    "coqui": "tables",
    "csv": "tables",
    "deepspeech": "tables",
    "json": "nemo",
    "libritts": "librispeech",
    "ljspeech": "filelist",
    "piper": "filelist",
    "tedlium": "stm",
    "vits": "filelist",
    "wenetspeech": "gigaspeech",
}
_READ_FOLDERS = ("aishell", "folder", "gigaspeech", "librispeech", "vctk", "yodas")
_READ_FILES = (
    *("commonvoice", "emilia", "filelist", "fleurs", "hifitts2", "kaldi", "lhotse"),
    *("mls", "nemo", "parquet", "peoples_speech", "shar", "speechbrain"),
    *("stm", "voxpopuli", "webdataset"),
)
_PUBLISHED_WITH_SPLITS = ("gigaspeech", "hifitts2", "voxpopuli")
# The metadata of an audiofolder is CSV, JSON lines or Parquet.
FORMATS = sorted([*_MODULE_OF_ALIAS, *_READ_FOLDERS, *_READ_FILES, "audiofolder"])


class Source(NamedTuple):
    name: str
    """For messages."""
    chunks: Iterator[Chunk]
    accounts: Sequence[Account] = ()
    """One for each folder, to be checked once the rows are a table."""


def read_source(source: Any, format: str | None, options: Options) -> Source:
    if format is not None and format not in FORMATS:
        raise SettingError(f"format must be one of {', '.join(FORMATS)}; got {format!r}")
    if isinstance(source, records.Records) or hf_datasets.is_dataset(source):
        if format is not None:
            raise SettingError(f"format={format!r} applies only to files and folders")
        if isinstance(source, records.Records):
            return Source(
                "the list of records", chosen_subsets(records.read(source, options), options)
            )
        return Source(hf_datasets.NAME, chosen_subsets(hf_datasets.read(source, options), options))

    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(item, str | os.PathLike) and item != "" for item in given):
        hint = (
            "; for dicts, use Corpus.from_records"
            if given and isinstance(given[0], Mapping)
            else ""
        )
        raise SettingError(
            "a corpus comes from a path, a list of paths or a datasets.Dataset, "
            f"not {source!r:.60}{hint}"
        )
    try:
        paths = [path for item in given for path in expand(os.fspath(item))]
        sources = [_found(path, format, options) for path in paths]
    except OSError as error:
        raise CorpusError(f"{error.filename}: {error.strerror}") from None
    parts = [part for s in sources for part in (s.parts if isinstance(s, Contents) else [s])]
    name = str(parts[0].path) if len(parts) == 1 else ", ".join(map(os.fspath, given[:3]))
    read = partial(_read, options=options)
    readers = [Account(s, read, options) if isinstance(s, Contents) else s for s in sources]
    accounts = [reader for reader in readers if isinstance(reader, Account)]
    is_strict = bool(accounts) or any(_module(p.format) in _PUBLISHED_WITH_SPLITS for p in parts)
    chunks = chosen_subsets(_read_all(readers, options), options, is_strict=is_strict)
    return Source(name, chunks, accounts)


def expand(pattern: str) -> Iterator[Path]:
    # Links are kept: in a Hugging Face snapshot, the manifest's target is among unnamed blobs.
    path = Path(os.path.expanduser(pattern)).absolute()
    if path.exists():
        yield path
    elif numbers := RANGE.search(pattern):
        for number in range(int(numbers[1]), int(numbers[2]) + 1):
            digits = str(number).zfill(len(numbers[1]))
            yield from expand(pattern[: numbers.start()] + digits + pattern[numbers.end() :])
    elif matches := glob.glob(os.path.expanduser(pattern), recursive=True):
        yield from (Path(match).absolute() for match in sorted(matches, key=in_counting_order))
    elif "://" in pattern:
        raise CorpusError(
            f"{pattern} is a URL, but not s3://, gs://, hf:// or https://; download or mount it"
        )
    else:
        raise CorpusError(f"{path} does not exist")


def _module(format: str) -> str:
    return _MODULE_OF_ALIAS.get(format, format)


def _found(path: Path, format: str | None, options: Options) -> Part | Contents:
    forced = None if format == "audiofolder" else format
    if not path.is_dir():
        if not path.is_file():
            raise CorpusError(f"{path} is not a regular file; save the manifest to one first")
        return Part(path, forced or format_of_file(path, options))
    contents = survey(path, options, finds_manifests=forced != "folder")
    if forced is None:
        contents.parts = contents.parts or [Part(path, "folder")]
    elif not contents.parts and _module(forced) in _READ_FOLDERS:
        contents.parts = [Part(path, forced)]
    elif contents.parts and (_module(forced) in _READ_FOLDERS or contents.parts[0].path.is_file()):
        contents.parts = [Part(part.path, forced) for part in contents.parts]
    else:
        raise CorpusError(f"{path} holds no {forced} manifest that fastio can find; pass the file")
    if contents.parts[0].format == "folder":  # Its reader takes every file.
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
        paths = [part.path for part in run]
        # Imported on demand, since Parquet's library alone takes tens of megabytes.
        reader = import_module(f"fastio.corpus.formats.{_module(format)}")
        if hasattr(reader, "read_all"):  # It scans many shards at once.
            yield from reader.read_all(paths, options)
            continue
        style = {"style": format} if reader is filelist else {}
        for path in paths:
            yield from reader.read(path, options, **style)
