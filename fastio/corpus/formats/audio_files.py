"""Audio files that the caller lists, each with the transcript beside it."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from fastio.corpus.discover.files import is_audio_file, is_audio_name, list_folder
from fastio.corpus.formats import folder
from fastio.corpus.formats.format import Format, Preview
from fastio.corpus.parse.chunks import Chunk, Options
from fastio.errors import SettingError


def _read(paths: list[Path], options: Options) -> Iterator[Chunk]:
    if options.audio_root is not None:
        raise SettingError(f"{paths[0]} is an audio file, so audio_root cannot apply; leave it out")
    listings: dict[Path, folder.Sidecars] = {}
    for parent, run in groupby(paths, lambda path: path.parent):
        if parent not in listings:
            listings[parent] = folder.Sidecars(options)
            listings[parent].add("", files := list_folder(parent)[0])
            if options.recordings:
                options.recordings.note_folder(parent, files)
        names = [path.name for path in run]
        paired = listings[parent].beside(names)
        timed = folder.timed_files(parent, names, options)
        yield from folder.chunks_of(parent, [names], paired, timed, options)


def _recognises(file: Preview) -> bool:
    if is_audio_name(file.path.name):
        return True
    is_known = file.start.startswith((b"PAR1", b"ARROW1")) or file.start[257:262] == b"ustar"
    return not is_known and is_audio_file(file.path)


FORMAT = Format(("audio",), _read, _recognises, lists_audio=lambda file: False)
