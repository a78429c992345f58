"""Assembles a batch from its audio, tokens and columns.

Tensors are made with `torch.from_numpy` throughout: most of torch's functions release the GIL, and
getting it back from a busy training loop takes up to 5 ms each time.
"""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from fastio import _core
from fastio.augment.base import Frames
from fastio.augment.draws import Draws
from fastio.cache.catalogue import precomputed_rows
from fastio.cache.contents import describe_features
from fastio.cache.layout import Settings
from fastio.cache.row_cache import RowCache
from fastio.cache.sources import Sources
from fastio.corpus import Corpus
from fastio.corpus.table import Rows
from fastio.errors import FastioError, SettingError, TextError
from fastio.features import Features
from fastio.limits import Limits
from fastio.loading import outputs
from fastio.loading.audio_route import AudioRoute, Origin
from fastio.loading.audio_stage import AudioResult, AudioStage, Cut
from fastio.loading.extras import Extras
from fastio.loading.items import BatchFacts, Padding, SpeechItems
from fastio.loading.selection import Tokens
from fastio.loading.skipping import SkipLog
from fastio.loading.tracks import Track
from fastio.loading.variation import Variation

T = TypeVar("T")

WAVEFORM, DRAWS = "<waveform>", "<draws>"
"""Keys of a batch whose features are yet to be computed: its audio, and its random streams."""


class CacheFiller(NamedTuple):
    stores: list[Settings]
    """A row is done once it has an entry in each."""
    fill: Callable[[list[int]], dict[int, FastioError]]
    """Stores these rows, and gives the error for each one that it cannot."""


