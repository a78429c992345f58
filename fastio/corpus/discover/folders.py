"""Finds what to read in a corpus folder: its manifests and shards, at any depth."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fastio.corpus.discover.detecting import format_of_file, format_of_manifest
from fastio.corpus.discover.files import in_counting_order, is_audio_name, stem, walk
from fastio.corpus.discover.splits import mixed_splits
from fastio.corpus.formats import aishell, gigaspeech, kaldi, lhotse, librispeech, vctk, yodas
from fastio.corpus.interpret import roles
from fastio.corpus.parse import embedded
from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.text import read_head
from fastio.corpus.table.hash_set import HashSet
from fastio.errors import CorpusError

_MANIFEST_NAME = re.compile(
    r"\.(csv|tsv|psv|txt|list|lst|json|jsonl|ndjson|manifest|stm)(\.gz|\.cleaned)?$", re.I
)
_TAR_NAME = re.compile(r"\.(tar|tar\.gz|tgz)$", re.I)
_USUAL_NAME = re.compile(
    r"(metadata|tarred_audio_manifest|validated)\.(csv|txt|tsv|jsonl?|parquet)", re.I
)
_LISTS_ITS_SHARDS = re.compile(r"tarred_audio_manifest\.json|cuts\.\d+\.jsonl(\.gz)?")
_SIDE_TABLES = ("clip_durations.tsv", "segments.txt")
"""Common Voice and MLS name their clips in these too."""
_SERIAL_NUMBER = re.compile(r"(?<!\d)0\d\d")
_TREES = {
    "aishell": aishell.folders_read,
    "gigaspeech": gigaspeech.folders_read,
    "vctk": vctk.folders_read,
    "yodas": yodas.folders_read,
}
"""Layouts whose readers take a folder, and account for these of its subfolders themselves.

