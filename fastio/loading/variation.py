"""How a dataset's rows differ from its clips, and where their random numbers come from."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch

from fastio.augment.base import check_count
from fastio.augment.chain import Chain
from fastio.augment.draws import Draws
from fastio.batching import IndexBatch
from fastio.errors import AudioError, SettingError
from fastio.features import Features
from fastio.features.framing import Framing
from fastio.features.native import front_end_of

FrameExtrasArgument = str | Iterable[str] | Mapping[str, int]

_SEGMENT_STREAM = -1
_asked_for: ContextVar[Sequence[int]] = ContextVar("asked_for", default=())


class Segment(NamedTuple):
    samples: int
    step: int
    """It starts at a multiple of this many samples."""


class Variation:
    """From the `SpeechDataset` arguments of the same names."""

    def __init__(
        self,
        features: Mapping[str, Features],
        augment: Any = (),
        segment_samples: int | None = None,
        segment_start: str = "random",
        frame_extras: FrameExtrasArgument = (),
    ) -> None:
        if segment_start not in ("random", "center"):
            raise SettingError(f"segment_start is 'random' or 'center', got {segment_start!r}")
        self.chain = Chain(() if augment is None else augment, features)
        hops = [Framing.of(each).hop_length for each in features.values() if each.n_fft]
        self.extra_hops = _extra_hops(frame_extras, hops)
        self.segment: Segment | None = None
        self._is_centred = segment_start == "center"
        if segment_samples is not None:
            check_count("segment_samples", segment_samples, 1)
            step = math.lcm(*hops, *self.extra_hops.values())
            self.segment = Segment(int(segment_samples), step)
            self._check_segment(self.segment, features)
        elif self._is_centred or self.extra_hops:
            raise SettingError("segment_start and frame_extras need segment_samples")
        self.keeps_clips = not (self.segment or self.chain.changes_waveforms)
        """Whether features are those of the clips as they are, and so may be cached."""
        self.is_fixed = self.keeps_clips and not self.chain.on_features

    def draws(self, indices: Sequence[int], rows: list[int]) -> Draws | None:
        """Indices that carry no epoch get new numbers each time, from torch's generator."""
        chain = self.chain
        if self.is_fixed or (
            self._is_centred and not (chain.changes_waveforms or chain.on_features)
        ):
            return None
        for source in (indices, _asked_for.get()):
            if isinstance(source, IndexBatch):
                return Draws.of_rows(source.seed, source.epoch, rows)
        return Draws.of_rows(int(torch.randint(2**62, (), device="cpu")), 0, rows)

    def segment_places(self, draws: Draws | None, count: int) -> list[float]:
        """For each row, from 0 at the clip's start to 1 at its end."""
        if self.segment is None:
            return []
        if draws is None or self._is_centred:
            return [0.5] * count
        return list(draws.uniform(_SEGMENT_STREAM).tolist())

    def cut_extra(self, name: str, values: Any, axis: int, first: int, clip_samples: int) -> Any:
        """The frames of a per-frame array that go with the segment from sample `first`."""
        assert self.segment is not None
        hop, shape = self.extra_hops[name], np.shape(values)
        expected = clip_samples // hop
        # Framings differ by a few frames at the edges.
        if not -len(shape) <= axis < len(shape) or abs(shape[axis] - expected) > 8:
            raise SettingError(
                f"its {name!r} has shape {list(shape)}, but the clip has about {expected} frames "
                f"of {hop} samples; name the hop in frame_extras, and the time axis in extra"
            )
        count = self.segment.samples // hop
        frames = np.moveaxis(values, axis, 0)[first // hop :][:count]
        padded = np.zeros((count, *frames.shape[1:]), frames.dtype)
        padded[: len(frames)] = frames
        return np.moveaxis(padded, 0, axis)

    def _check_segment(self, segment: Segment, features: Mapping[str, Features]) -> None:
        for key, each in features.items():
            try:
                front_end_of(each).frame_count(segment.samples)
            except AudioError as error:
                raise SettingError(f"a segment does not suit {key!r}: {error}") from None
        for name, hop in self.extra_hops.items():
            if segment.samples % hop:
                raise SettingError(
                    f"segment_samples={segment.samples} is not a whole number of the "
                    f"{hop}-sample frames of {name!r}"
                )
            if self.chain.trim or self.chain.moves_samples:
                raise SettingError(f"TrimSilence and Speed would put {name!r} out of step")


def _extra_hops(frame_extras: FrameExtrasArgument, feature_hops: list[int]) -> dict[str, int]:
    if isinstance(frame_extras, Mapping):
        for name, hop in frame_extras.items():
            check_count(f"the hop of {name!r}", hop, 1)
        return dict(frame_extras)
    names = [frame_extras] if isinstance(frame_extras, str) else list(frame_extras)
    if names and len(set(feature_hops)) != 1:
        raise SettingError(
            f"the features give no one hop, so pass frame_extras={{{names[0]!r}: SAMPLES}}"
        )
    return dict.fromkeys(names, feature_hops[0]) if names else {}


@contextmanager
def drawing_for(indices: Sequence[int]) -> Iterator[None]:
    """Lends the epoch and seed of `indices` to rows that are fetched by bare numbers meanwhile."""
    token = _asked_for.set(indices)
    try:
        yield
    finally:
        _asked_for.reset(token)
