"""The mean and standard deviation of a corpus's features, with which models normalise them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.features import Features
from fastio.features.native import front_end_of


class Moments(NamedTuple):
    frames: int
    sums: NDArray[np.float64]
    """For each bin."""
    squares: NDArray[np.float64]


class FeatureStatistics:
    """Over every frame, before the preset's own `mean` and `std`, which the result replaces."""

    def __init__(self, preset: str) -> None:
        self._preset = preset
        # Padding to a fixed length is no part of the corpus.
        features = Features.preset(preset, mean=0.0, std=1.0, fixed_length=None)
        self._features = features.replace(time_major=features.n_fft is not None)
        self.sample_rate, self.resampler = features.sample_rate, features.resampler
        bins = self._features.bins
        self._total = Moments(0, np.zeros(bins), np.zeros(bins))

    def moments_of(self, samples: NDArray[np.float32]) -> Moments:
        """Thread-safe."""
        values = front_end_of(self._features).compute(samples[None])
        frames = values.reshape(-1, self._features.bins).astype(np.float64)
        return Moments(len(frames), frames.sum(axis=0), np.square(frames).sum(axis=0))

    def add(self, moments: Moments) -> None:
        frames, sums, squares = self._total
        self._total = Moments(
            frames + moments.frames, sums + moments.sums, squares + moments.squares
        )

    def result(self) -> dict[str, Any] | None:
        frames, sums, squares = self._total
        if not frames:
            return None
        means, powers = sums / frames, squares / frames
        return {
            "preset": self._preset,
            "frames": frames,
            "mean": float(means.mean()),
            "std": float(np.sqrt(max(powers.mean() - means.mean() ** 2, 0))),
            "bin_means": means.tolist(),
            "bin_stds": np.sqrt(np.maximum(powers - means**2, 0)).tolist(),
        }
