"""A folder of audio, in which each clip may have its transcript in a file of the same name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.corpus.discover.files import (
    TRANSCRIPT_SUFFIXES,
    clips_among,
    is_audio_name,
    is_text_file,
    may_hold_transcripts,
    stem,
    walk,
)
from fastio.corpus.formats.format import Format, one_by_one
from fastio.corpus.interpret import roles
from fastio.corpus.parse import embedded, json_files
from fastio.corpus.parse.chunks import Chunk, Options, chunk_records
from fastio.corpus.parse.text import place, read_document, read_head, read_lines
from fastio.corpus.timed import documents, recordings
from fastio.corpus.timed.pairing import TimedFile
from fastio.errors import AudioError, CorpusError
from fastio.storage.paths import audio_source

_MAY_HOLD_TEXT = re.compile(r"^(transcript|manifest)|\.(csv|tsv|jsonl|xlsx)$", re.I)
# TIMIT counts samples, HTK tenths of microseconds, and Audacity seconds.
_TIMED = re.compile(r"(0|[1-9]\d*)\s+([1-9]\d{3,})\s+(.+)|(\d+\.\d+)\s+(\d+\.\d+)\s+(.+)")
_PINYIN = re.compile(r"([a-z]+\d ?)+")
_WORD = re.compile(r"[^\W\d_]{2}")
_MAX_TRANSCRIPT_LINES = 3
_CLIP = "<clip>"
_END_SLACK_SECONDS = 0.1


class Sidecars:
    """The files that may be a clip's transcript, by their paths without the ending."""

    def __init__(self, options: Options) -> None:
        chosen = options.columns.get("text", "")
        # The most telling comes first. `columns=` may name an ending, as for WebDataset.
        self._suffixes = [] if chosen is None else [*TRANSCRIPT_SUFFIXES, ".json"]
        self._chosen = f".{chosen}".lower() if chosen else None
        self.paths: dict[str, str] = {}

    def add(self, prefix: str, files: list[str]) -> None:
        for suffix in [*reversed(self._suffixes), *filter(None, [self._chosen])]:
            names = (name for name in files if name.lower().endswith(suffix))
            self.paths |= {prefix + name[: -len(suffix)]: prefix + name for name in names}

    def beside(self, clips: Iterable[str]) -> dict[str, str]:
        """`a.txt` or `a.wav.txt` for `a.wav`, and also for a converted `a.sph.wav`."""
        paired = {}
        for clip in clips:
            name = clip
            while name not in self.paths and (name == clip or is_audio_name(name)):
                name = name.rpartition(".")[0]
            if sidecar := self.paths.get(name):
                paired[clip] = sidecar
        return paired


def _read(root: Path, options: Options) -> Iterator[Chunk]:
    groups, sidecars = [], Sidecars(options)
    tables: list[str] = []
    others: dict[str, str] = {}
    for prefix, files, _ in walk(root):
        clips = clips_among(root / prefix, files)
        groups.append([prefix + name for name in clips])
        sidecars.add(prefix, files)
        tables = tables or [prefix + name for name in files if _MAY_HOLD_TEXT.search(name)]
        names = sorted(set(files) - set(clips))
        others |= {f"{n.partition('.')[0]}/{n.rpartition('.')[2]}": prefix + n for n in names}
    if not (clips := [clip for group in groups for clip in group]):
        raise CorpusError(f"{root} holds neither audio files nor a manifest that fastio knows")
    paired = _paired(clips, sidecars)
    timed = timed_files(root, clips, options)
    if options.recordings:
        options.recordings.takes_every_clip = True
    if options.columns.get("text", "") is not None:
        bare = [clip for clip in clips if clip not in paired and clip not in timed]
        _refuse_unread_namesakes(root, bare, others, options)
        if tables and len(bare) == len(clips):
            raise CorpusError(
                f"{root}: cannot tell which clips {tables[0]!r} describes. If it holds their "
                "transcripts, pass that file; to read the audio alone, columns={'text': None}"
            )
    return chunks_of(root, groups, paired, timed, options)


def timed_files(root: Path, clips: list[str], options: Options) -> dict[str, list[TimedFile]]:
    if not options.recordings:
        return {}
    prefix = f"{root}/"
    found = options.recordings.files_of([prefix + clip for clip in clips], options)
    return {clip.removeprefix(prefix): files for clip, files in found.items()}


