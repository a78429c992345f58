"""`Reference`: a second clip for each row, such as another of its speaker's."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastio.augment.base import check_number
from fastio.augment.draws import Draws
from fastio.corpus import Corpus
from fastio.dataset.groups import Groups, Numbers, group_numbers
from fastio.errors import SettingError
from fastio.limits import Limits
from fastio.pipeline import Outputs
from fastio.pipeline.segments import aligned_segment, common_unit
from fastio.storage import remote

_CROP_STREAM = -5


@dataclass(frozen=True)
class Reference:
    """For `SpeechDataset(reference=...)`: each audio or feature key `k` gains `reference_k`.

    A drawn reference that is not cropped adds `reference_text` and, with a tokenizer,
    `reference_tokens`.

    Args:
        by: The column, or tuple of columns, that a row shares with its reference, which is drawn
            anew in each epoch. None draws from all the other rows.
        max_seconds: A longer reference is cropped to this, at a random place.
        column: A column that names each row's reference file, in place of a drawn row.
        allow_self: A row that has no other in its group is its own reference, and not left out.
        crop: If False, a clip over `max_seconds` is never drawn. The reference then also brings
            its `extra` columns, and token budgets count its tokens.
        min_seconds: A shorter clip is never drawn.

    Example:
        >>> SpeechDataset("LibriTTS", features="f5", reference=Reference(max_seconds=6))
    """

    by: str | tuple[str, ...] | None = "speaker"
    max_seconds: float | None = None
    column: str | None = None
    allow_self: bool = False
    crop: bool = True
    min_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.max_seconds is not None:
            check_number("max_seconds", self.max_seconds, 0.01, 3600)
        if self.min_seconds is not None:
            check_number("min_seconds", self.min_seconds, 0, self.max_seconds or 3600)
        if isinstance(self.by, list):
            object.__setattr__(self, "by", tuple(self.by))
        names = self.by if isinstance(self.by, tuple) else ["" if self.by is None else self.by]
        if not isinstance(self.column, str | None) or not all(isinstance(n, str) for n in names):
            raise SettingError(f"by and column are the names of columns, got {self}")
        if self.column and (self.min_seconds or (self.max_seconds and not self.crop)):
            raise SettingError(
                "min_seconds, and max_seconds with crop=False, choose among the rows to draw from, "
                "but column names each row's reference; filter the corpus instead"
            )

    @property
    def is_cropped(self) -> bool:
        return self.crop and self.max_seconds is not None


def reference_outputs(reference: Reference, own: Outputs) -> Outputs:
    """The row's own waveforms and features, after only those transforms that are not random."""
    if not own.audio_keys and (reference.is_cropped or reference.column):
        raise SettingError(
            "this dataset gives no audio or features, so a reference cannot be cropped or read "
            "from a file; draw whole rows, with their stored arrays, by Reference(crop=False)"
        )
    crop = None
    if reference.crop and reference.max_seconds is not None:
        unit = common_unit(own.rates)
        samples = max(math.floor(reference.max_seconds * own.rates[0] / unit + 1e-9), 1) * unit
        crop = aligned_segment(samples, own.features, own.rates, {})
        crop = crop._replace(step=unit, fill=None)
    is_whole_row = not (crop or reference.column)
    return Outputs(
        own.rates,
        own.features,
        own.waveforms,
        chain=own.chain.fixed_part(),
        segment=crop,
        tokens=own.tokens if is_whole_row and own.tokens and not own.tokens.arrays else None,
        extras=own.extras if is_whole_row and not (reference.crop and own.audio_keys) else {},
        resampler=own.resampler,
        has_text=is_whole_row,
    )


def crop_keys(random_keys: Sequence[int]) -> list[int]:
    return [Draws(key).branch(_CROP_STREAM).key for key in random_keys]


def groups_of(corpus: Corpus, reference: Reference, *, has_audio: bool) -> Groups:
    by = (reference.by,) if isinstance(reference.by, str) else reference.by or ()
    numbers = group_numbers(corpus, by)
    is_member = is_readable = corpus.durations > 0 if has_audio else np.ones(len(corpus), bool)
    longest = None if reference.crop else reference.max_seconds
    if reference.min_seconds or longest:
        seconds = corpus.durations
        is_member = (seconds > 0) & (seconds >= (reference.min_seconds or 0))
        is_member &= seconds <= (longest or np.inf)
        if not has_audio and not (seconds > 0).any():
            raise SettingError(
                "Reference has bounds in seconds, but the corpus has no audio to measure; give "
                "its manifest a duration column"
            )
    return Groups(numbers, numbers, is_member, is_readable, reference.allow_self)


def named_files(corpus: Corpus, column: str, limits: Limits) -> tuple[Corpus, Numbers]:
    """The distinct files that a column names, and each row's among them.

    A relative path starts where the row's own does.
    """
    table, numbers, picks = corpus.table, dict[str, int](), []
    cells = corpus.extra_values(column, range(len(corpus)))
    for row, (cell, root) in enumerate(zip(cells, table.column("root").tolist(), strict=True)):
        if not isinstance(cell, str) or not cell:
            raise SettingError(
                f"{corpus[row].path}: its {column!r} is {cell!r}, not the path of a reference clip"
            )
        path = os.path.expanduser(cell.replace("\\", "/"))
        if not remote.is_url(path):
            prefix, folder = table.roots[root][:2]
            nearby = [os.path.join(start, path) for start in filter(None, (prefix, folder))]
            path = next(filter(os.path.exists, nearby), nearby[0] if nearby else path)
        picks.append(numbers.setdefault(path, len(numbers)))
    files = Corpus.from_records(({"path": path} for path in numbers), limits=limits)
    return files, np.array(picks, np.int64)