class BatchBuilder:
    def __init__(
        self,
        corpus: Corpus,
        *,
        features: Mapping[str, Features],
        audio: bool,
        sample_rate: int | None,
        tokens: Tokens | None,
        extras: Extras,
        skip_log: SkipLog | None,
        limits: Limits,
        sources: Sources,
        cache: RowCache | None,
        tracks: Mapping[str, Track],
        variation: Variation,
    ) -> None:
        self._corpus = corpus
        self._features = features
        self._sample_rate = sample_rate
        self._tokens = tokens
        self.extras = extras
        self._skip_log = skip_log
        self._limits = limits
        self.sources = sources
        self.cache = cache
        self.tracks = tracks
        self.variation = variation
        self._defers_features = False
        self._route: AudioRoute | None = None

        waveform = [("audio", Features(n_fft=None))] * audio
        token_key = ["tokens"] if tokens else []
        outputs.check_keys([*features, *dict(waveform), *tracks, *token_key, *extras.time_axes])
        self._outputs = {**features, **dict(waveform)}
        self.paddings = {
            key: Padding(-2 if value.time_major else -1, value.pad_value, value.pad_to_multiple)
            for key, value in self._outputs.items()
        }
        self.paddings |= {
            key: Padding(multiple=track.like.pad_to_multiple) for key, track in tracks.items()
        }
        self.framings = {**self._outputs, **{key: track.like for key, track in tracks.items()}}
        """For each key that comes from the audio, the front end that counts its frames."""
        if tokens:
            self.paddings["tokens"] = Padding(value=tokens.pad_id)
        self.fixed_seconds = max(
            ((value.fixed_length or 0) / value.sample_rate for value in features.values()),
            default=0,
        )
        if cache or tracks:
            # Now, so that workers forked later share its stores and a wrong setting shows at once.
            self._route = self.route

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_route": None}

    @property
    def route(self) -> AudioRoute:
        # Without a lock, which a fork could inherit held; a race only builds a spare one.
        if self._route is None:
            rate = self._sample_rate or outputs.first_clips_rate(self._corpus, self._limits)
            new_stage = partial(
                AudioStage,
                sample_rate=rate,
                limits=self._limits,
                rate_chosen=self._sample_rate is not None,
            )
            precomputed = precomputed_rows(self._corpus)
            origin = Origin(self.sources, self.cache, precomputed[0] if precomputed else None, rate)
            made = {WAVEFORM: Features(n_fft=None)} if self._defers_features else self._outputs
            route = AudioRoute(new_stage, origin, made, self.tracks, self.variation)
            if self._defers_features:
                route.require_lengths_of(self._outputs)
            self._route = route
        return self._route

    def describe_outputs(self) -> dict[str, Any]:
        """As JSON, all that decides a row's values apart from the corpus and the tokens.

        `precompute` and `cached` call it, so a dataset with random values must raise here.
        """
        if not self.variation.is_fixed:
            raise SettingError(
                "segments, and transforms other than TrimSilence, are never stored; give "
                "segment_samples= and augment= to the SpeechDataset that trains, with its cache"
            )
        return {
            "features": [[key, describe_features(each)] for key, each in self._features.items()],
            "audio": len(self._outputs) > len(self._features),
            "sample_rate": self.route.sample_rate,
            "extra": list(self.extras.time_axes.items()),
            **{key: track.describe() for key, track in self.tracks.items()},
        }

    def cache_filler(self) -> CacheFiller:
        """What `precompute` runs: it makes only the outputs that are stored."""
        stage = self.route.storing_stage()
        assert stage.contents is not None

        def fill(indices: list[int]) -> dict[int, FastioError]:
            failures: dict[int, FastioError] = {}
            stage.build(indices, self.sources.listing.rows(indices), failures, skip=True)
            return {indices[position]: error for position, error in failures.items()}

        return CacheFiller(stage.contents.stores, fill)

    def announce(self, rows: list[int]) -> None:
        """Starts fetching those of the rows that are far away and not cached."""
        if self.cache and (contents := self.route.reader.contents):
            if not self.cache.has_rows(contents.stores, rows).all():
                self.cache.stores.refresh()  # Another rank may have stored them.
            is_cached = self.cache.has_rows(contents.stores, rows).tolist()
            rows = [row for row, cached in zip(rows, is_cached, strict=True) if not cached]
        self.sources.announce(rows)

    def release_buffers(self) -> None:
        if self._route:
            self._route.release_buffers()
        self.sources.close()
        if self.cache:
            self.cache.stores.finish_writing()

    def without_features(self) -> "BatchBuilder":
        """A twin whose batches have WAVEFORM and DRAWS in place of features and audio."""
        twin = copy.copy(self)
        twin._defers_features = True
        twin.paddings = {
            key: each for key, each in self.paddings.items() if key not in self._outputs
        }
        twin.paddings[WAVEFORM] = Padding()
        twin._route = twin.route
        return twin

    def build(
        self, indices: list[int], *, counted: bool, draws: Draws | None = None
    ) -> SpeechItems:
        """`counted` says whether these rows count towards the failure limit."""
        failures: dict[int, FastioError] = {}
        rows = self.sources.listing.rows(indices)
        extras = self._read_text_and_extras(indices, failures)
        audio = self.route.build(indices, rows, failures, self._skip_log is not None, draws)
        if self._skip_log:
            by_row = {indices[position]: failures[position] for position in sorted(failures)}
            self._skip_log.record(len(indices), by_row, counted=counted)

        facts = BatchFacts(
            skipped_rows=len(failures),
            stage_seconds=audio.stage_seconds,
            cache_hits=audio.cache_hits,
            cache_misses=audio.cache_misses,
        )
        items = SpeechItems({}, dict(self.paddings), {}, facts)
        if kept := _without(indices, failures):
            self._add_audio(items, audio)
            if draws and self.variation.chain.on_features:
                self._transform_features(items, audio, draws.without(failures))
            self._add_tokens(items, kept)
            self._add_labels(items, kept, rows, failures)
            self._add_extras(items, kept, extras, audio)
        return items

    def _read_text_and_extras(
        self, indices: list[int], failures: dict[int, FastioError]
    ) -> dict[int, dict[str, Any]]:
        extras = {}
        for position, row in enumerate(indices):
            try:
                if self._tokens and row in self._tokens.errors:
                    raise TextError(self._tokens.errors[row])
                if self.extras.time_axes:
                    extras[row] = self.extras.read(row)
            except FastioError as error:
                if self._skip_log is None:
                    raise
                failures[position] = error
        return extras

    def _add_audio(self, items: SpeechItems, audio: AudioResult) -> None:
        facts, rate = items.facts, self.route.sample_rate
        for key in self.route.keys:
            values, lengths, extents = audio.outputs[key]
            _add_padded(items, key, torch.from_numpy(values), lengths, extents)
        facts.rows = len(audio.sample_counts)
        facts.audio_seconds = sum(audio.sample_counts) / rate
        facts.padded_seconds = facts.rows * max(max(audio.sample_counts) / rate, self.fixed_seconds)

    def _transform_features(self, items: SpeechItems, audio: AudioResult, draws: Draws) -> None:
        if self._defers_features:
            items.batch[DRAWS] = torch.from_numpy(draws.keys.view(np.int64))
            return
        start, seconds = time.perf_counter(), items.facts.stage_seconds
        for number, transform, key in self.variation.chain.on_features:
            values, lengths, _ = audio.outputs[key]
            frames = Frames(values, np.array(lengths, np.int64), self._features[key].time_major)
            transform.apply(frames, draws.branch(number))
        seconds["augment"] = seconds.get("augment", 0.0) + time.perf_counter() - start

    def _add_tokens(self, items: SpeechItems, kept: list[int]) -> None:
        if tokens := self._tokens:
            values, lengths = _core.pad_tokens(tokens.ids, tokens.spans, kept, tokens.pad_id)
            _add_padded(items, "tokens", torch.from_numpy(values), lengths, lengths)
            items.facts.longest_tokens = values.shape[1]

    def _add_labels(
        self, items: SpeechItems, kept: list[int], rows: Rows, failures: Mapping[int, FastioError]
    ) -> None:
        items.batch["index"] = _integers(kept)
        items.batch["ids"] = _without(rows.ids, failures)
        items.batch["text"] = _without(rows.texts, failures)
        for key, numbers in (
            ("speaker", rows.speaker_numbers),
            ("language", rows.language_numbers),
        ):
            if numbers is not None:
                items.batch[key] = _integers(_without(numbers, failures))

    def _add_extras(
        self,
        items: SpeechItems,
        kept: list[int],
        extras: Mapping[int, Mapping[str, Any]],
        audio: AudioResult,
    ) -> None:
        for name in self.extras.time_axes:
            values = [extras[row][name] for row in kept]
            if name in self.variation.extra_hops:
                values = [
                    self._cut(name, *each) for each in zip(kept, values, audio.cuts, strict=True)
                ]
            items.batch[name], padding, lengths = self.extras.column(name, values, kept)
            if padding:
                items.paddings[name] = padding
                _add_padded(items, name, items.batch[name], lengths, lengths)

    def _cut(self, name: str, row: int, values: Any, cut: Cut) -> Any:
        axis = self.extras.time_axes[name]
        try:
            return self.variation.cut_extra(name, values, axis, cut.first, cut.clip_samples)
        except SettingError as error:
            raise SettingError(f"{self._corpus[row].path}: {error}") from None


def _add_padded(
    items: SpeechItems, key: str, values: torch.Tensor, lengths: list[int], extents: list[int]
) -> None:
    items.batch[key] = values
    items.batch[f"{key}_lens"] = _integers(lengths)
    items.extents[key] = extents
    items.facts.size_bytes += values.nbytes


def _integers(values: Sequence[int]) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.int64))


def _without(values: list[T], positions: Mapping[int, object]) -> list[T]:
    return [value for position, value in enumerate(values) if position not in positions]
