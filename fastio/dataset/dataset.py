"""`SpeechDataset`."""

import functools
import inspect
import pickle
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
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
from fastio.dataset.build import BatchBuilder, TrainingRows, checked_rows, current_draw
from fastio.dataset.clip_lists import refuse_unfit_outputs
from fastio.dataset.clip_source import ClipSource, open_sources
from fastio.dataset.items import Item
from fastio.dataset.other_loaders import (
    check_concatenations,
    is_beside_clip_lists,
    is_under_a_loader,
)
from fastio.dataset.reference_source import with_references
from fastio.dataset.references import Reference
from fastio.dataset.row_cache import RowCache
from fastio.dataset.selection import Filters, Selection
from fastio.dataset.skipping import SkipLog
from fastio.dataset.statistics import Statistics, statistics_of
from fastio.dataset.timed import LabelMaps, TimedArgument, timed_outputs
from fastio.dataset.wrappers import RowMap
from fastio.errors import SettingError
from fastio.features.prosody import Energy, Pitch, start_compiling_pitch
from fastio.limits import DEFAULT_LIMITS, Limits
from fastio.pipeline import Batch, Outputs
from fastio.pipeline.outputs import CLIP_COUNTS, UNKNOWN_RATE
from fastio.pipeline.segments import FrameExtrasArgument
from fastio.pipeline.tracks import named_tracks

