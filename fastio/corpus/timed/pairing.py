"""Finds the timed files that are named like each clip, beside it or in a folder of their own."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

from fastio.corpus.discover.files import is_audio_name, stem
from fastio.corpus.discover.locating import spread
from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.text import read_document, read_head
from fastio.corpus.timed import documents
from fastio.corpus.timed.documents import DOUBTFUL_SUFFIXES, SHARED_SUFFIXES, SUFFIXES, Document
from fastio.errors import CorpusError
from fastio.storage.paths import path_of, real_path

Folder = tuple[str, ...]
Reader = Callable[[str, Options], str]

composed = partial(unicodedata.normalize, "NFC")
"""macOS may write an accent in a name as a character of its own."""

_ENDING = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})/", re.I)
_TAG = re.compile(r"[a-z]+([-_]\w+)*", re.I)
"""Such as the language in `talk.en-US.vtt`."""
_FLAGS = ("sdh", "cc", "hi", "default")
"""Media players take these after the language. `forced` marks a file with only some cues."""
_SAME_PLACES: tuple[Callable[[Folder], Folder], ...] = (
    lambda folder: folder,
    lambda folder: folder[-3:],
    lambda folder: folder[-2:],
    lambda folder: folder[-1:],
)
"""`wavs/ann/1.wav` goes with `subs/ann/1.srt`."""
_NEAR_PLACES: tuple[Callable[[Folder], Folder], ...] = (lambda folder: folder[:-1], lambda _: ())
"""`ann/wavs/1.wav` goes with `ann/subs/1.srt`, and at last a file with its only namesake."""


def _read_file(path: str, options: Options) -> str:
    return read_document(path_of(path), options)


@dataclass(eq=False)
class TimedFile:
    """A file, or one recording of a CTM or RTTM file."""

    path: str
    folder: Folder
    keys: list[str]
    """What its clip may be called, the likeliest first."""
    reader: Reader
    is_beside_clip: bool = False
    document: Document | None = None
    """Of a CTM or RTTM file, which is read once for all its recordings."""
    ending: str = ""
    owner: Folder | None = None
    """The folder of its clip, once that is found."""

    def read(self, options: Options) -> Document | None:
        if self.document:
            return self.document
        return documents.parse(self.reader(self.path, options), self.path, self.ending)


class TimedFiles:
    """Is told the folders' listings, and opens nothing until it is asked about clips."""

    def __init__(self, *, may_be_beside: bool, reader: Reader = _read_file) -> None:
        self._may_be_beside, self._reader = may_be_beside, reader
        self.folders: set[str] = set()
        self._listings: dict[str, dict[str, str]] = defaultdict(dict)
        """By suffix and folder, the names that wait to be indexed, each ended by a slash."""
        self._timed_suffixes = set(SUFFIXES) - set(DOUBTFUL_SUFFIXES if may_be_beside else ())
        self._by_key: dict[str, list[TimedFile]] = defaultdict(list)
        self._parts = cache(lambda folder: tuple(composed(real_path(folder or "/")).split("/")))

    def add(self, folder: str, names: Iterable[str]) -> None:
        if (folder := folder.rstrip("/")) not in self.folders:
            self.folders.add(folder)
            listing = "/".join([*names, ""])
            for suffix in set(_ENDING.findall(listing)):
                self._listings[suffix.lower()][folder] = listing

    def has_any(
        self,
        may_be_clip: Callable[[str], bool],
        options: Options,
        long_clips: Callable[[], list[str]] = list,
    ) -> bool:
        """To be called before `pair`.

        Unless the caller named them as timed, a few JSON and text files show what the rest are,
        along with all that are named like the `long_clips`.
        """
        for suffix, listings in list(self._listings.items()):
            if suffix not in self._timed_suffixes:
                namesakes = (
                    path for path in _sample(listings, suffix) if any(map(may_be_clip, _keys(path)))
                )
                tried = chain(namesakes, _named_like(long_clips, listings, suffix))
                if not any(_looks_timed(path, suffix, options) for path in tried):
                    continue
                self._timed_suffixes.add(suffix)
            for folder, listing in self._listings.pop(suffix).items():
                self._index(folder, listing, suffix, options)
        return bool(self._by_key)

    def _index(self, folder: str, listing: str, suffix: str, options: Options) -> None:
        audio = filter(is_audio_name, listing.split("/") if self._may_be_beside else ())
        clips = {key for name in audio for key in clip_keys(name)}
        for name in _named(listing, suffix):
            path = f"{folder}/{name}"
            found: list[tuple[list[str], Document | None]] = [(_keys(name), None)]
            if suffix in SHARED_SUFFIXES:
                each = documents.parse_shared(self._reader(path, options), path, name)
                own = _keys(name) if len(each) == 1 else []
                found = [
                    ([*own, *clip_keys(at.rpartition("/")[2], has_ending=False)], d)
                    for at, d in each.items()
                ]
            for keys, document in found:
                beside = [key for key in keys if key in clips][:1]
                file = TimedFile(
                    path, self._parts(folder), beside or keys, self._reader, bool(beside), document
                )
                for key in dict.fromkeys(file.keys):
                    self._by_key[key].append(file)

    def pair(self, clips: Sequence[str]) -> dict[str, list[TimedFile]]:
        """The files of those of these paths that have any."""
        namesakes: dict[str, dict[Folder, list[str]]] = defaultdict(lambda: defaultdict(list))
        folders = set()
        for clip in clips:
            folder, _, name = clip.rpartition("/")
            folders.add(folder)
            for key in filter(self._by_key.__contains__, clip_keys(name)):
                namesakes[key][self._parts(folder)].append(clip)
        folder_names = {self._parts(folder)[-1] for folder in folders} if namesakes else set()
        paired: dict[str, list[TimedFile]] = defaultdict(list)
        for key, places in namesakes.items():
            files = [f for f in self._by_key[key] if next(filter(namesakes.get, f.keys)) == key]
            for file in files:
                name = composed(file.path.rpartition("/")[2])
                file.ending = name.removeprefix(f"{key}.") if key in _keys(name) else name
            for file, owner in _owners(files, list(places), folder_names):
                if file.owner not in (None, owner):
                    raise _ambiguous(file, [file.owner or (), owner])
                file.owner = owner
                for clip in _spelled_like(file, places[owner]):
                    paired[clip].append(file)
        return paired

    def without_clips(self) -> list[str]:
        """The files that are surely timed, but are named like no audio."""
        files = {file for each in self._by_key.values() for file in each}
        used = {file.path for file in files if file.owner or file.is_beside_clip}
        return [
            p for p in {f.path for f in files} - used if not p.lower().endswith(DOUBTFUL_SUFFIXES)
        ]


