"""`SpeechDataset`."""

import copy
import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from fastio.audio.resample import check_rate
from fastio.augment.chain import Transform
from fastio.augment.trimming import trimmed
from fastio.cache.catalogue import precomputed_rows
from fastio.cache.options import CacheArgument
from fastio.cache.row_cache import RowCache
from fastio.cache.sources import Sources
from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.features.prosody import Energy, Pitch
from fastio.limits import DEFAULT_LIMITS, Limits
from fastio.loading import outputs
from fastio.loading.builder import BatchBuilder
from fastio.loading.extras import ExtraArgument, Extras
from fastio.loading.items import Item, SpeechItems
from fastio.loading.selection import Filters, select_rows
from fastio.loading.skipping import SkipLog, build_or_substitute
from fastio.loading.tracks import named_tracks
from fastio.loading.variation import FrameExtrasArgument, Variation, drawing_for


class SpeechDataset(Dataset[Item]):
    """Utterances as waveforms, features and tokens. `dataset[i]` is a dict of unpadded values.

    Args:
        source: A `Corpus`, or anything that `Corpus` opens. For a folder that `precompute` wrote,
            the outputs and tokens default to those that it was given.
        features: A preset's name or a `Features`, for the batch key `features`; or a dict of them.
        tokenizer: Maps a transcript to ids, for the key `tokens`. It runs once, here.
        audio: Whether batches hold the waveform. By default, only if there are no features.
        sample_rate: Clips are resampled to it. By default the features', or else the first clip's.
        min_duration, max_duration, max_tokens, min_tokens_per_second, max_tokens_per_second:
            Rows outside these bounds are left out and counted in `filtered_rows`.
        extra: Columns of the corpus to add to the batch. Arrays are padded on their last axis, or
            on the one that a dict gives for their column.
        pitch, energy: Add these keys, with a value for each frame of the first spectrogram.
        augment: Transforms from `fastio.augment`. Under a `Loader` they follow its seed and epoch;
            `dataset[i]` and a plain list of indices draw anew each time, from torch's generator.
        segment_samples: Cuts so many samples from each clip, starting on a frame, and computes
            every output from them. A shorter clip is filled up with zeros.
        segment_start: `"center"` always cuts the same segment, for validation.
        frame_extras: Columns of per-frame arrays to add, cut in step with the segment. A dict
            gives each one's hop in samples; the default is the features'.
        cache: A folder, `"memory"` or a `Cache`, which the first epoch fills.
        read_ahead: How many files are read at once, apart from the computing threads. By default
            64 for URLs and network mounts, and none for a local disk.
        on_error: With `"skip"`, a bad row leaves its batch, is logged once and is listed in
            `skipped_rows`. A batch with no good row is replaced by one good row.
        max_skipped_fraction: Skipping more than this share of the rows loaded is an error.
        limits: Bounds on manifests and audio files.

    Example:
        >>> dataset = SpeechDataset("LJSpeech-1.1", features="vits-mel", audio=True)
        >>> dataset[1]["features"].shape
        torch.Size([80, 163])
    """

    def __init__(
        self,
        source: Any,
        *,
        features: outputs.FeaturesArgument = None,
        tokenizer: Any = None,
        audio: bool | None = None,
        sample_rate: int | None = None,
        min_duration: float | None = None,
        max_duration: float | None = None,
        max_tokens: int | None = None,
        min_tokens_per_second: float | None = None,
        max_tokens_per_second: float | None = None,
        extra: ExtraArgument | None = None,
        pitch: bool | Pitch | None = None,
        energy: bool | Energy | None = None,
        augment: Transform | Iterable[Transform] = (),
        segment_samples: int | None = None,
        segment_start: Literal["random", "center"] = "random",
        frame_extras: FrameExtrasArgument = (),
        cache: CacheArgument = None,
        read_ahead: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped_fraction: float = 0.5,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise SettingError(f"on_error must be 'raise' or 'skip', got {on_error!r}")
        if audio not in (None, True, False):
            raise SettingError(f"audio must be True or False, got {audio!r}")
        if not 0 <= max_skipped_fraction <= 1:
            raise SettingError(f"max_skipped_fraction must be 0 to 1, got {max_skipped_fraction!r}")
        self.features = outputs.named_features(features)
        self.tokenizer = tokenizer
        self.on_error = on_error
        sample_rate = None if sample_rate is None else check_rate(sample_rate, limits)
        outputs.common_rate(self.features, sample_rate)  # Before a long manifest is read.

        corpus = source if isinstance(source, Corpus) else Corpus(source, limits=limits)
        if precomputed := precomputed_rows(corpus):
            catalogue = precomputed[0]
            if features is None:
                self.features = catalogue.features
                audio = catalogue.header["audio"] if audio is None else audio
            sample_rate = sample_rate or (None if self.features else catalogue.sample_rate)
            extra = dict(catalogue.header["extra"]) if extra is None else extra
        self.audio = not self.features if audio is None else audio
        sample_rate = outputs.common_rate(self.features, sample_rate)

        header = precomputed[0].header if precomputed and features is None else {}
        tracks = named_tracks(self.features, pitch, energy, header)
        variation = Variation(self.features, augment, segment_samples, segment_start, frame_extras)
        self.augment, self.segment_samples = variation.chain.transforms, segment_samples
        if trim := variation.chain.trim:
            if precomputed:
                raise SettingError("a precomputed folder cannot be trimmed; trim in precompute")
            corpus = trimmed(corpus, trim, sample_rate, limits)

        filters = Filters(
            min_duration, max_duration, max_tokens, min_tokens_per_second, max_tokens_per_second
        )
        self.corpus, self._tokens, self.filtered_rows = select_rows(
            corpus, filters, tokenizer, on_error
        )
        if not variation.segment:
            outputs.refuse_long_clips(self.corpus, self.features, variation.chain.longest_stretch)
        self._skip_log = SkipLog(len(self.corpus), max_skipped_fraction)
        self._builder = BatchBuilder(
            self.corpus,
            features=self.features,
            audio=self.audio,
            sample_rate=sample_rate,
            tokens=self._tokens,
            extras=Extras(self.corpus, extra or (), also=variation.extra_hops),
            skip_log=self._skip_log if on_error == "skip" else None,
            limits=limits,
            sources=Sources(self.corpus, 0 if precomputed and not read_ahead else read_ahead),
            cache=RowCache.open(self.corpus, cache),
            tracks=tracks,
            variation=variation,
        )
        variation.chain.load_kernels()

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> Item:
        return build_or_substitute(self.build, [index], len(self)).data[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Item]:
        with drawing_for(indices):
            if overrides_items(self):
                return [self[index] for index in indices]
            return build_or_substitute(self.build, indices, len(self))

    def __getstate__(self) -> dict[str, Any]:
        # Worker processes need only its ids, and it may be a lambda.
        return {**vars(self), "tokenizer": None}

    def __repr__(self) -> str:
        return f"<SpeechDataset of {len(self)} rows: {', '.join(self._builder.paddings)}>"

    @property
    def sample_rate(self) -> int:
        return self._builder.route.sample_rate

    @property
    def skipped_rows(self) -> dict[int, str]:
        """The cause for each row that this process has skipped."""
        return dict(self._skip_log.causes)

    @property
    def token_counts(self) -> NDArray[np.int64] | None:
        return self._tokens.counts if self._tokens else None

    @cached_property
    def padded_durations(self) -> NDArray[np.float64]:
        """The seconds that each row takes up in a batch, for planning."""
        variation = self._builder.variation
        if self._builder.fixed_seconds:
            return np.full(len(self), self._builder.fixed_seconds)
        if variation.segment:
            return np.full(len(self), variation.segment.samples / self.sample_rate)
        durations = self.corpus.durations
        if variation.chain.longest_stretch != 1:
            durations = durations * variation.chain.longest_stretch
        # Unreadable rows go among typical ones, where each takes one row from a batch.
        is_known = np.isfinite(durations)
        typical = np.median(durations[is_known]) if is_known.any() else 1.0
        return durations if is_known.all() else np.where(is_known, durations, typical)

    def build(self, indices: Sequence[int], *, counted: bool = True) -> SpeechItems:
        """The good rows among `indices`, which may be none."""
        rows, count = [operator.index(index) for index in indices], len(self)
        if not rows or not -count <= min(rows) <= max(rows) < count:
            raise IndexError(f"rows {rows[:8]} are not all among this dataset's {count}")
        rows = [row % count for row in rows]
        draws = self._builder.variation.draws(indices, rows)
        return self._builder.build(rows, counted=counted, draws=draws)

    def release_buffers(self) -> None:
        """Frees the memory that is kept for later batches, and flushes the cache to its disk."""
        self._builder.release_buffers()

    def _without_features(self) -> "SpeechDataset":
        """A twin for a back end that computes the features itself."""
        twin = copy.copy(self)
        twin._builder = self._builder.without_features()
        return twin


def overrides_items(dataset: SpeechDataset) -> bool:
    """Whether a subclass makes its own items, which the batched path must not bypass."""
    return type(dataset).__getitem__ is not SpeechDataset.__getitem__
