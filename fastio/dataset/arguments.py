"""Checks a `SpeechDataset`'s arguments, and turns them into the fields of its `Outputs`."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from fastio.audio.probe import probe
from fastio.audio.resample import Resampler, check_rate, check_resampler
from fastio.augment.base import check_count
from fastio.augment.chain import Chain
from fastio.corpus import Corpus
from fastio.corpus.store.catalogue import Catalogue
from fastio.corpus.store.tables import may_have_tags
from fastio.errors import AudioError, CorpusError, SettingError
from fastio.features import Features
from fastio.features.validation import require_statistics
from fastio.limits import Limits
from fastio.pipeline import Outputs
from fastio.pipeline.extras import may_follow_time
from fastio.pipeline.outputs import UNKNOWN_RATE
from fastio.pipeline.segments import FrameExtrasArgument, aligned_segment, named_extra_hops
from fastio.storage.sources import fetch_span

FeaturesArgument = str | Features | Mapping[str, str | Features] | None
ExtraArgument = str | Iterable[str] | Mapping[str, int | None]
AudioArgument = bool | Mapping[str, int] | None

_TIMESTAMP = re.compile(rb"<\|\d+\.\d+\|>")
_PROBED_ROWS = 100
_COMPARED_ROWS = 8


def named_features(features: FeaturesArgument) -> dict[str, Features]:
    if features is None:
        return {}
    named = {}
    for key, value in (
        features if isinstance(features, Mapping) else {"features": features}
    ).items():
        if not isinstance(key, str) or not isinstance(value, str | Features):
            raise SettingError(
                f"features is a preset name, a Features or a dict of them; got {key!r}: {value!r}"
            )
        named[key] = Features.preset(value) if isinstance(value, str) else value
        require_statistics(named[key])
    return named


def named_waveforms(audio: AudioArgument, limits: Limits) -> dict[str, int]:
    """The waveforms that `audio` gives a rate of their own."""
    if isinstance(audio, Mapping) and all(isinstance(key, str) for key in audio):
        return {key: check_rate(rate, limits) for key, rate in audio.items()}
    if audio not in (None, True, False):
        raise SettingError(f"audio is True, False or a dict of keys and rates, got {audio!r}")
    return {}


def sample_rates(
    features: Mapping[str, Features], audio: AudioArgument, sample_rate: int | None, limits: Limits
) -> tuple[int, ...]:
    """The rates that the arguments name, with the dataset's own first."""
    named = {key: each.sample_rate for key, each in features.items()}
    named |= named_waveforms(audio, limits)
    listed = ", ".join(f"{key!r} {rate} Hz" for key, rate in named.items())
    rates = list(dict.fromkeys(named.values()))
    if sample_rate is None:
        if len(rates) > 1 and audio and not isinstance(audio, Mapping):
            raise SettingError(
                f"the features have several rates ({listed}), so say which the waveform has: "
                f"audio={{'audio': {rates[0]}}}"
            )
        return tuple(rates)
    sample_rate = check_rate(sample_rate, limits)
    if rates and sample_rate not in rates:
        raise SettingError(
            f"sample_rate {sample_rate} Hz is the rate of no output: {listed}. "
            "Features.preset(name, sample_rate=...) changes a preset's, and "
            f"audio={{'audio': {sample_rate}}} adds a waveform at that rate"
        )
    return tuple(dict.fromkeys([sample_rate, *rates]))


def with_resampler(
    features: Mapping[str, Features],
    resampler: Resampler | None,
    rates: tuple[int, ...],
    stored_with: Resampler | None,
) -> tuple[dict[str, Features], Resampler]:
    """The features, and the resampler for other rates. `stored_with` is a precomputed folder's."""
    if resampler is None:
        own = {each.resampler for each in features.values()}
        return dict(features), stored_with or (own.pop() if len(own) == 1 else "soxr")
    check_resampler(resampler)
    if rates == (UNKNOWN_RATE,):
        raise SettingError("resampler needs a rate to resample to; pass sample_rate= or features=")
    return {key: each.replace(resampler=resampler) for key, each in features.items()}, resampler


