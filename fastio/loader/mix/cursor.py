"""Where a Loader is in a `Mix`: saves and restores each part's position."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from fastio.batching.clip_budget import ClipBudget
from fastio.batching.cursor import Cursor, Pass
from fastio.batching.epoch import EpochPlan
from fastio.batching.mix_planner import MixPlanner, Place, steps_done
from fastio.batching.mix_streams import Stream
from fastio.batching.mix_windows import Mark, Mixer
from fastio.batching.settings import Settings
from fastio.batching.state import (
    Position,
    check_fingerprint,
    read_state,
    reporting_damage,
    write_state,
)
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.loader.mix import state as saving
from fastio.loader.mix.mix import MixDataset
from fastio.loader.mix.numbering import KINDS, Numbering
from fastio.loader.mix.parts import Part, PlannedPart
from fastio.loader.mix.state import SavedMix, SavedPart, SavedWindow
from fastio.loader.windowed import max_window_bytes


class MixCursor(Cursor):
    """Unlike other epochs, one that is left early passes its remaining rows on to the next."""

    planner: MixPlanner

    def __init__(
        self,
        speech: SpeechView,
        settings: Settings,
        steps: int,
        *,
        seed: int | Callable[[], int],
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self._speech, dataset = speech, speech.dataset
        self._dataset: MixDataset = dataset
        self.numbering: Numbering = dataset.mix.current_numbering()
        self._parts = sorted(dataset.mix.all_parts, key=lambda part: part.name)
        self._absent_parts: dict[str, SavedPart] = {}
        budget = settings.budget
        with_tokens = bool(budget.max_batch_tokens or budget.max_batch_cost)
        with_clips = isinstance(budget, ClipBudget)
        views = {
            each: replace(each.view, shape=speech.shape, whole=speech) for each in dataset.members
        }
        self._planned = [
            PlannedPart(
                part, views[part.member], dataset.first_rows[part.member], with_tokens, with_clips
            )
            for part in self._parts
        ]
        streams = [each.stream(in_blocks=each.part.needs_blocks) for each in self._planned]
        zeros = np.zeros(len(streams))
        start = Place(Mark(0, zeros.astype(np.int64), zeros, zeros))
        shares = {part.name: part.share for part in self._parts}
        fingerprint = {**settings.by_name(), "steps": steps, "shares": shares}
        planner = MixPlanner(
            self._mixer(streams, settings), start, steps, len(dataset), fingerprint
        )
        super().__init__(planner, seed, rank, world_size)

    def plan_from(self, start: Position) -> EpochPlan:
        """Not cached, since leaving a pass early moves the next."""
        plan = self.planner.plan(self.seed, start, *self.ranks())
        return plan.rest_after(len(plan)) if start.ending else plan

    def set_epoch(self, epoch: int) -> None:
        # A trainer may end an epoch by naming the next: after a state, or with an iterator open.
        if (position := self._position()).progress and epoch == position.epoch + 1:
            self._hand_on(position)
        super().set_epoch(epoch)

    def begin(self, skipped_steps: int = 0) -> tuple[EpochPlan, Pass]:
        # An iterator that is kept may never be read again, so its rows must not be passed over.
        outer = self._running()
        if outer and self.upcoming_start().epoch == outer.start.epoch + 1:
            self._hand_on(outer.position())
        return super().begin(skipped_steps)

    def end(self, this_pass: Pass) -> None:
        was_open, is_inner = this_pass in self._open, this_pass.outer and this_pass.outer.is_running
        super().end(this_pass)
        if was_open and (is_inner or not this_pass.is_undone) and not this_pass.start.ending:
            steps = this_pass.delivered or this_pass.batch_count  # `begin_epoch` counts none.
            self._hand_on(this_pass.start.after(steps, this_pass.world_size))

    def part_totals(self) -> dict[str, dict[str, float]]:
        """Each part's hours and passes since the run began, on all ranks together."""
        planner = self.planner
        rows, seconds = planner.start.mark.positions * 1.0, planner.start.mark.seconds
        if (steps := planner.steps_before(self._position())) or planner.start.window:
            rows, seconds = planner.timeline(self.seed, self.ranks()[1]).given_after(steps)
        return {
            part.name: {"hours": given / 3600, "passes": count and count / len(part)}
            for part, count, given in zip(self._parts, rows.tolist(), seconds.tolist(), strict=True)
        }

    def state_dict(self, batches_delivered: int | None = None) -> dict[str, Any]:
        self.require_known_position(batches_delivered)
        planner, position = self.planner, self._position(batches_delivered)
        timeline = planner.timeline(self.seed, self.ranks()[1])
        place, formed = timeline.place_after(planner.steps_before(position))
        names, numbers = [part.name for part in self._parts], self.numbering.small_maps()
        window = formed and SavedWindow.of(place, formed, names, self.failed_rows)
        parts = self._absent_parts | self._saved_parts(place.mark, numbers)
        saved = SavedMix(planner.steps, place.mark.windows, numbers, parts, window)
        state = write_state(self.seed, position, planner.settings.by_name(), {})
        return state | {"mix": saved.written()}

    def checked_state(self, state: Mapping[str, Any]) -> tuple[int, Position]:
        """The position counts in this Loader's steps, which may be other than the state's."""
        seed, position = read_state(state)
        saved, steps = SavedMix.read(state), self.planner.steps
        try:
            check_fingerprint(state, self.planner.settings.by_name(), remedy=saving.WITHOUT_WINDOW)
        except SettingError:
            if saved.window:
                raise
        done = saved.steps if position.ending else steps_done(position)
        if done >= steps:
            return seed, Position(position.epoch, ending=position.ending or "in loop")
        if position.ending:
            return seed, Position(position.epoch).after(done, 1)
        return seed, position

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        (seed, position), saved = self.checked_state(state), SavedMix.read(state)
        usual, names = self.planner, [part.name for part in self._parts]
        streams = [
            _resumed(stream, planned, saved.parts.get(planned.name))
            for stream, planned in zip(usual.mixer.streams, self._planned, strict=True)
        ]
        done = usual.steps if position.ending else steps_done(position)
        planner = replace(
            usual,
            mixer=self._mixer(streams, usual.settings),
            start=saved.place_of(streams),
            first_steps={position.epoch: -done},
        )
        if saved.window and planner.start.window:
            with reporting_damage():
                formed = planner.mixer.form(planner.start.window, seed)
            _check_window(saved.window, saving.stretches_of(formed, names), len(formed.bounds) - 1)
        numbering = self._numbering_after(saved)

        super().load_state_dict(state)
        self.replace_planner(planner)
        self._absent_parts = {
            name: replace(part, share=0.0, lead=0.0)
            for name, part in saved.parts.items()
            if name not in planner.fingerprint["shares"]
        }
        self.numbering = self._dataset.mix.numbering = numbering
        self._speech.sources[:] = self._dataset.numbered_sources()  # Its builder has this list too.

    def _hand_on(self, position: Position) -> None:
        """Has the next epoch begin there."""
        planner, epoch = self.planner, position.epoch
        if (steps := planner.steps_before(position)) != planner.steps_before(Position(epoch + 1)):
            earlier = {n: step for n, step in planner.first_steps.items() if n <= epoch}
            planner.first_steps = earlier | {epoch + 1: steps}

    def _mixer(self, streams: list[Stream], settings: Settings) -> Mixer:
        speech = self._speech
        return Mixer(streams, settings, max_window_bytes(speech), speech.reference_seconds)

    def _saved_parts(self, mark: Mark, numbers: Mapping[str, Any]) -> dict[str, SavedPart]:
        numbering = self.numbering
        places = {member: place for place, member in enumerate(numbering.members)}

        @cache
        def labels(member: Any) -> dict[str, Any]:
            kinds = (k for k in KINDS if not numbering.is_among(member, k, numbers.get(k, {})))
            return {kind: numbering.digest(member, kind) for kind in kinds}

        return {
            part.name: SavedPart(
                rows=len(part),
                digests=list(filter(None, [part.digest, part.content_digest])),
                blocks=_blocks_digest(self.planner.mixer.streams[number]),
                position=int(mark.positions[number]),
                seconds=float(mark.seconds[number]),
                share=part.share,
                lead=float(mark.leads[number]),
                joined=places[part.member],
                labels=labels(part.member),
            )
            for number, part in enumerate(self._parts)
        }

    def _numbering_after(self, saved: SavedMix) -> Numbering:
        known = [part for part in self._parts if part.name in saved.parts]
        known.sort(key=lambda part: saved.parts[part.name].joined)
        members = list(dict.fromkeys([*(part.member for part in known), *self._dataset.members]))
        numbering = self.numbering
        if saved.numbers or members != numbering.members:
            numbering = Numbering(members, saved.numbers)
        for part in known:
            for kind, digest in saved.parts[part.name].labels.items():
                if kind in KINDS and numbering.digest(part.member, kind) != digest:
                    raise SettingError(
                        f"the {kind}s of the part {part.name!r} would not have the numbers that "
                        "they had in the saved state. Keep every earlier part as it was, with a "
                        "share of 0 if it is not wanted, and add new rows as another dataset",
                        kind="changed",
                    )
        return numbering


