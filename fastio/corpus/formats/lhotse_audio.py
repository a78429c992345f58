"""The audio of Lhotse's cuts and recordings, as spans of files that are played end to end."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastio.audio.resample import resampled_length
from fastio.corpus.interpret.cells import parse_number
from fastio.corpus.interpret.commands import Command, checked_command
from fastio.corpus.parse.chunks import Options
from fastio.errors import CorpusError

Entry = Mapping[str, Any]

_SAVE_FIRST = "write its audio out first with CutSet.save_audios()"
_ROUNDING_SAMPLES = 2
"""By how much a change of speed may make neighbours overlap."""


class Track(NamedTuple):
    """A span of one recording, or a silence, and when it starts in the row."""

    offset_seconds: float
    cut: Entry
    is_silence: bool


def seconds(entry: Entry, key: str) -> float:
    if not math.isfinite(value := parse_number(entry[key])):
        raise TypeError(f"{key!r} is {entry[key]!r}, not a number")
    return value


def tracks_of(cut: Entry, where: str, kind: str | None = None, start: float = 0) -> Iterator[Track]:
    kind = kind or cut.get("type", "MixedCut" if "tracks" in cut else "MonoCut")
    if kind != "MixedCut":
        if kind != "PaddingCut" and not cut.get("recording"):
            raise CorpusError(
                f"{where}: the cut {cut['id']!r} has no recording, so there is no audio"
            )
        yield Track(start, cut, kind == "PaddingCut")
        return
    for track in cut["tracks"]:
        if track.get("mute"):
            continue
        if cut.get("transforms") or (
            track.get("snr") is not None and track["type"] != "PaddingCut"
        ):
            raise _is_a_mix(cut, where)
        yield from tracks_of(track["cut"], where, track.get("type"), start + track.get("offset", 0))


def _is_a_mix(cut: Entry, where: str) -> CorpusError:
    return CorpusError(
        f"{where}: the MixedCut {cut['id']!r} lays sounds over one another or changes their "
        f"levels; {_SAVE_FIRST}, or pass the cuts without noise and use fastio.augment"
    )


def audio_of_tracks(
    cut: Entry, tracks: list[Track], where: str, options: Options
) -> dict[str, Any]:
    """The columns that make a row play this cut, with as many samples as Lhotse gives it."""
    sounds = sorted((t for t in tracks if not t.is_silence), key=lambda t: t.offset_seconds)
    if not sounds:
        raise CorpusError(f"{where}: the cut {cut['id']!r} is only padding, so there is no audio")
    first = sounds[0].cut
    if (
        len(tracks) == 1
        and not tracks[0].offset_seconds
        and not first["recording"].get("transforms")
    ):
        span = {"offset": seconds(first, "start"), "duration": first["duration"]}
        return span | file_of(first["recording"], first["channel"], where, options)

    rate = int(first["recording"]["sampling_rate"])
    total = _samples(max(t.offset_seconds + seconds(t.cut, "duration") for t in tracks), rate)
    starts = [_samples(track.offset_seconds, rate) for track in sounds]
    parts = []
    for track, start, end in zip(sounds, starts, [*starts[1:], total], strict=True):
        wanted = _samples(seconds(track.cut, "duration"), rate)
        if wanted > end - start + _ROUNDING_SAMPLES:
            raise _is_a_mix(cut, where)
        part, length = _part(track.cut, min(wanted, end - start), where, options)
        parts.append(part | {"silence_after": (end - start - length) / rate})
    parts[0]["silence_before"] = starts[0] / rate
    if len({isinstance(part["path"], Command) for part in parts}) > 1:
        raise CorpusError(f"{where}: {cut['id']!r} joins files and commands; {_SAVE_FIRST}")
    is_resampled = any(_file_rate(track.cut["recording"]) != rate for track in sounds)
    row = {"path": parts[0]["path"], "duration": total / rate, "<parts>": parts}
    return row | ({"<rate>": rate} if is_resampled else {})


def _samples(time_seconds: float, rate: float) -> int:
    """Lhotse rounds halves up."""
    return math.floor(round(time_seconds * rate, 8) + 0.5)


def _file_rate(recording: Entry) -> int:
    resamplings = (t for t in recording.get("transforms") or () if t["name"] == "Resample")
    rates = (transform["kwargs"]["source_sampling_rate"] for transform in resamplings)
    return int(next(rates, recording["sampling_rate"]))


def _part(cut: Entry, wanted: int, where: str, options: Options) -> tuple[dict[str, Any], int]:
    """The span of the file that comes closest to `wanted` samples from below, and its length."""
    recording = cut["recording"]
    rate, file_rate = int(recording["sampling_rate"]), _file_rate(recording)
    offset, speed, gain = seconds(cut, "start"), 1.0, 1.0
    for transform in reversed(recording.get("transforms") or ()):
        name, settings = transform["name"], transform.get("kwargs", {})
        # The offset is rounded at each step as Lhotse does it, or the clip could shift by a sample.
        if name == "Speed" and (factor := seconds(settings, "factor")) > 0:
            speed *= factor
            first = round(_samples(offset, rate) * factor, 8)
            offset = (math.ceil(first - 0.5) if factor > 1 else math.floor(first + 0.5)) / rate
        elif name == "Volume":
            gain *= seconds(settings, "factor")
        # Going through a lower rate is a filter, which one resampling would leave out.
        elif name == "Resample" and settings["target_sampling_rate"] >= min(rate, file_rate):
            from_rate = settings["source_sampling_rate"]
            offset = _samples(offset, from_rate) / from_rate
        else:
            raise CorpusError(
                f"{where}: the recording {recording['id']!r} is transformed ({name!r}) in a way "
                f"that only Lhotse can repeat; {_SAVE_FIRST}"
            )

    def length_of(count: int) -> int:
        if speed == 1:
            return resampled_length(count, file_rate, rate)
        return _samples(count / round(file_rate * speed), rate)

    first = _samples(offset, file_rate)
    count = _samples(wanted / rate, file_rate * speed)
    while count > 1 and length_of(count) > wanted:
        count -= 1
    part = {"id": cut["id"], "offset": first / file_rate, "duration": count / file_rate}
    part |= {"speed": speed, "gain": gain} | file_of(recording, cut["channel"], where, options)
    return part, length_of(count)


def file_of(recording: Entry, channel: Any, where: str, options: Options) -> dict[str, Any]:
    name = recording["id"]
    wanted = channel if isinstance(channel, list) else [channel]
    for source in recording["sources"]:
        if sorted(wanted) == sorted(source["channels"]) and len(wanted) > 1:
            position = None
        elif len(wanted) == 1 and wanted[0] in source["channels"]:
            position = source["channels"].index(wanted[0])
        else:
            continue
        if source["type"] == "command":
            return {"path": checked_command(source["source"], where, options), "channel": position}
        if source["type"] != "file":
            raise CorpusError(
                f"{where}: the audio of {name!r} is of type {source['type']!r}; {_SAVE_FIRST}"
            )
        return {"path": source["source"], "channel": position}
    raise CorpusError(
        f"{where}: the channels {wanted} of {name!r} are neither one channel nor all those of "
        "one file; split them with MultiCut.to_mono()"
    )
