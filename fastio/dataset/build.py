"""The one way from a `Request` to its batch, for one `SpeechDataset` or several."""

import copy
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from operator import index as as_integer
from typing import Any, NamedTuple

import numpy as np
import torch

from fastio._core import random_bits
from fastio.augment.draws import epoch_key
from fastio.batching import Request
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.groups import Groups
from fastio.dataset.items import HeldOutValues, Item, OwnItems, SpeechItems
from fastio.dataset.mixing import joint_outputs, label_alike
from fastio.dataset.row_tokens import OverPlanError, add_row_tokens
from fastio.dataset.tokens import Rows
from fastio.dataset.wrappers import RowMap
from fastio.errors import FastioError, SettingError
from fastio.pipeline import Batch, BatchFacts, Clips, Pipeline
from fastio.pipeline.host import Allocator
from fastio.pipeline.outputs import ShapeOptions

_REPEAT_STREAM = -4
_SUBSTITUTE_TRIES = 64
_GOLDEN_STEP = 2654435761  # A prime: successive multiples visit every row, far apart.

_epoch_key = lru_cache(maxsize=8)(epoch_key)

RowsByPart = dict[int, dict[int, int]]
"""For each part, its row at each of the batch's positions that it fills."""


@dataclass
class TrainingRows:
    """The rows that may be references or substitutes. No other may, lest it cross a split."""

    is_known: bool = True
    """If not, only a request from a plan of just so many rows can vouch for them."""
    rows: Rows | None = None
    """None for all."""
    groups: dict[int, Groups] = field(default_factory=dict)
    """By part, where they are narrower than the part's own."""
    held_out_values: dict[str, frozenset[Any]] = field(default_factory=dict)
    """By extra column, its values in the other rows, once they have been asked for."""


class ItemDraw(NamedTuple):
    """What the row that a subclass's `__getitem__` is making draws from."""

    builder: "BatchBuilder"
    part: int
    request: Request


class RowSkipped(BaseException):
    """Carries a skipped row past a subclass's `__getitem__`, whatever that catches."""


current_draw: ContextVar[ItemDraw | None] = ContextVar("draw", default=None)