def chunks_of(
    root: Path,
    groups: list[list[str]],
    paired: Mapping[str, str],
    timed: Mapping[str, list[TimedFile]],
    options: Options,
) -> Iterator[Chunk]:
    """`groups` has the clips of each folder, and `paired` their transcripts; all from `root`."""
    records = (
        (f"{root}/{clip}", rows.get(clip, {}) | {_CLIP: clip})
        for group in groups
        for rows in [_timed_rows(root, group, paired, timed, options)]
        for clip in group
    )
    is_exact = options.audio_root is None
    for chunk in chunk_records(records, root, options.limits, exact_paths=is_exact):
        clips = chunk.columns[_CLIP]
        own = {
            role: f"<{role}>"
            for role in ("offset", "end", "recording")
            if f"<{role}>" in chunk.columns
        }
        named = (name for name in chunk.columns if name[:1] != "<")
        chunk.roles = roles.recognise_for_whole_clips(named) | own | {"path": _CLIP}
        embedded.refuse_unused_spans(chunk, partial(_source, root, clips), options)
        yield chunk


def _source(root: Path, clips: list[str], row: int) -> AudioSource:
    return audio_source(root / clips[row])


def _refuse_unread_namesakes(
    root: Path, clips: list[str], others: Mapping[str, str], options: Options
) -> None:
    """`others` has the files that are no clips, as `a/srt` for `a.en.srt`."""
    names = {clip.rpartition("/")[2].partition(".")[0] for clip in clips}
    namesakes = {key: name for key, name in others.items() if key.split("/")[0] in names}
    by_ending = {key.partition("/")[2]: name for key, name in namesakes.items()}
    for ending, name in by_ending.items():
        is_known = f".{ending.lower()}" in (*TRANSCRIPT_SUFFIXES, ".json")
        if is_known or not may_hold_transcripts(f".{ending}") or not is_text_file(root / name):
            continue
        head = read_head(root / name, options)
        if _WORD.search(re.sub("nan|inf", "", head, flags=re.I)):
            remedy = "List the transcripts in a manifest"
            if head.strip().count("\n") < _MAX_TRANSCRIPT_LINES:  # More are timed labels.
                remedy = f"If it holds just that, pass columns={ {'text': ending} }"
            raise CorpusError(
                f"{root}: {name!r} is named like a clip that has no transcript. {remedy}; to read "
                "the audio alone, pass columns={'text': None}"
            )


def _paired(clips: list[str], sidecars: Sidecars) -> dict[str, str]:
    """A transcript beside the clip; else one in a parallel folder, as `txts/a.txt`."""
    paired = sidecars.beside(clips)
    used = set(paired.values())
    waiting: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for bare, name in sidecars.paths.items():
        if name not in used:
            waiting[stem(bare) if is_audio_name(bare) else bare.rpartition("/")[2]][1].append(name)
    for clip in clips if waiting else ():
        if stem(clip) in waiting:
            waiting[stem(clip)][0].append(clip)
    for namesakes, texts in waiting.values():
        if len(namesakes) == len(texts) == 1:
            paired.setdefault(namesakes[0], texts[0])
            continue
        # `wavs/ann/1.wav` goes with `txts/ann/1.txt`, and `ann/wavs/1.wav` with `ann/txts/1.txt`.
        for key in (lambda n: n.split("/")[1:-1], lambda n: n.split("/")[:-2]):
            keys = [["/".join(key(name)) for name in names] for names in (namesakes, texts)]
            if all(len(set(each)) == len(each) for each in keys):
                text_of = dict(zip(keys[1], texts, strict=True))
                for clip, common in zip(namesakes, keys[0], strict=True):
                    if common and common in text_of:
                        paired.setdefault(clip, text_of[common])
    return paired


