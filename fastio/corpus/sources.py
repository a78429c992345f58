"""Turns whatever the caller passes as a source into chunks of rows."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.detecting import Part, format_of_file, parts_of_folder
from fastio.corpus.formats import filelist, hf_datasets, records, webdataset
from fastio.errors import CorpusError, SettingError

MODULE_OF_FORMAT = {
    "audiofolder": None,  # Its metadata is CSV, JSON lines or Parquet.
    "commonvoice": "commonvoice",
    "coqui": "tables",
    "csv": "tables",
    "deepspeech": "tables",
    "filelist": "filelist",
    "folder": "folder",
    "json": "nemo",
    "kaldi": "kaldi",
    "lhotse": "lhotse",
    "librispeech": "librispeech",
    "libritts": "librispeech",
    "ljspeech": "filelist",
    "nemo": "nemo",
    "parquet": "parquet",
    "piper": "filelist",
    "speechbrain": "speechbrain",
    "vctk": "vctk",
    "vits": "filelist",
    "webdataset": "webdataset",
}
_READ_FOLDERS = ("folder", "kaldi", "librispeech", "vctk")
# NeMo writes the braces as _OP_ and _CL_, since its configuration files would expand them.
_RANGE = re.compile(r"(?:\{|_OP_)(\d{1,9})\.\.(\d{1,9})(?:\}|_CL_)")


def read_source(source: Any, format: str | None, options: Options) -> tuple[str, Iterator[Chunk]]:
    """The source's name, for messages, and its rows."""
    if format is not None and format not in MODULE_OF_FORMAT:
        raise SettingError(f"format must be one of {', '.join(MODULE_OF_FORMAT)}; got {format!r}")
    if isinstance(source, records.Records) or hf_datasets.is_dataset(source):
        if format is not None:
            raise SettingError(f"format={format!r} applies only to files and folders")
        if isinstance(source, records.Records):
            return "the list of records", records.read(source)
        return hf_datasets.NAME, hf_datasets.read(source, options)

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
        paths = [path for item in given for path in _expand(os.fspath(item))]
        parts = [part for path in paths for part in _parts(path, format, options)]
    except OSError as error:
        raise CorpusError(f"{error.filename}: {error.strerror}") from None
    name = str(parts[0].path) if len(parts) == 1 else ", ".join(map(os.fspath, given[:3]))
    return name, _read(parts, options)


def _expand(pattern: str) -> Iterator[Path]:
    # Links are kept: in a Hugging Face snapshot, the manifest's target is among unnamed blobs.
    path = Path(os.path.expanduser(pattern)).absolute()
    if path.exists():
        yield path
    elif numbers := _RANGE.search(pattern):
        for number in range(int(numbers[1]), int(numbers[2]) + 1):
            digits = str(number).zfill(len(numbers[1]))
            yield from _expand(pattern[: numbers.start()] + digits + pattern[numbers.end() :])
    elif matches := glob.glob(os.path.expanduser(pattern), recursive=True):
        yield from (Path(match).absolute() for match in sorted(matches, key=_in_counting_order))
    elif "://" in pattern:
        raise CorpusError(
            f"{pattern} is a URL, but not s3://, gs:// or https://; download or mount the corpus"
        )
    else:
        raise CorpusError(f"{path} does not exist")


def _in_counting_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _parts(path: Path, format: str | None, options: Options) -> list[Part]:
    forced = format if format and MODULE_OF_FORMAT[format] else None
    if not path.is_dir():
        if not path.is_file():
            raise CorpusError(f"{path} is not a regular file; save the manifest to one first")
        return [Part(path, forced or format_of_file(path, options))]
    if forced and MODULE_OF_FORMAT[forced] in _READ_FOLDERS:
        return [Part(path, forced)]
    parts = parts_of_folder(path, options)
    if forced is None:
        return parts or [Part(path, "folder")]
    if not parts or parts[0].path.is_dir():
        raise CorpusError(f"{path} holds no {forced} manifest that fastio can find; pass the file")
    return [Part(part.path, forced) for part in parts]


def _read(parts: list[Part], options: Options) -> Iterator[Chunk]:
    for format, run in groupby(parts, lambda part: part.format):
        paths = [part.path for part in run]
        if format == "webdataset":
            yield from webdataset.read_all(paths, options)
            continue
        # Imported on demand, since Parquet's library alone takes tens of megabytes.
        reader = import_module(f"fastio.corpus.formats.{MODULE_OF_FORMAT[format]}")
        style = {"style": format} if reader is filelist else {}
        for path in paths:
            yield from reader.read(path, options, **style)
