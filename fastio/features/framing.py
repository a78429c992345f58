"""Where a front end's frames lie."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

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
        if features.center == "kaldi":
            left_pad, count_bias = window // 2 - hop // 2, hop // 2
        elif features.center == "kaldi-snip":
            left_pad, count_bias = 0, hop - window
        else:
            # As in torch and librosa: n_fft samples a frame, with the window in their middle.
            pad = {True: n_fft // 2, False: 0, "same": (n_fft - hop) // 2}[features.center]
            left_pad, count_bias = pad - (n_fft - window) // 2, 2 * pad - n_fft + hop
        return cls(window, hop, left_pad, count_bias - hop * features.drop_last_frame)
