"""`SpeechDataset`."""

import inspect
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from fastio.audio.part import Part
from fastio.audio.resample import Resampler
from fastio.augment.chain import Chain, Transform
from fastio.augment.trimming import trimmed
from fastio.cache.options import CacheArgument
from fastio.corpus import Corpus
from fastio.corpus.store.catalogue import precomputed_rows
from fastio.dataset import arguments
from fastio.dataset.clip_source import ClipSource, open_sources
from fastio.dataset.items import Item, SpeechItems
from fastio.dataset.randomness import Request, drawing_from, spares_among
from fastio.dataset.references import Reference
from fastio.dataset.row_cache import RowCache
from fastio.dataset.selection import Filters, select_rows
from fastio.dataset.skipping import SkipLog, build_or_substitute, run_redrawing
from fastio.errors import SettingError
from fastio.features.prosody import Energy, Pitch, start_compiling_pitch
from fastio.limits import DEFAULT_LIMITS, Limits
from fastio.pipeline import Outputs
from fastio.pipeline.outputs import UNKNOWN_RATE, TokenFormat
from fastio.pipeline.segments import FrameExtrasArgument
from fastio.pipeline.tracks import named_tracks

_SETTLED = (
    "audio",
    "augment",
    "cache",
    "corpus",
    "features",
    "on_error",
    "segment_samples",
    "tokenizer",
)


