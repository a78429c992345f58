"""Timed labels as outputs of a dataset: spans, a label for each frame, or durations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastio import _core
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.tracks import Interval
from fastio.features import Features
from fastio.features.framing import Framing
from fastio.features.torch_batch import frame_counts, padded_width
from fastio.pipeline.batch import IGNORED_LABEL, Batch, Padding

if TYPE_CHECKING:
    from fastio.pipeline.clips import Clips
    from fastio.pipeline.outputs import Outputs

Form = Literal["spans", "frames", "durations"]
GAP = ""
"""The label of the time between intervals, in the form "durations"."""


class Intervals(list[Interval]):
    """One row's spans. Even an empty one is no array to pad, and it holds nothing to move."""


@dataclass(frozen=True)
class TimedOutput:
    """Equal for two datasets whose rows can share a batch, if their label maps agree too."""

    form: Form
    frames_key: str | None = None
    """The features or the waveform whose frames it follows."""
    label_map: Mapping[str, int] = field(default_factory=dict, compare=False)
    numbers: Sequence[NDArray[np.int64] | None] = field(default=(), compare=False)
    """For each set of the table's tracks, the number of each of its labels."""

    def padded_keys(self, track: str) -> list[str]:
        return {"frames": [track], "durations": [track, f"{track}_durations"]}.get(self.form, [])


class Piece(NamedTuple):
    """The intervals near one clip of a row, in the seconds of its recording."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    codes: NDArray[np.int32]
    labels: Strings
    numbers: NDArray[np.int64] | None
    offset_seconds: float
    seconds: float = math.inf
    """How much of the recording is played, at most."""
    place_seconds: float = 0.0
    """When the row plays it."""
    speed: float = 1.0


class Playback(NamedTuple):
    """What a batch holds of a row. Times are those after the change of speed."""

    speed: float
    cut_seconds: float
    clip_seconds: float
    """From the cut on, without what fills up a segment."""
    delivered_seconds: float
    repeats: bool


class TimedValues(NamedTuple):
    key: str
    values: Any
    padding: Padding | None = None
    lengths: Sequence[int] = ()
    extents: Sequence[int] = ()


def timed_values(
    outputs: Outputs, batch: Batch, clips: Clips, kept: list[int], job: _core.BatchJob
) -> Iterator[TimedValues]:
    """`batch` has the audio keys already, and each row's `extras` have its pieces by track."""
    own = [clips.recipes[row].outputs for row in kept]
    samples = job.sample_counts(kept)
    playbacks = list(map(_playback, own, map(job.speed, kept), map(job.cut, kept), samples))
    cells: list[Any] = [clips.extras[row] for row in kept]
    for track, timed in outputs.timed.items():
        heard = _core.HeardTrack([*zip([each[track] for each in cells], playbacks, strict=True)])
        if timed.frames_key is None:
            yield TimedValues(track, heard.spans(Intervals, Interval))
            continue
        frames = _frames(outputs, batch, timed.frames_key, samples)
        if timed.form == "frames":
            labels = heard.frames(frames.grid, frames.lengths, frames.width, IGNORED_LABEL)
            padding = Padding(value=IGNORED_LABEL, multiple=frames.multiple)
            yield TimedValues(
                track, torch.from_numpy(labels), padding, frames.lengths, frames.extents
            )
        else:
            gaps = [each.timed[track].label_map[GAP] for each in own]
            *arrays, counts = heard.durations(frames.grid, frames.lengths, gaps)
            for key, values in zip(timed.padded_keys(track), arrays, strict=True):
                yield TimedValues(key, torch.from_numpy(values), Padding(), counts, counts)


def _playback(outputs: Outputs, speed: float, cut: tuple[int, int], samples: int) -> Playback:
    (first, uncut), rate = cut, outputs.rates[0]
    own = min(uncut - first, samples)
    repeats = own < samples and outputs.segment is not None and outputs.segment.fill == "repeat"
    return Playback(speed, first / rate, own / rate, samples / rate, repeats)


class _Frames(NamedTuple):
    grid: tuple[float, float]
    """The first one's centre and the hop, in seconds."""
    lengths: list[int]
    extents: list[int]
    width: int
    multiple: int


def _frames(outputs: Outputs, batch: Batch, key: str, samples: list[int]) -> _Frames:
    if key in batch.values:
        like, padding = outputs.features.get(key), batch.paddings[key]
        grid = _grid(like) if like else (0.0, 1 / outputs.waveforms[key])
        lengths, width = batch.values[f"{key}_lens"].tolist(), batch.values[key].shape[padding.axis]
        return _Frames(grid, lengths, batch.extents[key], width, padding.multiple)
    # A device computes the features later, from the one waveform.
    like = next((each for each in outputs.device_features if each.n_fft), None)
    like = like or outputs.device_features[0]
    [waveform] = outputs.waveforms
    width = padded_width(like, batch.values[waveform].shape[-1])
    lengths, extents = (each.tolist() for each in frame_counts(like, np.array(samples)))
    return _Frames(_grid(like), lengths, extents, width, like.pad_to_multiple)


def _grid(like: Features) -> tuple[float, float]:
    centre: float = -like.zero_pad
    if like.n_fft:
        window_length, hop_length, left_pad, _ = Framing.of(like)
        centre += window_length // 2 - left_pad
        if like.stack_edges != "repeat":  # Which centres each stack on its first frame's place.
            centre += (like.stack_frames - 1) * hop_length / 2
    return centre / like.sample_rate, like.frame_hop / like.sample_rate