An empty name stands for the folder's own audio files.
"""
_FILES_TRIED = 3
_MEMBERS_TRIED = 100


class Part(NamedTuple):
    """One manifest, shard or corpus folder."""

    path: Path
    format: str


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

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() + "/" * path.is_dir()


def survey(root: Path, options: Options, *, finds_manifests: bool = True) -> Contents:
    """Refuses a folder that holds several splits, or corpora of several formats."""
    contents = Contents(root)
    trees: dict[str, Part] = {}
    candidates: dict[str, list[str]] = {}
    for prefix, files, folders in walk(root):
        clips = list(filter(is_audio_name, files))
        if clips:
            contents.audio[prefix] = "/".join(clips)
            contents.stems.update(map(stem, clips))
            texts = {stem(name) for name in files if name.lower().endswith((".txt", ".lab"))}
            transcribed = (name for name in clips if stem(name) in texts or name in texts)
            contents.transcribed[prefix] = "/".join(transcribed)
        if not finds_manifests:
            continue
        if "state.json" in files and "dataset_info.json" in files:
            raise CorpusError(
                f"{root / prefix} is a saved dataset; pass datasets.load_from_disk(FOLDER)"
            )
        if any(map(librispeech.is_transcript, files)):
            trees[""] = Part(root, "librispeech")  # Its reader finds every chapter.
            contents.transcribed.pop(prefix, None)
            continue
        for format, folders_read in _TREES.items():
            if (theirs := folders_read(root / prefix, files, folders)) is not None:
                trees[prefix] = Part(root / prefix, format)
                folders[:] = [name for name in folders if name not in theirs]
                if "" in theirs:
                    contents.audio.pop(prefix, None)
        if "tarred_audio_manifest.json" in files:  # The same rows again, shard by shard.
            folders[:] = [name for name in folders if name != "sharded_manifests"]
        own = {*clips, *map(stem, clips)}
        candidates[prefix] = [n for n in files if _may_list_audio(n) and not _is_sidecar(n, own)]
    _choose_parts(contents, trees, candidates, options)

    names = [contents.name(part.path) for part in (*contents.parts, *contents.other_manifests)]
    if mixed := mixed_splits(names) or mixed_splits(() if options.subset else contents.audio):
        raise _choose(root, "several splits", mixed)
    if len(formats := {part.format: part.path for part in contents.parts}) > 1:
        raise _choose(root, "corpora of several formats", map(contents.name, formats.values()))
    return contents


def _may_list_audio(name: str) -> bool:
    is_other = name.lower().endswith((".scp", ".parquet"))
    return is_other or bool(_MANIFEST_NAME.search(name) or _TAR_NAME.search(name))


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
        contents.other_manifests += sorted(set(found) - set(chosen))

        is_alone = is_free and not found
        shards = [folder / name for name in names if _TAR_NAME.search(name)]
        if any(map(_LISTS_ITS_SHARDS.fullmatch, names)):
            shards = []
        elif contents.audio or not is_alone:
            shards = [shard for shard in shards if _holds_more_audio(shard, contents)]
        if is_alone:
            contents.parts += [Part(shard, "webdataset") for shard in shards]
        else:
            contents.other_shards += shards
        if chosen:
            taken.add(prefix)


def _manifests(folder: Path, names: list[str], options: Options) -> list[Part]:
    scripts = kaldi.scripts_among(folder, names, options)
    found = [Part(folder / name, "kaldi") for name in scripts]
    series: dict[str, list[Path]] = defaultdict(list)
    for name in names:
        if _USUAL_NAME.fullmatch(name) and name != "metadata.json":  # Tools leave one of those.
            found.append(Part(folder / name, format_of_file(folder / name, options)))
        elif name.lower().endswith(".parquet"):
            series[".parquet"].append(folder / name)
        elif _MANIFEST_NAME.search(name) and name not in _SIDE_TABLES:
            series[re.sub(r"\d+", "0", name)].append(folder / name)
    # Thousands of numbered files are of one kind, which the first few show.
    for name, paths in series.items():
        if name == ".parquet":
            format = "parquet" if any(map(_is_audio_table, paths)) else None
        else:
            formats = (format_of_manifest(path, options) for path in paths[:_FILES_TRIED])
            format = next(filter(None, formats), None)
        if format not in (None, "kaldi"):
            found += [Part(path, format) for path in paths if format]
    kinds = {part: _lhotse_kind(part, options) for part in found}
    if "supervisions" in kinds.values():  # Their reader finds the recordings.
        return [part for part in found if kinds[part] != "recordings"]
    return found


def _lhotse_kind(part: Part, options: Options) -> str | None:
    return lhotse.kind_of(read_head(part.path, options)) if part.format == "lhotse" else None


def _main_manifests(folder: Path, found: list[Part], options: Options) -> list[Part]:
    if usual := [part for part in found if _USUAL_NAME.fullmatch(part.path.name)]:
        return usual[:1]
    for format in ("kaldi", "shar", "lhotse"):
        found = [part for part in found if part.format == format] or found
    found = [part for part in found if _lhotse_kind(part, options) == "cuts"] or found
    names = [part.path.name for part in found]
    is_series = len({re.sub(r"\d", "0", name) for name in names}) == 1
    is_series = is_series and bool(_SERIAL_NUMBER.search(names[0]))
    if len(found) > 1 and not (is_series or {p.format for p in found} in ({"parquet"}, {"stm"})):
        raise _choose(folder, f"{len(names)} manifests", names)
    return found


def _is_audio_table(path: Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return True  # Its reader names the damage.
    return "path" in roles.recognise(schema.names) or embedded.other_columns(schema) != schema.names


def _holds_more_audio(archive: Path, contents: Contents) -> bool:
    """False for a checkpoint, and for the archive that the folder's audio came in."""
    try:
        with tarfile.open(archive) as members:
            names = (member.name.rpartition("/")[2] for member in islice(members, _MEMBERS_TRIED))
            clip = next((n for n in names if is_audio_name(n) and not n.startswith(".")), None)
    except (tarfile.TarError, OSError, EOFError):
        return not archive.name.lower().endswith((".pth.tar", ".pt.tar"))
    return clip is not None and not contents.stems.holds([stem(clip)])[0]


def _choose(folder: Path, what: str, names: Iterable[str]) -> CorpusError:
    return CorpusError(
        f"{folder} holds {what}, such as {', '.join(map(repr, islice(names, 8)))}; pass the "
        "folder, file or pattern that you want, or a list of them to join them"
    )
