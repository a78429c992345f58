"""`Pipeline`.

Tensors are made with `torch.from_numpy` throughout: most of torch's functions release the GIL, and
getting it back from a busy training loop takes up to 5 ms each time.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from fastio import _core
from fastio._escaping import printable
from fastio.audio import decoders
from fastio.augment.draws import Draws
from fastio.errors import AudioError, FastioError, SettingError
from fastio.pipeline.batch import Batch, BatchFacts, Padding
from fastio.pipeline.clips import Clips
from fastio.pipeline.extras import stack_column
from fastio.pipeline.host import Allocator, Host, known_resamplers, name_of
from fastio.pipeline.lists import audio_of_lists
from fastio.pipeline.outputs import CLIP_COUNTS, REFERENCE, Outputs
from fastio.pipeline.segments import cut_frames
from fastio.pipeline.timed import timed_values
from fastio.storage import mounts, retrying

T = TypeVar("T")

# Threads build such a batch together. A smaller one is done well within a training step.
_MIN_SHARED_BYTES = 64 << 20


class Pipeline:
    """Builds batches that hold `outputs`. It owns their buffers. Thread-safe and fork-safe.

    Args:
        allocator: Gives the memory of the audio and features, in place of this one's own pools.
    """

    def __init__(self, outputs: Outputs, allocator: Allocator | None = None) -> None:
        decoders.configure()
        self.outputs, self._allocator = outputs, allocator
        shape = outputs.shape
        feature_type = str(shape.feature_dtype or torch.float32).removeprefix("torch.")
        self._sections = [("", outputs)]
        if outputs.reference:
            self._sections.append((REFERENCE, outputs.reference))
        self._queue = _core.RowQueue(_MIN_SHARED_BYTES)
        self._fixed_seconds, self._loads_audio = outputs.fixed_seconds, outputs.loads_audio
        self._samples_multiple = shape.samples_multiple(outputs.rates[0])
        self._chunk_seconds = outputs.chunk_seconds
        self._paddings: dict[str, Padding] = {}
        self._slots: dict[str, tuple[_core.BufferPool | None, str, int]] = {}
        for prefix, section in self._sections:
            self._paddings |= {prefix + key: each for key, each in section.audio_paddings().items()}
            for rate in section.rates:
                for key in section.keys_at(rate):
                    value_type = feature_type if key in section.features else "float32"
                    multiple = shape.samples_multiple(rate)
                    pool = None if allocator else _core.BufferPool()
                    self._slots[prefix + key] = pool, value_type, multiple

    def run(self, clips: Clips) -> Batch:
        """A bad row is left out and listed in `failures`; it is the caller's to raise."""
        batch = self._run(clips)
        if not (fault := _fault_of_a_mount(batch)):
            return batch
        del batch

        def again() -> Batch:
            if fault := _fault_of_a_mount(batch := self._run(clips)):
                raise retrying.PassingError(fault.cause)
            return batch

        return retrying.patiently("mounts", str(fault.path), again)

    def _run(self, clips: Clips) -> Batch:
        assert self.outputs.lists_clips or clips.listed is None, "see ClipSource.of_clips"
        job = None
        if self.outputs.lists_clips and self._loads_audio:
            batch = audio_of_lists(clips, self.outputs, lambda listed: self._audio(listed)[0])
        elif self._loads_audio:
            batch, job = self._audio(clips)
        else:
            batch = _without_audio(clips)
            if self.outputs.lists_clips:
                pairs = enumerate(clips.lists()[1])
                counts = [count for row, count in pairs if row not in batch.failures]
                batch = batch._replace(clip_counts=counts)
        if kept := _good_rows(len(clips.rows), batch.failures):
            self._add_columns(batch, clips, kept)
            if self.outputs.extras:
                fill_starts = self._add_extras(batch, "", self.outputs, clips, kept, job)
                batch = batch._replace(fill_starts=fill_starts)
            if batch.clip_counts:
                batch.values[CLIP_COUNTS] = integer_tensor(batch.clip_counts)
            if self.outputs.has_origin:
                members = _take(clips.members, kept) if clips.members else [0] * len(kept)
                batch.values["member"] = integer_tensor(members)
        return batch

    def _audio(self, clips: Clips) -> tuple[Batch, _core.BatchJob]:
        """A batch of just the keys that the native job gives."""
        host, count = Host(clips, self._allocator), len(clips.rows)
        natives = [recipe.native for recipe in host.recipes]
        slots = [*self._slots.values()]
        job = _core.BatchJob(slots, natives, count, host, [*known_resamplers], self._queue)
        errors = clips.errors + clips.references.errors if clips.references else clips.errors
        for clip, error in enumerate(errors):
            if error:
                host.fail(job, clip, error)
        wanted = [clip for clip in range(len(natives)) if clip % count not in host.failures]
        host.find_audio(job, wanted)
        for clip in wanted:
            if (recipe := host.recipes[clip]).has_steps:
                recipe.add_steps(job, clip, Draws(host.random_keys[clip]))
        try:
            job.run()
        except MemoryError:
            raise _too_large(job, host, wanted) from None

        failures = host.failures | _native_failures(job, host)
        kept = _good_rows(count, failures)
        facts = self._facts(job, host, kept, count)
        keys = _take(clips.random_keys, kept)
        batch = Batch({}, dict(self._paddings), {}, keys, failures, facts, host.bad_references)
        for recipe in set(host.recipes) if facts.cache_misses else ():
            if recipe.cache and recipe.cache.warns_if_unwritten:
                recipe.cache.stores.warn_if_unwritten()
        if kept:
            self._add_audio(batch, job, host)
            if self.outputs.timed:
                self._add_timed(batch, clips, kept, job)
            if self.outputs.has_origin:
                _add_origin(batch, clips, kept, job)
        return batch, job

    def release_buffers(self) -> None:
        """Frees the memory that is kept for later batches."""
        for pool, _, _ in self._slots.values():
            if pool:
                pool.trim()

    def _facts(self, job: _core.BatchJob, host: Host, kept: list[int], count: int) -> BatchFacts:
        seconds = job.stage_seconds()
        seconds["read"] += host.read_seconds
        if not seconds["augment"]:
            del seconds["augment"]
        facts = BatchFacts(len(kept), skipped_rows=count - len(kept), stage_seconds=seconds)
        rate = self.outputs.rates[0]
        for first in range(0, len(host.recipes), count) if kept else ():
            samples = job.sample_counts([first + row for row in kept] if first else kept)
            longest = max(samples) + -max(samples) % self._samples_multiple
            width = longest / rate
            width += -width % self._chunk_seconds if self._chunk_seconds else 0
            facts.padded_seconds += len(kept) * max(width, self._fixed_seconds)
            if not first:
                facts.audio_seconds = sum(samples) / rate
        if with_cache := [row for row in kept if host.recipes[row].cache]:
            facts.cache_hits = job.cached_count(with_cache)
            facts.cache_misses = len(with_cache) - facts.cache_hits
        return facts

    def _add_audio(self, batch: Batch, job: _core.BatchJob, host: Host) -> None:
        built = dict(zip(self._slots, enumerate(job.outputs()), strict=True))
        for key in self._paddings:
            slot, (values, lengths, extents) = built[key]
            dtype = getattr(torch, self._slots[key][1])
            if slot in host.blocks:  # A view, so that its allocator goes on following the memory.
                tensor = host.blocks[slot].view(dtype).view(values.shape)
            elif (tensor := torch.from_numpy(values)).dtype != dtype:
                tensor = tensor.view(dtype)
            _add(batch, key, tensor, lengths, extents)

    def _add_timed(self, batch: Batch, clips: Clips, kept: list[int], job: _core.BatchJob) -> None:
        for key, values, padding, *sizes in timed_values(self.outputs, batch, clips, kept, job):
            batch.values[key] = values
            if padding:
                batch.paddings[key] = padding
                _add(batch, key, values, *map(list, sizes))

    def _add_columns(self, batch: Batch, clips: Clips, kept: list[int]) -> None:
        batch.facts.longest_tokens = self._add_tokens(batch, "", self.outputs, clips, kept)
        batch.values["index"] = integer_tensor(_take(clips.rows, kept))
        batch.values["ids"] = _take(clips.ids, kept)
        batch.values["text"] = _take(clips.texts, kept)
        for key in self.outputs.labels:
            numbers = clips.speakers if key == "speaker" else clips.languages
            batch.values[key] = integer_tensor(_take(numbers, kept))
        if (references := clips.references) and (outputs := self.outputs.reference):
            batch.values[f"{REFERENCE}index"] = integer_tensor(_take(references.rows, kept))
            if outputs.has_text:
                batch.values[f"{REFERENCE}text"] = _take(references.texts, kept)
            self._add_tokens(batch, REFERENCE, outputs, references, kept)
            self._add_extras(batch, REFERENCE, outputs, references, kept, None)

    def _add_tokens(
        self, batch: Batch, prefix: str, outputs: Outputs, clips: Clips, kept: list[int]
    ) -> int:
        """Gives their width."""
        if not (tokens := outputs.tokens) or tokens.arrays:
            return 0
        multiple = self.outputs.shape.pad_to_tokens or 1
        ids, lengths = _core.pad_tokens(_take(clips.tokens, kept), tokens.pad_id, multiple)
        batch.paddings[prefix + "tokens"] = Padding(value=tokens.pad_id)
        _add(batch, prefix + "tokens", torch.from_numpy(ids), lengths, lengths)
        return int(ids.shape[1])

    @staticmethod
    def _add_extras(
        batch: Batch,
        prefix: str,
        outputs: Outputs,
        clips: Clips,
        kept: list[int],
        job: _core.BatchJob | None,
    ) -> dict[str, list[int]]:
        """Gives the batch's `fill_starts`."""
        fill_starts = {}
        for name, axis in outputs.extras.items():
            paths = [clips.parts[row][0].source.path or clips.ids[row] for row in kept]
            cells, widths = zip(*(_extra_cell(name, clips, row, job) for row in kept), strict=True)
            values, padding, lengths = stack_column(name, cells, axis, paths, max(widths))
            batch.values[prefix + name] = values
            if padding:
                batch.paddings[prefix + name] = padding
                extents = list(map(max, lengths, widths))
                _add(batch, prefix + name, values, extents, extents)
                if extents != lengths:
                    fill_starts[name] = [*lengths]
        return fill_starts


