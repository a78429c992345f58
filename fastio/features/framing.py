"""Where a front end's frames lie."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from fastio.features.description import Features


class Framing(NamedTuple):
    """Frame t starts at sample `t * hop_length - left_pad`.

    Only magnitudes are used, so where the window sits among the transform's zeros does not matter.
    """

    window_length: int
    hop_length: int
    left_pad: int
    count_bias: int
    """L samples give `(L + count_bias) // hop_length` frames."""

    @classmethod
    def of(cls, features: Features) -> Framing:
        n_fft = features.n_fft
        assert n_fft is not None
        given_length = None if isinstance(features.window, str) else len(features.window)
        window = features.win_length or given_length or n_fft
        hop = features.hop_length or max(window // 4, 1)
        if isinstance(features.center, tuple):
            left_pad, count_bias = features.center[0], sum(features.center) + hop - window
        elif features.center == "kaldi":
            left_pad, count_bias = window // 2 - hop // 2, hop // 2
        elif features.center == "kaldi-snip":
            left_pad, count_bias = 0, hop - window
        else:
            # As in torch and librosa: n_fft samples a frame, with the window in their middle.
            pad = {True: n_fft // 2, False: 0, "same": (n_fft - hop) // 2}[features.center]
            left_pad, count_bias = pad - (n_fft - window) // 2, 2 * pad - n_fft + hop
        return cls(window, hop, left_pad, count_bias - hop * features.drop_last_frame)


# The counts below are integers, or arrays or tensors of them.


def padded_samples(features: Features, samples: Any) -> Any:
    """With the zeros of `zero_pad`, `zero_pad_multiple` and `min_length`."""
    if not has_zero_pad(features):
        return samples
    samples = samples + 2 * features.zero_pad
    samples = samples + -samples % features.zero_pad_multiple
    missing = (features.min_length or 0) - samples
    return samples + missing * (missing > 0)


def has_zero_pad(features: Features) -> bool:
    return bool(features.zero_pad or features.min_length) or features.zero_pad_multiple > 1


def spectrum_frames(features: Features, samples: Any) -> Any:
    """The frames before stacking, of a clip that is short enough for any fixed length."""
    samples = padded_samples(features, samples)
    if features.fixed_length:
        samples = samples * 0 + features.fixed_length
    if features.n_fft is None:
        return samples
    _, hop_length, _, count_bias = Framing.of(features)
    frames = (samples + count_bias) // hop_length
    return frames - frames % features.frame_multiple if features.frame_multiple > 1 else frames


def stack_stride(features: Features) -> int:
    return features.stack_stride or features.stack_frames


def is_stacked(features: Features) -> bool:
    return max(features.stack_frames, stack_stride(features)) > 1


def whole_stacks(features: Features, frames: Any) -> Any:
    """The stacks that hold no zeros."""
    fewest = 1 if features.stack_edges == "repeat" else features.stack_frames
    return (frames - fewest) // stack_stride(features) + 1 if is_stacked(features) else frames


def stack_count(features: Features, frames: Any) -> Any:
    if features.stack_edges == "zero":
        return -(-frames // stack_stride(features))
    return whole_stacks(features, frames)
