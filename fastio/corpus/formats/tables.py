"""Tables with a header: Coqui, DeepSpeech, Hugging Face audiofolder and anyone's own."""

from collections.abc import Iterator
from pathlib import Path

from fastio.corpus import delimited, roles
from fastio.corpus.chunks import Chunk, Options
from fastio.corpus.formats.filelist import AUDIO_FOLDERS, add_suffixes


def read(path: Path, options: Options) -> Iterator[Chunk]:
    suffix = None
    for chunk in delimited.read_with_header(path, options):
        chunk.roles = _usual_roles(list(chunk.columns))
        chunk.subfolders = ("", *AUDIO_FOLDERS)
        if column := roles.assign(chunk.columns, chunk.roles, options.columns).get("path"):
            chunk.columns[column] = [name or "" for name in chunk.columns[column]]
            suffix = add_suffixes(chunk, column, suffix, options)
        yield chunk


def _usual_roles(names: list[str]) -> dict[str, str]:
    found = roles.recognise(names)
    if "path" not in found and "id" in found:  # LJSpeech with a header.
        found["path"] = found.pop("id")
    return found