def _timed_rows(
    root: Path,
    clips: list[str],
    paired: Mapping[str, str],
    timed: Mapping[str, list[TimedFile]],
    options: Options,
) -> dict[str, dict[str, Any]]:
    """The fields that the sidecars and timed files of one folder's clips give."""
    rows: dict[str, dict[str, Any]] = {}
    texts: dict[str, tuple[Path, str]] = {}
    for clip in clips:
        files = recordings.wanted(timed.get(clip, ()), options)
        found = list(filter(None, (file.read(options) for file in files)))
        if clip in paired and f"{root}/{paired[clip]}" not in (each.where for each in found):
            text = read_document(path := root / paired[clip], options)
            # Few of a folder's JSON and text files were looked into, and this one may be timed.
            is_doubtful = options.recordings and path.suffix.lower() in documents.DOUBTFUL_SUFFIXES
            if document := is_doubtful and documents.parse(text, str(path), path.suffix[1:]):
                found += recordings.wanted([document], options)
            else:
                texts[clip] = path, text
        if options.recordings:
            rows[clip] = options.recordings.row(found, options)
    for clip, plain in _rows(root, texts, options).items():
        rows[clip] = rows.get(clip, {}) | plain
    return rows


def _rows(
    root: Path, texts: dict[str, tuple[Path, str]], options: Options
) -> dict[str, dict[str, Any]]:
    """`texts` has each clip's sidecar, and what that holds."""
    sidecars = {clip: path for clip, (path, _) in texts.items()}
    rows, lines = {}, {}
    for clip, (path, text) in texts.items():
        if path.suffix.lower() == ".json":
            rows[clip] = _json_fields(path, text, options)
        else:
            lines[clip] = _lines(path, text, options)
            if (
                path.suffix == ".trn"
                and len(lines[clip]) == 3
                and _PINYIN.fullmatch(lines[clip][1])
            ):
                rows[clip] = dict(zip(("text", "pinyin", "phones"), lines.pop(clip), strict=True))
    # A transcript may start with two numbers, but not every one of a folder's.
    times = {clip: list(map(_times, said)) for clip, said in lines.items() if said}
    firsts = [found[0] for found in times.values() if found[0]]
    are_timed = all(all(found) for found in times.values()) and (
        len(firsts) > 1 or any(start == 0 for start, _, _ in firsts)
    )
    for clip, said in lines.items():
        if are_timed and len(said) > 1:
            raise CorpusError(
                f"{place(sidecars[clip], 2)}: this is a list of timed labels, not one transcript; "
                "list the segments in a manifest, or pass columns={'text': None}"
            )
        timed = times[clip][0] if are_timed and said else None
        rows[clip] = _span(root / clip, *timed, options) if timed else {"text": " ".join(said)}
    if chosen := options.columns.get("text"):
        for clip, path in sidecars.items():
            if path.name.lower().endswith(f".{chosen.lower()}") and "text" in rows[clip]:
                rows[clip][chosen] = rows[clip].pop("text")
    return rows


def _lines(path: Path, text: str, options: Options) -> list[str]:
    if 4 * len(text) > options.limits.max_line_bytes or "\ufeff" in text:
        text = "\n".join(line for _, line in read_lines(path, options))
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    # In THCHS-30's splits, and wherever a link was copied as text, a file names the real one.
    if len(lines) == 1 and lines[0].endswith(f"/{path.name}") and " " not in lines[0]:
        lines = [line.strip() for _, line in read_lines(path.parent / lines[0], options)]
    return list(filter(None, lines))


def _times(line: str) -> tuple[float, float, str] | None:
    """Whole numbers are samples."""
    if (found := _TIMED.fullmatch(line)) is None:
        return None
    if found[1]:
        return (int(found[1]), int(found[2]), found[3]) if int(found[1]) < int(found[2]) else None
    return (
        (float(found[4]), float(found[5]), found[6]) if float(found[4]) < float(found[5]) else None
    )


def _span(clip: Path, start: float, end: float, text: str, options: Options) -> dict[str, Any]:
    try:
        audio = probe(audio_source(clip), limits=options.limits)
    except AudioError:  # Loading the row raises it again.
        return {"text": text}
    if isinstance(end, int):
        start, end = start / audio.sample_rate, end / audio.sample_rate
    if start == 0 and end > audio.seconds - _END_SLACK_SECONDS:
        return {"text": text}
    return {"text": text, "<offset>": start, "<end>": end if end < audio.seconds else None}


def _json_fields(path: Path, text: str, options: Options) -> dict[str, Any]:
    """Nothing unless it gives a transcript, as in an unpacked WebDataset shard."""
    fields = json_files.parse_row(text, str(path)) if text.lstrip().startswith("{") else {}
    return fields if "text" in roles.assign(fields, None, options.columns) else {}


FORMAT = Format(("folder",), one_by_one(_read), reads_folders=True)