@dataclass(eq=False)
class BatchBuilder:
    """Thread-safe and fork-safe. Its parts are the SpeechDatasets that `row_map` lays out."""

    parts: list[Any]
    sources: list[ClipSource]
    row_map: RowMap
    training: TrainingRows = field(default_factory=TrainingRows)
    makes_own_items: bool = False
    shape: ShapeOptions | None = None
    part_names: Callable[[list[int]], list[str]] | None = None
    """For a Mix: from rows to their values of the batch's `source`."""
    allocator: Allocator | None = None
    may_be_empty: bool = False
    """Whether a batch of nothing but bad rows is left empty, rather than given a substitute."""

    def __post_init__(self) -> None:
        sizes, numbers, _ = self.row_map
        self._first_numbers = [0, *accumulate(sizes)]
        self.row_count = self._first_numbers[-1] if numbers is None else len(numbers)
        # Rows draw by their number among the distinct datasets, so a split changes no draw.
        distinct = dict(zip(map(id, self.parts), sizes, strict=True))
        starts = dict(zip(distinct, accumulate(distinct.values(), initial=0), strict=False))
        self._first_draws = [starts[id(part)] for part in self.parts]
        self._is_random = any(source.declared.is_random for source in self.sources)
        self._draws_references = any(each.draws_references for each in self.sources)
        self._borrows_texts = any(part.borrows_texts for part in self.parts)
        self._block_parts = [n for n, each in enumerate(self.sources) if each.fetches_blocks]
        self._has_whole_corpora = has_whole_corpora(self.row_map, self.sources)
        self._pipeline: Pipeline | None = None
        self._copies: list[int] | None = None
        if self._is_random and (numbers is not None or len(distinct) < len(sizes)):
            draws = self.distinct_numbers(self.row_map.all_numbers())
            if len(np.unique(draws)) < len(draws):
                self._copies = count_repeats(draws.tolist())

    def fetch(self, indices: Sequence[int]) -> SpeechItems | OwnItems:
        """The good rows or, if there is none, a substitute, so that ranks stay in step."""
        request = indices if isinstance(indices, Request) else self.request_for(indices)
        if self._draws_references and not self._knows_training_rows(request):
            raise _unknown_training_rows("a reference")
        if self._block_parts:
            self._expect_windows(request)
        items = self._good_items(request)
        items.held_out_values = held_out = self._held_out_reader(request)
        if items.facts.rows or self.may_be_empty:
            return items
        spares = self._spare_rows(request)
        for attempt in range(1, min(_SUBSTITUTE_TRIES, len(spares)) + 1):
            row = int(spares[(request[0] + attempt * _GOLDEN_STEP) % len(spares)])
            if substitute := self._good_items(request.of_rows([row], is_substitute=True)):
                substitute.facts.skipped_rows = items.facts.skipped_rows
                substitute.facts.substitutes, substitute.held_out_values = 1, held_out
                return substitute
        raise FastioError(
            f"rows {request[:8]} are bad, and so is every substitute that was tried; the causes "
            "are in the log and in the dataset's skipped_rows. Is the storage still there?"
        )

    def request_for(self, rows: Sequence[int]) -> Request:
        """Rows that come without an epoch draw anew each time, from torch's generator."""
        if not self._is_random:
            return Request(rows)
        seed = int(torch.randint(2**62, (), device="cpu"))
        return Request(rows, seed=seed, repeats=count_repeats(rows))

    def item_of_part(self, part: int, row: int, request: Request) -> Item:
        """What `SpeechDataset.__getitem__` gives to a subclass. `row` is the part's own."""
        by_part = {part: {0: row}}
        keys = self.random_keys(by_part, request)
        if items := self._run(self.sources[part].pipeline, by_part, keys, request):
            self._name_parts(items, request)  # The subclass may copy it to a dict of its own.
            return items.data[0]
        raise RowSkipped

    def random_keys(self, by_part: RowsByPart, request: Request) -> list[int]:
        """For each position, a hash of the seed, the epoch, the row and which copy it is."""
        key, keys = _epoch_key(request.seed, request.epoch), [0] * len(request)
        for part, rows in by_part.items():
            first = self._first_draws[part]
            for position, row in rows.items():
                keys[position] = random_bits(key, first + row)
        repeats = request.repeats or ()
        if copies := self._copies:  # A row that a Subset lists twice draws as two rows would.
            pairs = zip(repeats or [0] * len(request), request, strict=True)
            repeats = [repeat + (copies[row] << 32) for repeat, row in pairs]
        for position, repeat in enumerate(repeats):
            if repeat:
                keys[position] = random_bits(random_bits(keys[position], _REPEAT_STREAM), repeat)
        return keys

    def distinct_numbers(self, numbers: Rows) -> Rows:
        """Those of `row_map`, if each part were laid out only once."""
        shifts = np.subtract(self._first_draws, self._first_numbers[:-1])
        return np.asarray(numbers + shifts[self.row_map.leaf_of(numbers)])

    def groups_within(self, rows: Rows | None) -> dict[int, Groups]:
        """By part, the groups that references are drawn from if only these rows are in training."""
        numbers = self._numbers_of(rows)
        if numbers is None or not self._draws_references:
            return {}
        draws, by_first = np.unique(self.distinct_numbers(numbers)), {}
        for first, source in dict(zip(self._first_draws, self.sources, strict=True)).items():
            if isinstance(source.reference_rows, Groups):
                start, end = np.searchsorted(draws, [first, first + len(source.corpus)])
                by_first[first] = source.reference_rows.within(draws[start:end] - first)
        return {n: by_first[at] for n, at in enumerate(self._first_draws) if at in by_first}

    @property
    def is_frozen(self) -> bool:
        """Whether it runs none of the program's code, which may change between epochs."""
        steps = (step for each in self.sources for step in (each.declared.chain, each.tokens))
        return not self.makes_own_items and not any(step and step.calls_user_code for step in steps)

    @property
    def reads_ahead(self) -> bool:
        return not self.makes_own_items and any(each.sources.requests for each in self.sources)

    def prefetch_files(self, request: Request) -> None:
        """Lets slow storage start on a batch that no thread is free to build yet."""
        with suppress(IndexError, TypeError, FastioError):  # Building the batch reports these.
            self._expect_windows(request)
            for part, rows in self._rows_by_part(request).items():
                if self.sources[part].sources.requests:
                    self.sources[part].prefetch_files(list(rows.values()))

    def reads_label_files(self, request: Request) -> bool:
        by_part = self._rows_by_part(request).items()
        return any(self.sources[part].has_label_files([*rows.values()]) for part, rows in by_part)

    def release_buffers(self) -> None:
        if self._pipeline:
            self._pipeline.release_buffers()
        for source in self.sources:
            source.release_buffers()

    def _good_items(self, request: Request) -> SpeechItems | OwnItems:
        items: SpeechItems | OwnItems
        if self.makes_own_items:
            items, good_rows = self._own_items(request)
        else:
            items = self._built_items(request)
            good_rows = [row for at, row in enumerate(request) if at not in items.batch.failures]
        self._name_parts(items, good_rows)
        return items

    def _name_parts(self, items: SpeechItems | OwnItems, rows: list[int]) -> None:
        """Adds a Mix's `source`."""
        if not (self.part_names and rows):
            return
        names = self.part_names(rows)
        if isinstance(items, SpeechItems):
            items.batch.values["source"] = names
            return
        for item, name in zip(items, names, strict=True):
            if isinstance(item, Item):
                item["source"] = name

    def _built_items(self, request: Request) -> SpeechItems:
        if self._pipeline is None:
            # The dataset's own pipeline has buffers that outlast a Loader.
            is_own = len(self.sources) == 1 and not (self.allocator or self.shape)
            self._pipeline = self.sources[0].pipeline if is_own else self._joint_pipeline()
        by_part = self._rows_by_part(request)
        return self._run(self._pipeline, by_part, self.random_keys(by_part, request), request)

    def _joint_pipeline(self) -> Pipeline:
        outputs = joint_outputs(self.sources).shaped(self.shape or ShapeOptions())
        return Pipeline(outputs, self.allocator)

    def _run(
        self, pipeline: Pipeline, by_part: RowsByPart, keys: list[int], request: Request
    ) -> SpeechItems:
        clips, redraws = self._clips(by_part, keys, ()), [0] * len(keys)
        batch = self._batch(pipeline, by_part, clips)
        # A bad reference must not cost a good row, so the batch is built again with another.
        while batch.bad_references:
            sources = self._sources_by_position(by_part)
            for at in set(batch.bad_references):
                if sources[at].skip_log or isinstance(batch.failures[at], OverPlanError):
                    redraws[at] += 1
            tried, clips = clips.references, self._clips(by_part, keys, redraws)
            if not tried or not clips.references or clips.references.rows == tried.rows:
                break
            batch = self._batch(pipeline, by_part, clips)
        for part, rows in by_part.items():
            failures = {rows[at]: batch.failures[at] for at in sorted(batch.failures) if at in rows}
            self.sources[part].report_failures(len(rows), failures, request.is_substitute)
        return SpeechItems(batch)

    def _batch(self, pipeline: Pipeline, by_part: RowsByPart, clips: Clips) -> Batch:
        """A RowTokenizer's arrays come last, as they depend on the lengths of the audio."""
        batch, outputs = pipeline.run(clips), pipeline.outputs
        if not (outputs.tokens and outputs.tokens.arrays):
            return batch
        sources, failed = self._sources_by_position(by_part), list[int]()
        while batch.values and (failures := add_row_tokens(batch, clips, sources, outputs)):
            errors = [failures.get(at, error) for at, error in enumerate(clips.errors)]
            batch = pipeline.run(clips := clips._replace(errors=errors))
            failed += failures
        return batch._replace(bad_references=[*batch.bad_references, *failed])

    def _sources_by_position(self, by_part: RowsByPart) -> list[ClipSource]:
        parts = {at: part for part, rows in by_part.items() for at in rows}
        return [self.sources[parts[at]] for at in range(len(parts))]

    def _clips(self, by_part: RowsByPart, keys: list[int], redraws: Sequence[int]) -> Clips:
        pieces = [
            self.sources[part].clips(
                list(rows.values()),
                keys if len(by_part) == 1 else [keys[at] for at in rows],
                self.training.groups.get(part),
                redraws and [redraws[at] for at in rows],
            )
            for part, rows in by_part.items()
        ]
        if (members := self.row_map.leaf_members) is None:
            return pieces[0]
        places = [(at, members[part]) for part, rows in by_part.items() for at in rows]
        order = sorted(range(len(keys)), key=places.__getitem__)
        clips = pieces[0] if len(pieces) == 1 else Clips.concatenate(pieces, order)
        return clips._replace(members=[places[at][1] for at in order])

    def _own_items(self, request: Request) -> tuple[SpeechItems | OwnItems, list[int]]:
        """Each row from its part's `__getitem__`, and the rows that were not skipped."""
        by_part = self._rows_by_part(request)
        if len(self.parts) == 1 and (batch := self.parts[0].stored_batch([*by_part[0].values()])):
            keys = self.random_keys(by_part, request)
            return SpeechItems(batch._replace(random_keys=keys)), request
        places = sorted(
            (at, part, row) for part, rows in by_part.items() for at, row in rows.items()
        )
        items, good_rows, kept = [], [], []
        for position, part, row in places:
            own = request.of_rows(
                [request[position]], repeats=request.repeats and [request.repeats[position]]
            )
            token = current_draw.set(ItemDraw(self, part, own))
            try:
                items.append(self.parts[part][row])
                good_rows.append(request[position])
                kept.append((self.sources[part], row, self.parts[part].keeps_labels))
            except RowSkipped:
                pass
            finally:
                current_draw.reset(token)
        if len(self.parts) > 1:
            label_alike(items, kept, self.sources)
        facts = BatchFacts(len(items), skipped_rows=len(request) - len(items))
        return OwnItems(items, facts), good_rows

    def _rows_by_part(self, request: Request) -> RowsByPart:
        rows, numbers = checked_rows(request, self.row_count), self.row_map.numbers
        if numbers is not None:
            rows = list(map(numbers.item, rows))
        if len(self.parts) == 1:
            return {0: dict(enumerate(rows))}
        by_part: RowsByPart = defaultdict(dict)
        for position, number in enumerate(rows):
            part = bisect_right(self._first_numbers, number) - 1
            by_part[part][position] = number - self._first_numbers[part]
        return by_part

    def _numbers_of(self, rows: Rows | None) -> Rows | None:
        """Those of `row_map` for these rows. None stands for all, here and in the result."""
        numbers = self.row_map.numbers
        if rows is None:
            return numbers
        return rows if numbers is None else numbers[rows]

    def _held_out_reader(self, request: Request) -> HeldOutValues | None:
        return partial(self._held_out_values, request) if self._borrows_texts else None

    def _held_out_values(self, request: Request, column: str) -> frozenset[Any]:
        if not self._knows_training_rows(request):
            raise _unknown_training_rows("the source of a prompt")
        training, numbers = self.training, self._numbers_of(self.training.rows)
        if numbers is None:
            return frozenset()
        if column not in training.held_out_values:
            trained, values = self.distinct_numbers(numbers), set()
            for first, source in dict(zip(self._first_draws, self.sources, strict=True)).items():
                rows = np.setdiff1d(np.arange(len(source.corpus)), trained - first)
                values.update(source.corpus.extra_values(column, rows.tolist()))
            training.held_out_values[column] = frozenset(values)
        return training.held_out_values[column]

    def _knows_training_rows(self, request: Request) -> bool:
        if all(part.all_rows_in_training for part in self.parts):
            return True
        rows = self.training.rows
        is_whole_plan = request.drawable_rows == (self.row_count if rows is None else len(rows))
        return self.training.is_known or (is_whole_plan and self._has_whole_corpora)

    def twin(self, **changes: Any) -> "BatchBuilder":
        """For the same rows and sources. Unlike `replace`, it makes no pass over the rows."""
        twin = copy.copy(self)
        vars(twin).update(changes, _pipeline=None)
        return twin

    def _spare_rows(self, request: Request) -> Sequence[int] | Rows:
        if self._knows_training_rows(request):
            return range(self.row_count) if self.training.rows is None else self.training.rows
        if not request.spare_rows:
            raise _unknown_training_rows(f"the substitute for the bad rows {request[:8]}")
        return request.spare_rows

    def _expect_windows(self, request: Request) -> None:
        if (windows := request.windows) is None:
            return
        for part in self._block_parts:
            self.sources[part].expect_windows(
                [(key, partial(self._own_rows, part, rows)) for key, rows in windows]
            )
        request.windows = None  # Send each read-ahead hint once; later it may be stale.

    def _own_rows(self, part: int, rows: Callable[[], Rows]) -> Rows:
        numbers = rows() if self.row_map.numbers is None else self.row_map.numbers[rows()]
        first, stop = self._first_numbers[part : part + 2]
        return numbers[(numbers >= first) & (numbers < stop)] - first


def has_whole_corpora(row_map: RowMap, sources: Sequence[ClipSource]) -> bool:
    """A subclass of another length leaves out rows, or renumbers them, in a way of its own."""
    return row_map.leaf_sizes == [len(source.corpus) for source in sources]


def checked_rows(indices: Sequence[int], count: int) -> list[int]:
    rows = list(map(as_integer, indices))
    if not rows or not -count <= (lowest := min(rows)) <= max(rows) < count:
        raise IndexError(f"rows {rows[:8]} are not all among this dataset's {count}")
    return [row % count for row in rows] if lowest < 0 else rows


def count_repeats(numbers: Sequence[int]) -> list[int]:
    """How many times each has come before it."""
    seen: Counter[int] = Counter()
    repeats = []
    for number in map(int, numbers):
        repeats.append(seen[number])
        seen[number] += 1
    return repeats


def _unknown_training_rows(what: str) -> SettingError:
    return SettingError(
        f"this loader does not say which of the dataset's rows are in training, so {what} could "
        "be a held-out row. Give fastio.Loader the dataset, or a Subset of it, and no sampler of "
        "your own. If the dataset holds no held-out row, pass it all_rows_in_training=True"
    )
