"""The alignments of Lhotse's supervisions, as tracks."""

from collections.abc import Hashable
from typing import Any

from fastio.corpus.formats.lhotse_audio import Entry, Track, seconds
from fastio.corpus.parse.chunks import Options
from fastio.corpus.table.tracks import PHONES, WORDS
from fastio.corpus.timed.labels import Labels, unreadable

_TRACKS = {"word": WORDS, "phone": PHONES}
_FIELDS = ("symbol", "start", "duration")
_OVERHANG_SECONDS = 0.5


def with_alignments(
    audio: dict[str, Any], tracks: list[Track], where: str, options: Options
) -> dict[str, Any]:
    """`audio` is what `audio_of_tracks` gave. It, or each of its parts, gains its recording."""
    sounds = sorted((t for t in tracks if not t.is_silence), key=lambda t: t.offset_seconds)
    parts = audio.get("<parts>")
    for sound, clip in zip(sounds, parts or [audio], strict=True):
        aligned = [each for each in sound.cut.get("supervisions") or () if each.get("alignment")]
        if options.recordings is None or not aligned:
            continue
        source = sound.cut["recording"]
        # Shar gives each cut audio of its own, under the id of the recording that it was cut from.
        key: Hashable = str(clip["path"]), clip["channel"], source["id"], source.get("<member>")
        for supervision in aligned:
            labels = _labels(
                supervision, seconds(sound.cut, "start"), clip.get("speed", 1), where, options
            )
            if labels is not None:
                clip["recording" if parts else "<recording>"] = options.recordings.add(labels, key)
    return audio


def _labels(
    supervision: Entry, cut_start: float, speed: float, where: str, options: Options
) -> Labels | None:
    """In seconds of the file. Lhotse counts from the recording's start, at the cut's speed."""
    first = cut_start + seconds(supervision, "start") - _OVERHANG_SECONDS
    last = first + seconds(supervision, "duration") + 2 * _OVERHANG_SECONDS
    labels: Labels = {}
    for kind, items in supervision["alignment"].items():
        found = labels[_TRACKS.get(kind, kind)] = []
        for number, item in enumerate(items):
            try:
                entry = item if isinstance(item, dict) else dict(zip(_FIELDS, item, strict=False))
                start, symbol = seconds(entry, "start"), entry["symbol"].strip()
                end = start + max(seconds(entry, "duration"), 0)
            except (KeyError, TypeError, AttributeError):
                problem = f"expected a symbol, a start and a duration, got {item!r:.60}"
                raise unreadable(where, f"alignment[{kind!r}][{number}]", problem) from None
            if symbol and not first <= (start + end) / 2 <= last:
                assert options.recordings is not None
                options.recordings.misplaced.append(str(supervision["id"]))
                return None
            if symbol:
                found.append((round(start * speed, 9), round(end * speed, 9), symbol))
    return labels
