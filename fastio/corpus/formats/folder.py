"""A folder of audio, in which each clip may have its transcript in a file of the same name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.corpus.discover.files import is_audio_name, stem, walk
from fastio.corpus.interpret import roles
from fastio.corpus.parse import embedded, json_files
from fastio.corpus.parse.chunks import Chunk, Options, Record, chunk_records
from fastio.corpus.parse.text import place, read_document, read_lines
from fastio.errors import AudioError, CorpusError

_SUFFIXES = (".txt", ".lab", ".json")
"""Of sidecars, the most telling first."""
_MAY_HOLD_TEXT = re.compile(r"^(transcript|manifest)|\.(csv|tsv|jsonl|xlsx)$", re.I)
# TIMIT counts samples, HTK tenths of microseconds, and Audacity seconds.
_TIMED = re.compile(r"(0|[1-9]\d*)\s+([1-9]\d{3,})\s+(.+)|(\d+\.\d+)\s+(\d+\.\d+)\s+(.+)")
_CLIP = "<clip>"
_END_SLACK_SECONDS = 0.1


def read(path: Path, options: Options) -> Iterator[Chunk]:
    records = _records(path, options)
    for chunk in chunk_records(
        records, path, options.limits, exact_paths=options.audio_root is None
    ):
        clips = chunk.columns[_CLIP]
        own = {role: f"<{role}>" for role in ("offset", "end") if f"<{role}>" in chunk.columns}
        named = (name for name in chunk.columns if name[:1] != "<")
        chunk.roles = roles.recognise_for_whole_clips(named) | own | {"path": _CLIP}
        embedded.refuse_unused_spans(chunk, partial(_source, path, clips), options)
        yield chunk


def _source(root: Path, clips: list[str], row: int) -> AudioSource:
    return AudioSource(str(root / clips[row]))


def _records(root: Path, options: Options) -> Iterator[Record]:
    clips: dict[str, list[str]] = {}
    sidecars: dict[str, str] = {}
    unread: list[str] = []
    for prefix, files, _ in walk(root):
        clips[prefix] = [prefix + name for name in files if is_audio_name(name)]
        for suffix in reversed(_SUFFIXES):
            sidecars |= {prefix + stem(n): prefix + n for n in files if n.lower().endswith(suffix)}
        unread = unread or [prefix + name for name in files if _MAY_HOLD_TEXT.search(name)]
    if not any(clips.values()):
        raise CorpusError(f"{root} holds neither audio files nor a manifest that fastio knows")
    wants_text = options.columns.get("text", "") is not None
    paired = _paired([c for group in clips.values() for c in group], sidecars) if wants_text else {}
    if unread and wants_text and not paired:
        raise CorpusError(
            f"{root}: cannot tell which clips {unread[0]!r} describes. If it holds their "
            "transcripts, pass that file; to read the audio alone, columns={'text': None}"
        )
    for group in clips.values():
        rows = _rows(root, {clip: root / paired[clip] for clip in group if clip in paired}, options)
        yield from ((f"{root}/{clip}", rows.get(clip, {}) | {_CLIP: clip}) for clip in group)


def _paired(clips: list[str], sidecars: dict[str, str]) -> dict[str, str]:
    """`a.txt` or `a.wav.txt` beside the clip; else one in a parallel folder, as `txts/a.txt`."""
    paired = {}
    for clip in clips:
        name = clip
        while name not in sidecars and is_audio_name(name):  # Also for a converted `a.sph.wav`.
            name = name.rpartition(".")[0]
        if sidecar := sidecars.get(name):
            paired[clip] = sidecar
    used = set(paired.values())
    waiting: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name in sidecars.values():
        if name not in used:
            waiting[stem(name)][1].append(name)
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


def _rows(root: Path, sidecars: dict[str, Path], options: Options) -> dict[str, dict[str, Any]]:
    """The fields that the sidecars of one folder's clips give."""
    rows, lines = {}, {}
    for clip, path in sidecars.items():
        if path.suffix.lower() == ".json":
            rows[clip] = _json_fields(path, options)
        else:
            lines[clip] = [line.strip() for _, line in read_lines(path, options) if line.strip()]
    # A transcript may start with two numbers, but not every one of a folder's.
    times = {clip: list(map(_times, texts)) for clip, texts in lines.items() if texts}
    firsts = [found[0] for found in times.values() if found[0]]
    are_timed = all(all(found) for found in times.values()) and (
        len(firsts) > 1 or any(start == 0 for start, _, _ in firsts)
    )
    for clip, texts in lines.items():
        if are_timed and len(texts) > 1:
            raise CorpusError(
                f"{place(sidecars[clip], 2)}: this is a list of timed labels, not one transcript; "
                "list the segments in a manifest, or pass columns={'text': None}"
            )
        timed = times[clip][0] if are_timed and texts else None
        rows[clip] = _span(root / clip, *timed, options) if timed else {"text": " ".join(texts)}
    return rows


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
        audio = probe(AudioSource(str(clip)), limits=options.limits)
    except AudioError:  # Loading the row raises it again.
        return {"text": text}
    if isinstance(end, int):
        start, end = start / audio.sample_rate, end / audio.sample_rate
    if start == 0 and end > audio.seconds - _END_SLACK_SECONDS:
        return {"text": text}
    return {"text": text, "<offset>": start, "<end>": end if end < audio.seconds else None}


def _json_fields(path: Path, options: Options) -> dict[str, Any]:
    """Nothing unless it gives a transcript, as in an unpacked WebDataset shard."""
    text = read_document(path, options)
    fields = json_files.parse_row(text, str(path)) if text.lstrip().startswith("{") else {}
    return fields if "text" in roles.assign(fields, None, options.columns) else {}