class SpeechDataset(Dataset[Item]):
    """Utterances as waveforms, features and tokens. `dataset[i]` is a dict of unpadded values.

    Args:
        source: A `Corpus`, or anything that `Corpus` opens. For a folder that `precompute` wrote,
            the outputs and tokens default to those that it was given.
        features: A preset's name or a `Features`, for the batch key `features`; or a dict of them,
            which may have different rates.
        tokenizer: Maps a transcript to ids, for the key `tokens`. It runs once, here.
        audio: Whether batches hold the waveform; by default, only if there are no features. A dict
            of keys and rates gives several.
        sample_rate: Clips are resampled to it. By default the features'; without those, all clips
            must have one rate.
        resampler: `"soxr"` or `"torchaudio"`, in place of the features' own. Without those, soxr.
        min_duration, max_duration, max_tokens, min_tokens_per_second, max_tokens_per_second:
            Rows outside these bounds are left out and counted in `filtered_rows`.
        extra: Columns of the corpus to add to the batch. Arrays are padded on their last axis, or
            on the one that a dict gives for their column. None there says that an array does not
            follow the audio's time, which `Speed` and `TrimSilence` need to know.
        pitch, energy: Add these keys, with a value for each frame of the first spectrogram.
        augment: Transforms from `fastio.augment`. Under a `Loader` they follow its seed and epoch;
            `dataset[i]` and a plain list of indices draw anew each time, from torch's generator.
        segment_samples: Cuts so many samples from each clip, starting on a frame, and computes
            every output from them.
        segment_start: `"center"` always cuts the same segment, for validation.
        segment_fill: A shorter clip is filled up with `"zeros"`, or is repeated.
        frame_extras: Columns of per-frame arrays to add, cut in step with the segment. A dict
            gives each one's hop in samples; the default is the features'.
        origin: Adds `start_seconds` (in the recording, after any crop), `speed`, and `member` (of a
            `ConcatDataset`).
        reference: A `Reference`, which adds a second clip to each row.
        cache: A folder, `"memory"` or a `Cache`, which the first epoch fills.
        read_ahead: How many files are read at once, apart from the computing threads. By default
            64 for URLs and network mounts, and none for a local disk.
        on_error: With `"skip"`, a bad row leaves its batch, is logged once and is listed in
            `skipped_rows`. A batch with no good row is replaced by one good row.
        max_skipped_fraction: Skipping more than this share of the rows loaded is an error.
        limits: Bounds on manifests and audio files.
        corpus_options: Those of `Corpus`, such as `columns` and `speaker_map`.

    Example:
        >>> dataset = SpeechDataset("LJSpeech-1.1", features="vits-mel", audio=True)
        >>> dataset[1]["features"].shape
        torch.Size([80, 163])
    """

    def __init__(
        self,
        source: Any,
        *,
        features: arguments.FeaturesArgument = None,
        tokenizer: Any = None,
        audio: arguments.AudioArgument = None,
        sample_rate: int | None = None,
        resampler: Resampler | None = None,
        min_duration: float | None = None,
        max_duration: float | None = None,
        max_tokens: int | None = None,
        min_tokens_per_second: float | None = None,
        max_tokens_per_second: float | None = None,
        extra: arguments.ExtraArgument | None = None,
        pitch: bool | Pitch | None = None,
        energy: bool | Energy | None = None,
        augment: Transform | Iterable[Transform] = (),
        segment_samples: int | None = None,
        segment_start: Literal["random", "center"] = "random",
        segment_fill: Literal["zeros", "repeat"] = "zeros",
        frame_extras: FrameExtrasArgument = (),
        origin: bool = False,
        reference: Reference | None = None,
        cache: CacheArgument = None,
        read_ahead: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped_fraction: float = 0.5,
        limits: Limits = DEFAULT_LIMITS,
        **corpus_options: Any,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise SettingError(f"on_error must be 'raise' or 'skip', got {on_error!r}")
        if not 0 <= max_skipped_fraction <= 1:
            raise SettingError(f"max_skipped_fraction must be 0 to 1, got {max_skipped_fraction!r}")
        named = arguments.named_features(features)
        arguments.sample_rates(named, audio, sample_rate, limits)  # Before a long manifest is read.
        if pitch:
            start_compiling_pitch()

        corpus = _opened(source, limits, corpus_options)
        header: Mapping[str, Any] = {}
        if precomputed := precomputed_rows(corpus.table):
            catalogue = precomputed[0]
            if features is None:
                named, header = catalogue.features, catalogue.header
                audio = header["audio"] if audio is None else audio
            if header and (not isinstance(audio, Mapping) or audio == header["audio"]):
                sample_rate = sample_rate or catalogue.sample_rate
            extra = dict(catalogue.header["extra"]) if extra is None else extra
        audio = not named if audio is None else audio
        rates = arguments.sample_rates(named, audio, sample_rate, limits)
        rates = rates or (corpus.sample_rate or UNKNOWN_RATE,)
        waveforms = arguments.named_waveforms(audio, limits) or (
            {"audio": rates[0]} if audio else {}
        )
        chain = Chain.of(augment, named)
        stored_with = precomputed[0].resampler if precomputed else None
        named, resampler = arguments.with_resampler(named, resampler, rates, stored_with)
        outputs = Outputs(
            rates,
            named,
            waveforms,
            named_tracks(named, pitch, energy, header),
            chain,
            resampler=resampler,
            has_chosen_rate=rates != (UNKNOWN_RATE,),
            has_origin=origin,
        )
        outputs = arguments.with_segment(
            outputs, segment_samples, segment_start, segment_fill, frame_extras
        )
        arguments.refuse_false_origins(corpus, outputs)
        arguments.refuse_false_timestamps(corpus, chain)
        unreadable: Mapping[Part, str] = {}
        if chain.trim:
            if precomputed:
                raise SettingError("a precomputed folder cannot be trimmed; trim in precompute")
            corpus, unreadable = trimmed(corpus, chain.trim, rates[0] or None, limits)

        filters = Filters(
            min_duration, max_duration, max_tokens, min_tokens_per_second, max_tokens_per_second
        )
        corpus, tokens, self.filtered_rows = select_rows(corpus, filters, tokenizer, on_error)
        if not outputs.segment:
            arguments.refuse_long_clips(corpus, named, chain.longest_stretch)
        maps = {"speaker": corpus.table.speakers, "language": corpus.table.languages}
        outputs = replace(
            outputs,
            tokens=TokenFormat(tokens.pad_id, tokens.identity) if tokens else None,
            labels=tuple(key for key, labels in maps.items() if labels),
            extras=arguments.extra_axes(corpus, extra or (), outputs),
        )
        clip_source = ClipSource(
            corpus,
            outputs,
            open_sources(corpus, 0 if precomputed and not read_ahead else read_ahead, limits),
            limits,
            RowCache.open(corpus, cache),
            tokens,
            SkipLog(len(corpus), max_skipped_fraction) if on_error == "skip" else None,
            unreadable=unreadable,
        )
        if reference is not None:
            clip_source = clip_source.with_references(reference, cache, read_ahead)
        clip_source.prepare()

        self.corpus, self.features, self.audio, self.tokenizer = corpus, named, audio, tokenizer
        self.augment, self.segment_samples = chain.transforms, segment_samples
        self.cache, self.on_error = cache, on_error
        self.clip_source = clip_source
        """For fastio's other modules; not part of the public API."""

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> Item:
        return build_or_substitute(self._build, [index], spares_among(len(self))).data[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Item]:
        if not overrides_items(self):
            return build_or_substitute(self._build, indices, spares_among(len(self)))
        request = Request.of(indices, is_random=self.clip_source.declared.is_random)
        self.clip_source.expect(getattr(indices, "windows", ()))
        items = []
        for position, index in enumerate(indices):
            with drawing_from(request.of_position(position)):
                items.append(self[index])
        return items

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass that makes its own items may give these names a meaning of its own.
        is_settled = name in _SETTLED and "clip_source" in vars(self) and not overrides_items(self)
        if is_settled and value is not getattr(self, name):
            raise SettingError(f"{name} cannot be changed once the dataset is made; make another")
        super().__setattr__(name, value)

    def __copy__(self) -> "SpeechDataset":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        # Worker processes need only its ids, and it may be a lambda.
        return {**vars(self), "tokenizer": None}

    def __repr__(self) -> str:
        keys = self.clip_source.declared.padded_keys
        return f"<SpeechDataset of {len(self)} rows: {', '.join(keys)}>"

    @property
    def sample_rate(self) -> int:
        """With several rates, the one that `segment_samples` counts at."""
        return self.clip_source.declared.rates[0] or self.clip_source.outputs.rates[0]

    @property
    def skipped_rows(self) -> dict[int, str]:
        """The cause for each row that this process has skipped."""
        log = self.clip_source.skip_log
        return dict(log.causes) if log else {}

    @property
    def token_counts(self) -> NDArray[np.int64] | None:
        tokens = self.clip_source.tokens
        return tokens.counts if tokens else None

    @cached_property
    def padded_durations(self) -> NDArray[np.float64]:
        """The seconds that each row takes up in a batch, without its reference, for planning."""
        return self.clip_source.padded_seconds()

    def release_buffers(self) -> None:
        """Frees the memory that is kept for later batches, and flushes the cache to its disk."""
        self.clip_source.release_buffers()

    def _build(self, indices: Sequence[int], *, counted: bool = True) -> SpeechItems:
        """The good rows among `indices`, which may be none."""
        source, rows = self.clip_source, checked_rows(indices, len(self))
        source.expect(getattr(indices, "windows", ()))
        request = Request.of(indices, is_random=source.declared.is_random)
        clips_after = partial(source.clips, rows, request.random_keys(rows), request.groups)
        batch = run_redrawing(source.pipeline, clips_after)
        failures = {rows[position]: error for position, error in sorted(batch.failures.items())}
        source.settle(len(rows), failures, counted=counted)
        return SpeechItems(batch)


def overrides_items(dataset: SpeechDataset) -> bool:
    """Whether a subclass makes its own items, which the batched path must not bypass."""
    return type(dataset).__getitem__ is not SpeechDataset.__getitem__


def keeps_labels(dataset: SpeechDataset) -> bool:
    """Whether its items' speakers and languages are its corpus's, and so may be renumbered."""
    return not overrides_items(dataset) or getattr(dataset, "has_corpus_labels", False)


def checked_rows(indices: Sequence[int], count: int) -> list[int]:
    rows = list(map(operator.index, indices))
    if not rows or not -count <= (lowest := min(rows)) <= max(rows) < count:
        raise IndexError(f"rows {rows[:8]} are not all among this dataset's {count}")
    return [row % count for row in rows] if lowest < 0 else rows


def _opened(source: Any, limits: Limits, options: Mapping[str, Any]) -> Corpus:
    for name in options.keys() - inspect.signature(Corpus).parameters.keys():
        raise TypeError(f"SpeechDataset got an unexpected keyword argument {name!r}")
    if not isinstance(source, Corpus):
        return Corpus(source, limits=limits, **options)
    for name in (
        name for name, value in options.items() if value is not None and value is not False
    ):
        raise SettingError(f"the source is a Corpus already, so pass {name}= where that is opened")
    return source
