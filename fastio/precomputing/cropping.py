"""Crops the stored arrays of a reference, in step with each other and by whole frames."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from fastio.dataset.items import Item
from fastio.errors import SettingError

_SURE_LENGTHS = 24
"""So many different lengths are not all a multiple of one step apart by chance."""
_MAX_CODES_IN_A_FRAME = 32


@dataclass(frozen=True)
class Cropper:
    frame_sizes: Mapping[str, int]
    """For each key that follows the audio's time, the values that a crop must not part."""

    @classmethod
    def fitting(cls, items: Sequence[Item], seconds: Sequence[float], most: float) -> "Cropper":
        """From some rows. A codec may write several codes in turn for a frame, which only the
        lengths show: they are then all multiples of that number. `most` is the longest crop.
        """
        sizes = {}
        for key in items[0].paddings:
            lengths = [item[f"{key}_lens"] for item in items]
            if len(set(lengths)) == 1 and max(seconds) > 1.1 * min(seconds):
                continue  # As with a codec's tokens for the voice.
            if items[0][key].is_floating_point() or items[0][key].is_complex():
                sizes[key] = 1
                continue
            sizes[key] = size = math.gcd(*lengths) or 1
            step = math.gcd(*(length - lengths[0] for length in lengths))
            has_others = size < step <= _MAX_CODES_IN_A_FRAME and len(set(lengths)) >= _SURE_LENGTHS
            if has_others or (size > 1 and size * sum(seconds) > most * sum(lengths)):
                raise SettingError(
                    f"the lengths of {key!r} do not show where its frames begin, so a reference "
                    "cannot be cropped; draw whole clips with Reference(crop=False)"
                )
        return cls(sizes)

    def __call__(self, item: Item, share: float, place: float) -> Item:
        """Keeps this share of the time. `place`, from 0 to under 1, says where."""
        frames = {key: item[f"{key}_lens"] // size for key, size in self.frame_sizes.items()}
        if not (coarsest := min(frames.values(), default=0)):
            return item
        count = max(int(share * coarsest), 1)
        first, extents = int(place * (coarsest - count + 1)), dict(item.extents)
        for key, size in self.frame_sizes.items():
            whole, length, axis = item[key], item[f"{key}_lens"], item.paddings[key].axis
            start, kept = (each * frames[key] // coarsest * size for each in (first, count))
            item[key], item[f"{key}_lens"] = whole.narrow(axis, start, kept), kept
            if (width := whole.shape[axis]) > length:  # A fixed length, which ends in silence.
                silence = whole.narrow(axis, width - 1, 1).repeat_interleave(width - kept, axis)
                item[key] = torch.cat([item[key], silence], axis)
            extents[key] = item[key].shape[axis]
        item.extents = extents
        return item