def _owners(
    files: list[TimedFile], folders: list[Folder], folder_names: set[str]
) -> Iterable[tuple[TimedFile, Folder]]:
    """The folder of each file's clip, among the `folders` that hold a clip of its name."""
    served: set[tuple[Folder, str]] = set()
    for place in (*_SAME_PLACES, *_NEAR_PLACES):
        by_place = defaultdict(list)
        for folder in folders:
            by_place[place(folder)].append(folder)
        found = {}
        for file in files:
            owners = [at for at in by_place[place(file.folder)] if (at, file.ending) not in served]
            if place in _NEAR_PLACES and file.folder[-1] in folder_names:
                # `bob/1.srt` is not of `ann/1.wav`, though `bob/1.wav` may be missing.
                owners = [at for at in owners if at[: len(file.folder)] == file.folder]
            if len(owners) > 1:
                raise _ambiguous(file, owners)
            if owners:
                found[file] = owners[0]
        yield from found.items()
        served |= {(owner, file.ending) for file, owner in found.items()}
        if not (files := [file for file in files if not (file in found or file.is_beside_clip)]):
            return


def _spelled_like(file: TimedFile, clips: list[str]) -> list[str]:
    """Two clips' names may differ only in how their accents are encoded."""
    name = file.path.rpartition("/")[2].partition(".")[0]
    return [clip for clip in clips if stem(clip).partition(".")[0] == name] or clips


def _ambiguous(file: TimedFile, folders: list[Folder]) -> CorpusError:
    first, second = ("/".join(folder) for folder in folders[:2])
    return CorpusError(
        f"{file.path} may be of a clip in {first} or in {second}; put it beside its audio, or in "
        "a folder that is named like the audio's, or pass timed=False to read no timed text"
    )


def clip_keys(name: str, *, has_ending: bool = True) -> list[str]:
    """`a.wav` is also `a`, and a converted `a.sph.wav` is `a.sph` and `a`."""
    name = composed(name)
    keys = [name, stem(name)] if has_ending else [name]
    while is_audio_name(keys[-1]) and stem(keys[-1]) != keys[-1]:
        keys.append(stem(keys[-1]))
    return keys


def _keys(path: str) -> list[str]:
    keys = [composed(stem(path))]
    while True:
        bare, _, tag = keys[-1].rpartition(".")
        if not (bare and _TAG.fullmatch(tag)):
            return keys
        keys.append(bare)
        if tag.lower() not in _FLAGS:
            return keys


def _named(listing: str, suffix: str) -> list[str]:
    return [name for name in listing.split("/") if name.lower().endswith(suffix)]


def _named_like(
    clips: Callable[[], list[str]], listings: dict[str, str], suffix: str
) -> Iterator[str]:
    if starts := {composed(stem(clip)).partition(".")[0] for clip in clips()}:
        for folder, listing in listings.items():
            names = _named(listing, suffix)
            yield from (f"{folder}/{n}" for n in names if composed(n).partition(".")[0] in starts)


def _sample(listings: dict[str, str], suffix: str) -> list[str]:
    """A few paths of each kind, since `a.json` may be timed where `a.info.json` is not."""
    by_dots: dict[int, list[str]] = defaultdict(list)
    for folder in spread([*listings]):
        for name in _named(listings[folder], suffix):
            by_dots[min(name.count("."), 4)].append(f"{folder}/{name}")
    return [path for paths in by_dots.values() for path in spread(paths)]


def _looks_timed(path: str, suffix: str, options: Options) -> bool:
    """Whisper's JSON starts with the whole text, so its head may not tell."""
    try:
        head = read_head(path_of(path), options)
        is_long = suffix == ".json" and '"text"' in head[:200] and "\n{" not in head
        return documents.looks_timed(
            read_document(path_of(path), options) if is_long else head, suffix
        )
    except CorpusError:
        return False