_FIXED = (
    "all_rows_in_training",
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
        tokenizer: Maps a transcript to ids, for the key `tokens`. It runs once, here. A
            `RowTokenizer` sees the whole row, and may give several keys.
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
        timed: Adds tracks of the corpus, each as `"spans"`, `"frames"` or `"durations"`. A
            folder, or False, is the `Corpus` argument of this name.
        label_maps: For those tracks, each label's number. By default they are in sorted order.
        reference: A `Reference`, which adds a second clip to each row.
        cache: A folder, `"memory"` or a `Cache`, which the first epoch fills.
        read_ahead: How many files are read at once, apart from the computing threads. By default
            64 for URLs and network mounts, and none for a local disk.
        on_error: With `"skip"`, a bad row leaves its batch, is logged once and is listed in
            `skipped_rows`.
        max_skipped_fraction: Skipping more than this share of the rows loaded is an error.
        all_rows_in_training: Says that no row is held out, so any may be a reference or stand in
            for a bad one. Only a stock DataLoader, or a sampler of your own, needs to be told.
        limits: Bounds on manifests and audio files.
        corpus_options: Those of `Corpus`, such as `columns` and `speaker_map`.

    Example:
        >>> dataset = SpeechDataset("LJSpeech-1.1", features="vits-mel", audio=True)
        >>> dataset[1]["features"].shape
        torch.Size([80, 163])
    """

    borrows_texts = False
    """Whether extra columns hold other rows' texts, which a collate function must check."""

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
        timed: TimedArgument = None,
        label_maps: LabelMaps | None = None,
        reference: Reference | None = None,
        cache: CacheArgument = None,
        read_ahead: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped_fraction: float = 0.5,
        all_rows_in_training: bool = False,
        limits: Limits = DEFAULT_LIMITS,
        **corpus_options: Any,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise SettingError(f"on_error must be 'raise' or 'skip', got {on_error!r}")
        if not 0 <= max_skipped_fraction <= 1:
            raise SettingError(f"max_skipped_fraction must be 0 to 1, got {max_skipped_fraction!r}")
        if not isinstance(reference, Reference | None):
            raise SettingError(f"reference must be a fastio.Reference, got {reference!r}")
        named = arguments.named_features(features)
        arguments.sample_rates(named, audio, sample_rate, limits)  # Before a long manifest is read.
        if pitch:
            start_compiling_pitch()

        if not isinstance(timed, Mapping | None):
            corpus_options["timed"], timed = timed, None
        corpus = _opened(source, limits, corpus_options)
        header: Mapping[str, Any] = {}
        stored_extras: dict[str, int] = {}
        if precomputed := precomputed_rows(corpus.table):
            catalogue = precomputed[0]
            if features is None:
                named, header = catalogue.features, catalogue.header
                audio = header["audio"] if audio is None else audio
            if header and (not isinstance(audio, Mapping) or audio == header["audio"]):
                sample_rate = sample_rate or catalogue.sample_rate
            stored_extras = dict(catalogue.header["extra"])
        audio = not named and len(corpus.clips) > 0 if audio is None else audio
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
            lists_clips=corpus.table.clip_lists is not None,
        )
        outputs = arguments.with_segment(
            outputs, segment_samples, segment_start, segment_fill, frame_extras
        )
        refuse_unfit_outputs(corpus, outputs, has_reference=reference is not None)
        arguments.refuse_false_origins(corpus.clips, outputs)
        arguments.refuse_false_timestamps(corpus, chain)
        unreadable: Mapping[Part, str] = {}
        if chain.trim:
            if precomputed:
                raise SettingError("a precomputed folder cannot be trimmed; trim in precompute")
            corpus, unreadable = trimmed(corpus, chain.trim, rates[0] or None, limits)

        filters = Filters(
            min_duration, max_duration, max_tokens, min_tokens_per_second, max_tokens_per_second
        )
        rows = Selection(corpus, filters, tokenizer, reference, has_audio=outputs.loads_audio)
        cache_of = functools.cache(functools.partial(RowCache.open, cache=cache))

        def open_source() -> ClipSource:
            """Of the rows that are selected so far, with any tokens that they have."""
            corpus, tokens = rows.corpus, rows.tokens
            if not outputs.segment:
                arguments.refuse_long_clips(corpus.clips, named, chain.longest_stretch)
            maps = {"speaker": corpus.table.speakers, "language": corpus.table.languages}
            declared = replace(outputs, tokens=tokens.format if tokens else None)
            stored = {k: axis for k, axis in stored_extras.items() if k not in declared.token_keys}
            declared = replace(
                declared,
                labels=tuple(key for key, labels in maps.items() if labels),
                extras=arguments.extra_axes(corpus, stored if extra is None else extra, outputs),
                timed=timed_outputs(corpus, timed, label_maps, outputs),
            )
            opened = ClipSource(
                corpus,
                declared,
                open_sources(corpus, 0 if precomputed and not read_ahead else read_ahead, limits),
                limits,
                cache_of(corpus),
                tokens,
                SkipLog(len(corpus), max_skipped_fraction) if on_error == "skip" else None,
                unreadable=unreadable,
            )
            if reference is None:
                return opened
            return with_references(opened, reference, rows.groups, cache, read_ahead)

        rows.tokenize(open_source, on_error)
        corpus, clip_source, self.filtered_rows = rows.corpus, open_source(), rows.removed
        clip_source.prepare()

        self.corpus, self.features, self.audio, self.tokenizer = corpus, named, audio, tokenizer
        self.augment, self.segment_samples = chain.transforms, segment_samples
        self.cache, self.on_error = cache, on_error
        self.all_rows_in_training = all_rows_in_training
        # Saved states hold plans in which the tokens of other references are not counted.
        self.counts_reference_tokens = reference is not None and not reference.crop
        self.clip_source = clip_source
        """For fastio's other modules; not part of the public API."""

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> Item:
        if (draw := current_draw.get()) and draw.builder.parts[draw.part] is self:
            [row] = checked_rows([index], len(self))
            return draw.builder.item_of_part(draw.part, row, draw.request)
        request = draw.request.of_rows([index]) if draw else [index]
        item: Item = self._builder(makes_own_items=False).fetch(request)[0]
        if is_beside_clip_lists():
            item.setdefault(CLIP_COUNTS, 1)
        return item

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Item]:
        return self._builder(makes_own_items=self.makes_own_items).fetch(indices)

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass that makes its own items may give these names a meaning of its own.
        is_fixed = name in _FIXED and "clip_source" in vars(self) and not self.makes_own_items
        if is_fixed and value is not getattr(self, name):
            raise SettingError(f"{name} cannot be changed once the dataset is made; make another")
        super().__setattr__(name, value)

    def __copy__(self) -> "SpeechDataset":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _last_builder=None)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self), _last_builder=None)
        if "tokenizer" in state:
            state["_carried_tokenizer"] = _CarriedTokenizer(state.pop("tokenizer"))
        return state

    def __repr__(self) -> str:
        keys = self.clip_source.declared.padded_keys
        return f"<SpeechDataset of {len(self)} rows: {', '.join(keys)}>"

    @functools.cached_property
    def tokenizer(self) -> Any:
        """Reached only in a copy. Worker processes need just the ids, so they never load it."""
        return vars(self)["_carried_tokenizer"].load()

    @property
    def makes_own_items(self) -> bool:
        """Whether a subclass has its own `__getitem__`, which batches must not bypass."""
        return type(self).__getitem__ is not SpeechDataset.__getitem__

    @property
    def keeps_labels(self) -> bool:
        """Whether its items' speakers and languages are its corpus's, and so may be renumbered."""
        return not self.makes_own_items

    @property
    def sample_rate(self) -> int:
        """With several rates, the one that `segment_samples` counts at."""
        return self.clip_source.declared.rates[0] or self.clip_source.outputs.rates[0]

    @property
    def label_maps(self) -> dict[str, dict[str, int]]:
        """Each label's number, for the tracks that are given as frames or durations."""
        timed = self.clip_source.declared.timed.items()
        return {track: dict(each.label_map) for track, each in timed if each.form != "spans"}

    @property
    def skipped_rows(self) -> dict[int, str]:
        """The cause for each row that this process has skipped."""
        log = self.clip_source.skip_log
        return dict(log.causes) if log else {}

    @property
    def token_counts(self) -> NDArray[np.int64] | None:
        tokens = self.clip_source.tokens
        return tokens.counts if tokens else None

    @functools.cached_property
    def padded_durations(self) -> NDArray[np.float64]:
        """The seconds that each row takes up in a batch, without its reference, for planning."""
        return self.clip_source.padded_seconds()

    def statistics(
        self, keys: str | Iterable[str], *, per_bin: bool = False
    ) -> dict[str, Statistics]:
        """The mean and standard deviation of each key, over every frame of every row.

        Clips are taken whole and without random transforms. A pitch of 0 is left out.
        With `per_bin`, features give a list of each, as `Features.replace` takes them.
        """
        if self.makes_own_items:
            raise SettingError(
                f"statistics would bypass {type(self).__name__}.__getitem__; take them of a plain "
                "SpeechDataset"
            )
        return statistics_of(self.clip_source, keys, per_bin)

    def release_buffers(self) -> None:
        """Frees the memory that is kept for later batches, and flushes the cache to its disk."""
        self.clip_source.release_buffers()

    def stored_batch(self, rows: list[int]) -> Batch | None:
        """For the result of `cached`: the items of these rows, collated at once."""
        return None

    def _builder(self, *, makes_own_items: bool) -> BatchBuilder:
        """For any caller but a `Loader`, which has one of its own."""
        is_loading = is_under_a_loader()
        if is_loading:
            check_concatenations(self.clip_source)
        kept: BatchBuilder | None = vars(self).get("_last_builder")
        if kept and kept.training.is_known != is_loading and kept.sources[0] is self.clip_source:
            return kept
        training = TrainingRows(is_known=not is_loading)
        row_map = RowMap([len(self)], None, None)
        if self.makes_own_items:
            return BatchBuilder([self], [self.clip_source], row_map, training, makes_own_items)
        # Making one is a tenth of `dataset[i]`. A cycle would keep a dropped dataset's threads.
        self._last_builder = BatchBuilder(
            [weakref.proxy(self)], [self.clip_source], row_map, training
        )
        return self._last_builder


class _CarriedTokenizer:
    """A dataset must reach its worker processes even if its tokenizer is a lambda."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._pickled: bytes | None = None
        self._fault: str | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "_CarriedTokenizer":
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_tokenizer": None}
        try:
            return state | {"_pickled": self._pickled or pickle.dumps(self._tokenizer)}
        except Exception as error:
            return state | {"_fault": str(error)}

    def load(self) -> Any:
        if self._fault:
            raise SettingError(
                f"this dataset was pickled, but its tokenizer could not be ({self._fault}); use "
                "a function or class from the top level of a module"
            )
        return pickle.loads(self._pickled) if self._pickled else self._tokenizer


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
