"""Finds what to read in a corpus folder: its manifests and shards, at any depth."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastio.corpus.discover.files import (
    TRANSCRIPT_SUFFIXES,
    clips_among,
    in_counting_order,
    is_audio_name,
    stem,
    walk,
)
from fastio.corpus.discover.splits import mixed_splits
from fastio.corpus.discover.transcript_lists import lists_of_clips
from fastio.corpus.formats import registry, webdataset
from fastio.corpus.formats.format import Format, Preview
from fastio.corpus.parse.chunks import Options
from fastio.corpus.table.hash_set import HashSet
from fastio.errors import CorpusError
from fastio.storage.remote import is_url

_TAR_NAME = re.compile(r"\.(tar|tar\.gz|tgz)$", re.I)
_USUAL_NAME = re.compile(
    r"(metadata|tarred_audio_manifest|validated)\.(csv|txt|tsv|jsonl?|parquet)", re.I
)
_LISTS_ITS_SHARDS = re.compile(r"tarred_audio_manifest\.json|cuts\.\d+\.jsonl(\.gz)?")
_SERIAL_NUMBER = re.compile(r"(?<!\d)0\d\d")
_FILES_TRIED = 3
_OTHER_FILES_TRIED = 64
_MEMBERS_TRIED = 100


class Part(NamedTuple):
    """One manifest, shard or corpus folder."""

    path: Path
    format: Format


@dataclass
class Contents:
    """What a folder holds. Names are relative to `root`."""

    root: Path
    parts: list[Part] = field(default_factory=list)
    other_manifests: list[Part] = field(default_factory=list)
    """Those beside or below a part, which must add no clip to it."""
    other_shards: list[Path] = field(default_factory=list)
    """Those beside or below a part, whose rows must point into them."""
    audio: dict[str, str] = field(default_factory=dict)
    """The names of each folder's audio files, joined by slashes to save memory."""
    transcribed: dict[str, str] = field(default_factory=dict)
    """Likewise, those with a transcript beside them."""
    stems: HashSet = field(default_factory=HashSet)
    """Of all those audio files."""
    text_stems: HashSet = field(default_factory=HashSet)
    """Of the files that may be one clip's transcript."""
    other_files: list[Path] = field(default_factory=list)
    """A few from each folder, of which any may list the clips."""

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() + "/" * path.is_dir()


def survey(root: Path, options: Options, *, finds_manifests: bool = True) -> Contents:
    """Refuses a folder that holds several splits, or corpora of several formats."""
    contents = Contents(root)
    trees: dict[str, Part] = {}
    candidates: dict[str, list[str]] = {}
    for prefix, files, folders in walk(root):
        if options.recordings:
            options.recordings.note_folder(root / prefix, files)
        clips = clips_among(root / prefix, files)
        if clips:
            contents.audio[prefix] = "/".join(clips)
            contents.stems.update(map(stem, clips))
            texts = {stem(name) for name in files if name.lower().endswith(TRANSCRIPT_SUFFIXES)}
            contents.text_stems.update(texts)
            transcribed = (name for name in clips if stem(name) in texts or name in texts)
            contents.transcribed[prefix] = "/".join(transcribed)
        if not finds_manifests:
            continue
        if "state.json" in files and "dataset_info.json" in files:
            raise CorpusError(
                f"{root / prefix} is a saved dataset; pass datasets.load_from_disk(FOLDER)"
            )
        marked = (f for f in registry.FORMATS if f.marks_tree and any(map(f.marks_tree, files)))
        if format := next(marked, None):
            trees[""] = Part(root, format)
            contents.transcribed.pop(prefix, None)
            continue
        for format in registry.FORMATS:
            if (theirs := format.folders_read(root / prefix, files, folders)) is not None:
                trees[prefix] = Part(root / prefix, format)
                folders[:] = [name for name in folders if name not in theirs]
                if "" in theirs:
                    contents.audio.pop(prefix, None)
        if "tarred_audio_manifest.json" in files:  # The same rows again, shard by shard.
            folders[:] = [name for name in folders if name != "sharded_manifests"]
        own = {*clips, *map(stem, clips)}
        candidates[prefix] = [n for n in files if _may_list_audio(n) and not _is_sidecar(n, own)]
        others = [n for n in files if not (n in own or stem(n) in own or n in registry.SIDE_FILES)]
        contents.other_files += [root / prefix / name for name in others[:_OTHER_FILES_TRIED]]
        contents.text_stems.update(stem(n) for n in files if n.lower().endswith((".txt", ".json")))
    _choose_parts(contents, trees, candidates, options)
    if not contents.parts and options.columns.get("text", "") is not None:
        contents.parts = _transcript_lists(contents, options)

    names = [contents.name(part.path) for part in (*contents.parts, *contents.other_manifests)]
    is_chosen = options.split or options.subset
    if mixed := mixed_splits(names) or mixed_splits(() if is_chosen else contents.audio):
        raise _choose(root, "several splits", mixed)
    if len(formats := {part.format: part.path for part in contents.parts}) > 1:
        raise _choose(root, "corpora of several formats", map(contents.name, formats.values()))
    return contents


def _may_list_audio(name: str) -> bool:
    plain = name.lower().removesuffix(".gz").removesuffix(".cleaned")
    return plain.endswith(registry.SUFFIXES) or bool(_TAR_NAME.search(name))