def with_segment(
    outputs: Outputs,
    samples: int | None,
    start: str,
    fill: Literal["zeros", "repeat"],
    frame_extras: FrameExtrasArgument,
) -> Outputs:
    if start not in ("random", "center"):
        raise SettingError(f"segment_start is 'random' or 'center', got {start!r}")
    if fill not in ("zeros", "repeat"):
        raise SettingError(f"segment_fill is 'zeros' or 'repeat', got {fill!r}")
    hops = named_extra_hops(frame_extras, outputs.features, outputs.rates)
    if samples is None:
        if start == "center" or fill == "repeat" or hops:
            raise SettingError("segment_start, segment_fill and frame_extras need segment_samples")
        return outputs
    check_count("segment_samples", samples, 1)
    segment = aligned_segment(int(samples), outputs.features, outputs.rates, hops)
    if hops and outputs.chain.moves_samples:
        raise SettingError(f"TrimSilence and Speed would put {next(iter(hops))!r} out of step")
    segment = segment._replace(is_centred=start == "center", fill=fill)
    return replace(outputs, segment=segment, extra_hops=hops)


def extra_axes(corpus: Corpus, extra: ExtraArgument, outputs: Outputs) -> dict[str, int]:
    """Each column's time axis."""
    names = [extra] if isinstance(extra, str) else extra
    axes = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, -1)
    axes |= {name: -1 for name in outputs.extra_hops if name not in axes}
    for name in axes:
        corpus.extra_values(name, [])  # Refuses an unknown name.
    for name, axis in axes.items() if outputs.chain.moves_samples else ():
        rows = range(0, len(corpus), -(-len(corpus) // _COMPARED_ROWS))
        cells = []
        for row in rows if axis is not None else ():
            with suppress(CorpusError):  # The row reports that itself.
                cells += corpus.extra_values(name, [row])
        if cells and may_follow_time(name, cells, corpus.durations_of(np.array(rows))):
            raise SettingError(
                f"Speed and TrimSilence would put {name!r} out of step with the audio. Leave out "
                f"those transforms or, if it holds no times, durations or frames, say so with "
                f"extra={{{name!r}: None}}"
            )
    return {name: -1 if axis is None else axis for name, axis in axes.items()}


def first_clips_rate(corpus: Corpus, limits: Limits) -> int:
    errors = []
    spaced = range(0, len(corpus), -(-len(corpus) // _PROBED_ROWS))
    # Evenly spaced rows may all be the missing ones, as when every fourth is.
    for row in dict.fromkeys([*spaced, *range(len(corpus))[:_PROBED_ROWS]]):
        try:
            return probe(fetch_span(corpus.rows([row]).parts[0][0]), limits=limits).sample_rate
        except AudioError as error:
            errors.append(error)
    raise errors[0]


def refuse_long_clips(corpus: Corpus, features: Mapping[str, Features], stretch: float) -> None:
    """Cutting a clip would leave its transcript wrong. `stretch` is for a change of speed."""
    for key, value in features.items():
        if value.fixed_length is None:
            continue
        seconds = value.fixed_length / value.sample_rate
        slowed = ""
        if stretch > 1:
            seconds, slowed = (
                math.floor(1000 * seconds / stretch + 1e-6) / 1000,
                " when slowed down",
            )
        if len(too_long := np.flatnonzero(corpus.durations > seconds)):
            row = int(too_long[0])
            raise SettingError(
                f"{len(too_long)} clip(s) exceed the {seconds:g} s that {key!r} holds{slowed}, "
                f"first {corpus[row].path} with {corpus.durations[row]:g} s; split them, or leave "
                f"them out with max_duration={seconds:g}"
            )


def refuse_false_origins(corpus: Corpus, outputs: Outputs) -> None:
    parts, roots = corpus.table.parts, corpus.table.roots
    if outputs.has_origin and any(isinstance(root.fetcher, Catalogue) for root in roots):
        raise SettingError(
            "a precomputed folder does not keep where its clips lie in their recordings; for "
            "origin=, open the corpus itself, with that folder as its cache="
        )
    if outputs.has_origin and outputs.segment and parts and (np.diff(parts.bounds) > 1).any():
        raise SettingError(
            "a crop of a row that joins several clips has no one start in one recording; leave "
            "out origin=, or crop the clips without joining them"
        )


def refuse_false_timestamps(corpus: Corpus, chain: Chain) -> None:
    texts = corpus.table.texts
    if chain.moves_samples and may_have_tags(texts) and (found := _TIMESTAMP.search(texts.data)):
        raise SettingError(
            f"the transcripts have timestamps such as {found[0].decode()}, which Speed and "
            "TrimSilence would make false; leave out those transforms, or the timestamps"
        )
