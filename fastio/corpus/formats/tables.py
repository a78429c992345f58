"""Tables with a header: Coqui, DeepSpeech, Hugging Face audiofolder and anyone's own."""

from collections.abc import Iterator
from pathlib import Path

from fastio.corpus.formats import fairseq
from fastio.corpus.formats.filelist import AUDIO_FOLDERS, add_suffixes, lists_audio
from fastio.corpus.formats.format import Format, one_by_one
from fastio.corpus.interpret import roles
from fastio.corpus.interpret.row_fields import drop_skipped_rows, path_by_cells, read_text_files
from fastio.corpus.parse import delimited
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.corpus.table.labels import AS_STATED


def read(path: Path, options: Options) -> Iterator[Chunk]:
    suffix = None
    for chunk in delimited.read_with_header(path, options):
        chunk.roles = _usual_roles(chunk, options)
        chunk.subfolders, chunk.spans_may_be_origins = ("", *AUDIO_FOLDERS), True
        drop_skipped_rows(chunk, options)
        used = roles.assign(chunk.columns, chunk.roles, options.columns)
        # Coqui sorts the names in its `speaker_name`, also if they are numbers.
        chunk.numberings = {} if used.get("speaker") == "speaker_name" else AS_STATED
        if column := used.get("path"):
            if fairseq.has_its_columns(list(chunk.columns)):
                fairseq.read_slices(chunk, options)
            else:
                suffix = add_suffixes(chunk, column, suffix, options)
        read_text_files(chunk, options)
        yield chunk


def _usual_roles(chunk: Chunk, options: Options) -> dict[str, str]:
    found = path_by_cells(chunk, roles.recognise(chunk.columns), options)
    if "path" not in found and "id" in found:  # LJSpeech with a header.
        found["path"] = found.pop("id")
    return found


FORMAT = Format(
    ("csv", "coqui", "deepspeech"),
    one_by_one(read),
    lambda file: bool(file.header),
    suffixes=(".csv", ".tsv", ".psv"),
    lists_audio=lists_audio,
)
