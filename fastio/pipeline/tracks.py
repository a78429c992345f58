"""Pitch and energy as outputs of a dataset."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastio.errors import SettingError
from fastio.features import Features
from fastio.features.prosody import Energy, Pitch


class Track(NamedTuple):
    measure: Pitch | Energy
    like: Features
    """The front end whose frames it follows."""

    def describe(self) -> dict[str, Any]:
        return self.measure.settings()


def named_tracks(
    features: Mapping[str, Features], pitch: Any, energy: Any, header: Mapping[str, Any]
) -> dict[str, Track]:
    """None means what the `header` of a precomputed folder lists."""
    like = next((each for each in features.values() if each.n_fft), None)
    tracks = {}
    for key, kind, asked in (("pitch", Pitch, pitch), ("energy", Energy, energy)):
        if asked is None and key in header:
            asked = kind(**header[key])
        if asked is None or asked is False:
            continue
        if asked is not True and not isinstance(asked, kind):
            raise SettingError(f"{key} is True, False or a fastio.{kind.__name__}, got {asked!r}")
        if like is None:
            raise SettingError(f"{key} follows the frames of a spectrogram; pass features= too")
        tracks[key] = Track(kind() if asked is True else asked, like)
        tracks[key].measure.check(like)
    return tracks