def _resumed(stream: Stream, planned: PlannedPart, saved: SavedPart | None) -> Stream:
    """A part goes on in the order in which it began, wherever it is stored now."""
    if saved is None:
        return stream
    part = planned.part
    if saved.rows != len(part):
        raise _changed(part, f"it had {saved.rows:,} rows, and has {len(part):,}")
    if part.digest not in saved.digests and part.content_digest not in saved.digests:
        raise _changed(part, "the ids, transcripts or order of its dataset's rows differ")
    if (saved.blocks is None) != (stream.bounds is None):
        stream = planned.stream(in_blocks=saved.blocks is not None)
    if saved.blocks != _blocks_digest(stream):
        raise _changed(part, "its rows lie otherwise in their shards")
    return stream


def _changed(part: Part, cause: str) -> SettingError:
    return SettingError(
        f"the part {part.name!r} has changed since the state was saved: {cause}. Restore it, and "
        "add any new rows as a part of their own; or give it a new name, to start it afresh",
        kind="changed",
    )


def _blocks_digest(stream: Stream) -> str | None:
    arrays = [each for each in (stream.bounds, stream.storage_order) if each is not None]
    return saving.digest_of(*arrays) if arrays else None


def _check_window(saved: SavedWindow, stretches: Mapping[str, Any], batch_count: int) -> None:
    for name, stretch in saved.parts.items():
        if stretches[name] != list(stretch):
            raise SettingError(
                f"the saved state is within a window, in which the rows of the part {name!r} had "
                f"other lengths. Restore its files, tokenizer and padding, {saving.WITHOUT_WINDOW}",
                kind="changed",
            )
    if saved.batches_done >= batch_count:
        raise SettingError("the saved state is damaged: it is past the end of its window")