def _good_rows(count: int, failures: Mapping[int, FastioError]) -> list[int]:
    return [row for row in range(count) if row not in failures] if failures else [*range(count)]


def _without_audio(clips: Clips) -> Batch:
    others = clips.references.errors if clips.references else ()
    failures = {row: error for row, error in enumerate(clips.errors) if error}
    bad = {row: error for row, error in enumerate(others) if error and row not in failures}
    failures |= bad
    keys = [key for row, key in enumerate(clips.random_keys) if row not in failures]
    facts = BatchFacts(len(keys), skipped_rows=len(failures))
    return Batch({}, {}, {}, keys, failures, facts, list(bad))


def _add_origin(batch: Batch, clips: Clips, kept: list[int], job: _core.BatchJob) -> None:
    starts, speeds = [], []
    for row in kept:
        part, speed = clips.parts[row][0], job.speed(row)
        cut_seconds = job.cut(row)[0] / clips.recipes[row].outputs.rates[0] * speed
        starts.append(
            part.offset_seconds + (cut_seconds - part.silence_before_seconds) * part.speed
        )
        speeds.append(speed * part.speed)
    batch.values["start_seconds"] = torch.from_numpy(np.array(starts))
    batch.values["speed"] = torch.from_numpy(np.array(speeds))


def _fault_of_a_mount(batch: Batch) -> FastioError | None:
    for error in batch.failures.values():
        if error.path and mounts.has_dropped(error.path, error):
            return error
    return None


