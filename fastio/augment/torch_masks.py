"""SpecAugment for features that are computed on a device: drawn on the host, applied there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastio._core import batch_warp_taps
from fastio.augment.draws import Draws
from fastio.augment.spec_augment import SpecAugment


class Masks(NamedTuple):
    bin_spans: Tensor
    frame_spans: Tensor
    sources: Tensor | None
    """`[B, longest, 4]`: the frames that make up each warped one."""
    weights: Tensor | None

    @classmethod
    def draw(
        cls, transform: SpecAugment, lengths: NDArray[np.int64], bins: int, draws: Sequence[Draws]
    ) -> "Masks":
        plan = transform.plan(lengths, bins, draws)
        spans = torch.from_numpy(plan.bin_spans), torch.from_numpy(plan.frame_spans)
        if not transform.time_warp:
            return cls(*spans, None, None)
        sources, weights = batch_warp_taps(np.ascontiguousarray(lengths, np.int64), plan.warps)
        return cls(*spans, torch.from_numpy(sources), torch.from_numpy(weights))

    def apply(self, values: Tensor, lengths: Tensor, fill: float | str) -> None:
        """Changes `values`, which is `[B, T, bins]` or a view of that shape."""
        rows, width, bins = values.shape
        if self.sources is not None and self.weights is not None:
            row = torch.arange(rows, device=values.device)[:, None]
            taps = zip(self.sources.unbind(2), self.weights.unbind(2), strict=True)
            warped = torch.stack([values[row, at] * weight[..., None] for at, weight in taps])
            values[:, : self.sources.shape[1]] = warped.sum(0)
        is_valid = (torch.arange(width, device=values.device) < lengths[:, None])[..., None]
        is_masked = (
            _within(self.frame_spans, width)[:, :, None] | _within(self.bin_spans, bins)[:, None]
        ) & is_valid
        if isinstance(fill, str):
            means = values.where(is_valid, 0).sum((1, 2)) / (lengths * bins)
            values.copy_(torch.where(is_masked, means[:, None, None], values))
        else:
            values.masked_fill_(is_masked, fill)


def _within(spans: Tensor, size: int) -> Tensor:
    places = torch.arange(size, device=spans.device)
    return ((spans[..., :1] <= places) & (places < spans[..., 1:])).any(1)