def _transcript_lists(contents: Contents, options: Options) -> list[Part]:
    """Where no name or format shows a manifest, any text file may name the clips."""
    clips = [name for joined in contents.audio.values() for name in joined.split("/")]
    if (contents.text_stems.holds(clips) | contents.text_stems.holds(map(stem, clips))).all():
        return []
    is_sidecar = contents.stems.holds(stem(path.name) for path in contents.other_files)
    paths = list(compress(contents.other_files, ~is_sidecar))
    parts = []
    has_sidecars = any(contents.transcribed.values())
    lists = lists_of_clips(paths, contents.stems, options, has_sidecars=has_sidecars)
    for folder, run in groupby(lists, _folder_of):
        try:
            found = [Part(file.path, registry.format_of_file(file)) for file in run]
        except CorpusError as error:
            raise CorpusError(
                f"{error}. It names the clips of {contents.root}; to read those alone, pass "
                "columns={'text': None}"
            ) from None
        parts += _main_manifests(folder, found, options)
    return parts


def _folder_of(file: Preview) -> Path:
    return file.path.parent


def _is_sidecar(name: str, clips: set[str]) -> bool:
    return name.lower().endswith((".txt", ".json")) and stem(name) in clips


def _choose_parts(
    contents: Contents, trees: dict[str, Part], candidates: dict[str, list[str]], options: Options
) -> None:
    """The topmost manifests, or where there are none, shards."""
    contents.parts += trees.values()
    taken = set(trees)
    for prefix, names in candidates.items():
        folder = contents.root / prefix
        texts = {name for name in names if name.lower().endswith(".txt")}
        if texts and contents.stems.holds(map(stem, texts)).all():  # Sidecars in a parallel folder.
            names = [name for name in names if name not in texts]
        names = sorted(names, key=in_counting_order)
        found = _manifests(folder, names, options)
        if prefix in trees:
            found = [part for part in found if part.format != trees[prefix].format]
        above = ["", *(prefix[: slash.end()] for slash in re.finditer("/", prefix))]
        is_free = taken.isdisjoint(above)
        chosen = _main_manifests(folder, found, options) if is_free else []
        contents.parts += chosen
        contents.other_manifests += sorted(set(found) - set(chosen), key=lambda p: p.path)

        is_alone = is_free and not found
        shards = [folder / name for name in names if _TAR_NAME.search(name)]
        shards = sorted(set(shards) - {part.path for part in found}, key=_counting)
        if any(map(_LISTS_ITS_SHARDS.fullmatch, names)):
            shards = []
        elif contents.audio or not is_alone:
            shards = [shard for shard in shards if _holds_more_audio(shard, contents)]
        if is_alone:
            contents.parts += [Part(shard, webdataset.FORMAT) for shard in shards]
        else:
            contents.other_shards += shards
        if chosen:
            taken.add(prefix)


def _counting(path: Path) -> str:
    return in_counting_order(path.name)


def _manifests(folder: Path, names: list[str], options: Options) -> list[Part]:
    found: dict[Format, list[Path]] = defaultdict(list)
    series: dict[str, list[Path]] = defaultdict(list)
    for name in names:
        if _USUAL_NAME.fullmatch(name) and name != "metadata.json":  # Tools leave one of those.
            found[registry.format_of_file(Preview(folder / name, options))].append(folder / name)
        elif name not in registry.SIDE_FILES:
            series[re.sub(r"\d+", "0", name)].append(folder / name)
    # Thousands of numbered files are of one kind, which the first few show.
    for name, paths in series.items():
        formats = (registry.format_of_manifest(Preview(p, options)) for p in paths[:_FILES_TRIED])
        format = next(filter(None, formats), None)
        if format and not (format is webdataset.FORMAT and _TAR_NAME.search(name)):
            found[format] += paths
    return [
        Part(path, format)
        for format, paths in found.items()
        for path in format.listed_among(sorted(paths, key=_counting), options)
    ]


def _main_manifests(folder: Path, found: list[Part], options: Options) -> list[Part]:
    if usual := [part for part in found if _USUAL_NAME.fullmatch(part.path.name)]:
        return [min(usual, key=lambda part: _counting(part.path))]
    ranks = [part.format.rank(Preview(part.path, options)) for part in found]
    found = list(compress(found, np.equal(ranks, max(ranks, default=0))))
    if len(found) <= 1:
        return found
    names = [part.path.name for part in found]
    is_series = len({re.sub(r"\d", "0", name) for name in names}) == 1
    is_series = is_series and bool(_SERIAL_NUMBER.search(names[0]))
    if is_series or (len({part.format for part in found}) == 1 and found[0].format.comes_in_parts):
        return found
    raise _choose(folder, f"{len(names)} manifests", names)


def _holds_more_audio(archive: Path, contents: Contents) -> bool:
    """False for a checkpoint, and for the archive that the folder's audio came in."""
    is_checkpoint = archive.name.lower().endswith((".pth.tar", ".pt.tar"))
    if is_url(str(archive)) and not contents.audio:  # A look into each would take long.
        return not is_checkpoint
    try:
        with archive.open("rb") as file, tarfile.open(fileobj=file) as members:
            names = (member.name.rpartition("/")[2] for member in islice(members, _MEMBERS_TRIED))
            clip = next((n for n in names if is_audio_name(n) and not n.startswith(".")), None)
    except (tarfile.TarError, OSError, EOFError):
        return not is_checkpoint
    return clip is not None and not contents.stems.holds([stem(clip)])[0]


def _choose(folder: Path, what: str, names: Iterable[str]) -> CorpusError:
    return CorpusError(
        f"{folder} holds {what}, such as {', '.join(map(repr, islice(names, 8)))}; pass the "
        "folder, file or pattern that you want, or a list of them to join them"
    )
