"""Sees through `Subset` and `ConcatDataset` to the SpeechDatasets inside."""

import copy
import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset, Subset, SubsetRandomSampler

from fastio.batching.window_planner import WindowBatch
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.dataset import SpeechDataset, checked_rows, keeps_labels, overrides_items
from fastio.dataset.items import Item, SpeechItems
from fastio.dataset.mixing import joint_outputs, numbered_together
from fastio.dataset.randomness import Request, Spares, count_repeats, drawing_from
from fastio.dataset.references import Groups
from fastio.dataset.skipping import build_or_substitute, run_redrawing
from fastio.dataset.tokens import Rows
from fastio.errors import FastioError, SettingError
from fastio.pipeline import Clips, Pipeline
from fastio.pipeline.host import Allocator
from fastio.pipeline.outputs import ShapeOptions

_STEP_ROWS = 1 << 18


@dataclass(eq=False)
class SpeechView:
    """Row `i` is number `numbers[i]` of the rows of `parts`, laid end to end."""

    dataset: Any
    parts: list[SpeechDataset]
    numbers: NDArray[np.int64] | None
    """None for a bare SpeechDataset."""
    makes_own_items: bool
    sources: list[ClipSource]
    """For each part."""
    shape: ShapeOptions = field(default_factory=ShapeOptions)
    allocator: Allocator | None = None
    sampler: Any = None
    """A `SubsetRandomSampler`, if references or substitutes must stay among its rows."""

    def __post_init__(self) -> None:
        self._first_numbers = [0, *accumulate(map(len, self.parts))]
        # Rows draw by their number among the distinct datasets, so a split changes no draw.
        distinct = {id(part): len(part) for part in self.parts}
        starts = dict(zip(distinct, accumulate(distinct.values(), initial=0), strict=False))
        self._first_draws = [starts[id(part)] for part in self.parts]
        self._is_random = any(source.declared.is_random for source in self.sources)
        self._pipeline: Pipeline | None = None
        self._copies: list[int] | None = None
        self._groups: dict[int, Groups] = {}
        self._spares: dict[int, Spares] = {}
        self._sampled: Rows = np.empty(0, np.int64)

    @classmethod
    def of(cls, dataset: Any) -> "SpeechView | None":
        if isinstance(dataset, SpeechDataset):
            return cls(dataset, [dataset], None, overrides_items(dataset), [dataset.clip_source])
        if type(dataset) is Subset and (inner := cls.of(dataset.dataset)):
            numbers = inner.all_numbers()[np.asarray(dataset.indices, np.int64)]
            return replace(inner, dataset=dataset, numbers=numbers)
        if type(dataset) is not ConcatDataset:
            return None
        parts: list[SpeechDataset] = []
        pieces, makes_own_items, first_number = [], False, 0
        for member in dataset.datasets:
            if (inner := cls.of(member)) is None:
                return None
            pieces.append(inner.all_numbers() + first_number)
            parts += inner.parts
            first_number += sum(map(len, inner.parts))
            makes_own_items |= inner.makes_own_items
        sources = [part.clip_source for part in parts]
        return cls(dataset, parts, np.concatenate(pieces), makes_own_items, sources)

    def for_loading(self, shape: ShapeOptions, sampler: Any = None) -> "SpeechView":
        """The view whose batches have this shape. Refuses parts that cannot share a batch."""
        view = replace(self, shape=shape)
        sampler = getattr(sampler, "sampler", sampler)
        if self._borrows_rows and isinstance(sampler, SubsetRandomSampler):
            view.sampler = sampler
        if len(self.parts) > 1:
            can_renumber = all(map(keeps_labels, self.parts))
            view.sources = numbered_together(self.sources, can_renumber=can_renumber)
            joint_outputs(view.sources)
        self.sources[0].declared.shaped(shape)
        view._prepare_draws()
        view._confine_borrowing()
        return view

    def follow_sampler(self) -> bool:
        """Whether the sampler has been given other rows, as for the next fold."""
        if self.sampler is None or np.array_equal(self._sampled, self.sampler.indices):
            return False
        self._confine_borrowing()
        return True

    def with_sources(self, sources: list[ClipSource], **changes: Any) -> "SpeechView":
        view = replace(self, sources=sources, **changes)
        view._copies, view._groups, view._spares = self._copies, self._groups, self._spares
        return view

    def all_numbers(self) -> NDArray[np.int64]:
        return np.arange(len(self.dataset)) if self.numbers is None else self.numbers

    def lengths(self, *, with_tokens: bool) -> NDArray[np.float64]:
        """Seconds `[N]`, or seconds and tokens `[N, 2]`, as padded, so that budgets hold."""
        seconds = np.concatenate([part.padded_durations for part in self.parts])
        seconds = seconds if self.numbers is None else seconds[self.numbers]
        lengths = self._padded(seconds, np.arange(len(seconds)), with_tokens)
        return lengths.T if with_tokens else lengths[0]

    def lengths_of(self, rows: Rows, *, with_tokens: bool) -> NDArray[np.float64]:
        """The same for some rows, as `[columns, rows]`."""
        [seconds] = self.gather(rows, lambda source, own: (source.padded_seconds(own),))
        return self._padded(seconds, rows, with_tokens)

    def gather(
        self, rows: Rows, read: Callable[[ClipSource, Rows], tuple[NDArray[Any], ...]]
    ) -> tuple[NDArray[Any], ...]:
        """Columns with a value for each of these rows, which `read` gives for each part's own."""
        numbers = rows if self.numbers is None else self.numbers[rows]
        if len(self.sources) == 1 or not len(rows):
            return read(self.sources[0], numbers)
        order = np.argsort(numbers, kind="stable")
        pieces = np.split(
            numbers[order], np.searchsorted(numbers[order], self._first_numbers[1:-1])
        )
        found = [
            read(source, piece - first)
            for source, piece, first in zip(self.sources, pieces, self._first_numbers, strict=False)
            if len(piece)
        ]
        places = np.argsort(order, kind="stable")
        return tuple(np.concatenate(column)[places] for column in zip(*found, strict=True))

    def per_row(self, columns: Sequence[Sequence[Any]]) -> NDArray[Any]:
        """A value for each of this view's rows, from one for each row of each part."""
        values = np.concatenate([np.fromiter(column, object, len(column)) for column in columns])
        return values if self.numbers is None else values[self.numbers]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of which utterance each row is. Saved states hold it, so it must not change."""
        return self.fingerprint_from(part.corpus.fingerprint() for part in self.parts)

    def fingerprint_from(self, of_parts: Iterable[str]) -> str:
        digest, count = hashlib.sha256(" ".join(of_parts).encode()), len(self.dataset)
        for start in range(0, count, _STEP_ROWS):
            rows = np.arange(start, min(start + _STEP_ROWS, count))
            digest.update((rows if self.numbers is None else self.numbers[rows]).astype("<i8").data)
        return digest.hexdigest()[:32]

    def batched_dataset(self) -> Any:
        """The dataset for a stock DataLoader, which must give the same batches as `fetch`.

        torch's wrappers would drop the epoch and seed of the indices, and a dataset knows nothing
        of the Loader's shape. So a copy of the outermost gets `fetch` as its `__getitems__`.
        """
        is_plain = self._is_whole and not self.shape.given()
        if is_plain and "__getitems__" not in vars(self.dataset):
            return self.dataset
        dataset = copy.copy(self.dataset)
        dataset.__getitems__ = self.fetch
        return dataset

    def unbatched_dataset(self) -> Any:
        """The same for `batch_size=None`, under which torch never calls `__getitems__`."""
        is_confined = self._borrows_rows and not self._is_whole
        return _SingleRows(self) if is_confined else self.batched_dataset()

    def fetch(self, indices: Sequence[int]) -> Sequence[Any]:
        self._expect(indices)
        if not self.makes_own_items:
            # Substitutes come from this view, so that none is a row held out from it.
            spares = range(len(self.dataset)) if self.sampler is None else self.sampler.indices
            return build_or_substitute(self._build, indices, spares)
        rows, items = checked_rows(indices, len(self.dataset)), []
        request = self._request(indices, rows)
        for position, row in enumerate(rows):
            with drawing_from(self._for_part(request.of_position(position), self._place(row)[0])):
                items.append(self.dataset[row])
        if len(self.parts) > 1:
            self._label_alike(items, rows)
        return items

    @property
    def reads_ahead(self) -> bool:
        return not self.makes_own_items and any(each.sources.requests for each in self.sources)

    def announce(self, indices: Sequence[int]) -> None:
        """Lets slow storage start on a batch that no thread is free to build yet."""
        with suppress(IndexError, TypeError, FastioError):  # Building the batch reports these.
            self._expect(indices)
            places = map(self._place, checked_rows(indices, len(self.dataset)))
            for part, rows in _by_part(places).items():
                if self.sources[part].sources.requests:
                    self.sources[part].announce(list(rows.values()))

    def refuse_idle_pad_values(self, keys: Sequence[str]) -> None:
        for key in keys:
            if (features := self.parts[0].features.get(key)) and features.fixed_length:
                raise SettingError(
                    f"pad_values names {key!r}, whose preset pads the waveform to a fixed "
                    "length, so that the batch has no padding to set"
                )

    @property
    def pipeline(self) -> Pipeline:
        if self._pipeline is None:
            outputs = joint_outputs(self.sources).shaped(self.shape)
            # The dataset's own has buffers that outlast a Loader.
            is_own = self.allocator is None and len(self.sources) == 1 and not self.shape.given()
            self._pipeline = (
                self.sources[0].pipeline if is_own else Pipeline(outputs, self.allocator)
            )
        return self._pipeline

    def release_buffers(self) -> None:
        if self._pipeline:
            self._pipeline.release_buffers()
        for source in self.sources:
            source.release_buffers()

    def _expect(self, indices: Sequence[int]) -> None:
        if (windows := getattr(indices, "windows", ())) is None:
            return
        for part, source in enumerate(self.sources):
            if source.fetches_blocks:
                source.expect([(key, partial(self._own_rows, part, rows)) for key, rows in windows])
        if isinstance(indices, WindowBatch):
            indices.windows = None  # By the time that it is built, they may be of the past.

    def _own_rows(self, part: int, rows: Callable[[], Rows]) -> Rows:
        numbers = rows() if self.numbers is None else self.numbers[rows()]
        first, stop = self._first_numbers[part : part + 2]
        return numbers[(numbers >= first) & (numbers < stop)] - first

    def _padded(self, seconds: NDArray[Any], rows: Rows, with_tokens: bool) -> NDArray[np.float64]:
        seconds = self._rounded(seconds) + self._reference_seconds
        if not with_tokens:
            return seconds[None]
        [counts] = self.gather(rows, _token_counts)
        return np.stack([seconds, _rounded_up(counts, self.shape.pad_to_tokens)])

    @cached_property
    def _reference_seconds(self) -> float:
        """Any row may draw the longest reference, and the batch is padded to it."""
        longest = []
        for part, source in enumerate(self.sources):
            if source.references:
                seconds, groups = source.references.padded_seconds(), self._groups.get(part)
                longest.append((seconds[groups.members] if groups else seconds).max(initial=0))
        return float(self._rounded(np.array(max(longest)))) if longest else 0.0

    def _rounded(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        if not self.shape.pad_to_seconds:
            return seconds
        rate = self.parts[0].sample_rate
        return _rounded_up(seconds, self.shape.samples_multiple(rate) / rate)

    def _prepare_draws(self) -> None:
        if self.numbers is None or not self._is_random:
            return
        draws = self._draw_numbers(self.numbers)
        if len(np.unique(draws)) < len(draws):
            self._copies = count_repeats(draws.tolist())

    def _draw_numbers(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        parts = np.searchsorted(self._first_numbers, numbers, "right") - 1
        shifts = np.subtract(self._first_draws, self._first_numbers[:-1])
        return np.asarray(numbers + shifts[parts])

    @property
    def _is_whole(self) -> bool:
        return self.numbers is None and self.sampler is None

    @property
    def _borrows_rows(self) -> bool:
        """Whether a row may bring another with it, as its reference or substitute."""
        return any(
            each.skip_log or isinstance(each.reference_rows, Groups) for each in self.sources
        )

    def _confine_borrowing(self) -> None:
        """Keeps references and substitutes among this view's rows, so that none crosses a split."""
        if self._is_whole or not self._borrows_rows:
            return
        numbers = self.all_numbers()
        if self.sampler is not None:
            self._sampled = np.array(self.sampler.indices, np.int64)
            numbers = numbers[self._sampled]
        distinct = np.unique(self._draw_numbers(numbers))
        for part, (source, first) in enumerate(zip(self.sources, self._first_draws, strict=True)):
            start, end = np.searchsorted(distinct, [first, first + len(source.corpus)])
            rows = distinct[start:end] - first
            if self.makes_own_items and len(rows):
                self._spares[part] = rows
            if isinstance(source.reference_rows, Groups):
                self._groups[part] = source.reference_rows.within(rows)

    def _request(self, indices: Sequence[int], rows: list[int]) -> Request:
        request = Request.of(indices, is_random=self._is_random)
        if not (copies := self._copies):
            return request
        # A row that a Subset lists twice draws as two rows would.
        repeats = zip(request.repeats or [0] * len(rows), rows, strict=True)
        return request._replace(repeats=[repeat + (copies[row] << 32) for repeat, row in repeats])

    def _for_part(self, request: Request, part: int) -> Request:
        first_number, groups = self._first_draws[part], self._groups.get(part)
        return Request(
            request.epoch_key, request.repeats, first_number, groups, self._spares.get(part)
        )

    def _build(self, indices: Sequence[int], *, counted: bool = True) -> SpeechItems:
        """The good rows among `indices`, which may be none."""
        rows = checked_rows(indices, len(self.dataset))
        places = list(map(self._place, rows)) if self.numbers is not None else None
        draws = [self._first_draws[part] + row for part, row in places] if places else rows
        keys = self._request(indices, rows).random_keys(draws)
        by_part = _by_part(places) if places else {0: dict(enumerate(rows))}
        batch = run_redrawing(self.pipeline, partial(self._clips, by_part, keys))
        for part, own in by_part.items():
            failures = {own[at]: batch.failures[at] for at in sorted(batch.failures) if at in own}
            self.sources[part].settle(len(own), failures, counted=counted)
        return SpeechItems(batch)

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        return joint_outputs(self.sources).labels

    def _label_alike(self, items: list[Any], rows: list[int]) -> None:
        """Gives items that their parts made the numbers of the whole, and -1 for none."""
        for key in self._labels if all(isinstance(item, Item) for item in items) else ():
            is_in_batch = any(key in item for item in items)
            for item, (part, row) in zip(items, map(self._place, rows), strict=True):
                source, is_kept = self.sources[part], keeps_labels(self.parts[part])
                if key not in source.declared.labels:
                    if is_kept or is_in_batch:  # A subclass may have removed the key on purpose.
                        item.setdefault(key, -1)
                elif is_kept and isinstance(item.get(key), int):
                    item[key] = (getattr(source.corpus.rows([row]), f"{key}_numbers") or [-1])[0]

    def _clips(
        self, by_part: dict[int, dict[int, int]], keys: list[int], redraws: Sequence[int]
    ) -> Clips:
        pieces = [
            self.sources[part].clips(
                list(own.values()),
                [keys[at] for at in own],
                self._groups.get(part),
                redraws and [redraws[at] for at in own],
            )
            for part, own in by_part.items()
        ]
        if len(pieces) == 1:
            return pieces[0]
        positions = [at for own in by_part.values() for at in own]
        return Clips.concatenate(pieces, sorted(range(len(keys)), key=positions.__getitem__))

    def _place(self, row: int) -> tuple[int, int]:
        number = row if self.numbers is None else self.numbers.item(row)
        part = bisect_right(self._first_numbers, number) - 1
        return part, number - self._first_numbers[part]


class _SingleRows(Dataset[Any]):
    def __init__(self, view: SpeechView) -> None:
        self.dataset, self._view = view.dataset, view

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self._view.fetch([index])[0]


def _by_part(places: Iterable[tuple[int, int]]) -> dict[int, dict[int, int]]:
    """For each part, its row at each of the batch's positions that it fills."""
    by_part: dict[int, dict[int, int]] = defaultdict(dict)
    for position, (part, row) in enumerate(places):
        by_part[part][position] = row
    return by_part


def _token_counts(source: ClipSource, rows: Rows) -> tuple[Rows]:
    if source.tokens is None:
        raise SettingError("a budget on tokens needs a dataset with a tokenizer")
    return (source.tokens.counts_of(rows),)


def _rounded_up(lengths: NDArray[Any], step: float | None) -> NDArray[Any]:
    # A length that is a whole number of steps must not gain one by rounding.
    return np.maximum(np.ceil(lengths / step - 1e-9), 1) * step if step else lengths