def _native_failures(job: _core.BatchJob, host: Host) -> dict[int, FastioError]:
    failures: dict[int, FastioError] = {}
    for row, (cause, clip, part, fault) in job.failures().items():
        path = name_of((part or host.parts[clip][0]).source)
        if fault == "side row":
            raise AudioError(cause, path=path)
        if fault == "rate":
            raise SettingError(
                f"{cause}, {_why_not_resampled(host.recipes[clip].outputs)}", path=path
            )
        failures[row] = AudioError(cause, path=path)
        if clip != row:
            host.bad_references.append(row)
    return failures


def _why_not_resampled(outputs: Outputs) -> str:
    if not outputs.has_chosen_rate:
        return "the first clip's rate. A corpus of several rates needs sample_rate= or features="
    return (
        "and the models of the features at that rate resample differently; choose one way for "
        'all of them with resampler="soxr" or resampler="torchaudio"'
    )


def _too_large(job: _core.BatchJob, host: Host, clips: list[int]) -> MemoryError:
    samples, clip = max(zip(job.sample_counts(clips), clips, strict=True))
    return MemoryError(
        f"a batch of {len(clips)} clips does not fit in memory; its longest, "
        f"{printable(name_of(host.parts[clip][0].source))}, lasts "
        f"{samples / host.recipes[clip].outputs.rates[0]:g} s. Pass max_duration= to the dataset, "
        "or max_batch_seconds= to the Loader"
    )


def _extra_cell(name: str, clips: Clips, row: int, job: _core.BatchJob | None) -> tuple[Any, int]:
    """The value, and the frames that it is to be filled up to."""
    outputs, cells = clips.recipes[row].outputs, clips.extras[row]
    assert cells is not None
    if job is None or not outputs.segment or name not in outputs.extra_hops:
        return cells[name], 0
    hop = outputs.extra_hops[name]
    try:
        frames = cut_frames(cells[name], outputs.extras[name], hop, outputs.segment, *job.cut(row))
    except SettingError as error:
        raise SettingError(f"{clips.parts[row][0].source.path}: its {name!r} {error}") from None
    return frames, outputs.segment.samples // hop


def _add(
    batch: Batch, key: str, values: torch.Tensor, lengths: list[int], extents: list[int]
) -> None:
    batch.values[key] = values
    batch.values[f"{key}_lens"] = integer_tensor(lengths)
    batch.extents[key] = extents
    batch.facts.size_bytes += values.nbytes


def integer_tensor(values: Sequence[int]) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.int64))


def _take(column: list[T], positions: list[int]) -> list[T]:
    return column if len(positions) == len(column) else [column[at] for at in positions]
