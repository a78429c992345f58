"""`Outputs`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from fastio.audio.resample import Resampler
from fastio.augment.base import check_count, check_number
from fastio.augment.chain import Chain
from fastio.errors import SettingError
from fastio.features import Features
from fastio.features.native import group_by_spectrum
from fastio.pipeline.batch import Padding
from fastio.pipeline.segments import Segment
from fastio.pipeline.timed import TimedOutput
from fastio.pipeline.tracks import Track
from fastio.text.row_records import TokenArray

UNKNOWN_RATE = 0
"""Stands for the first clip's rate until a file is opened."""
REFERENCE = "reference_"
"""Starts the keys of the reference clip."""
WAVEFORM = "<waveform>"
"""The key of the audio from which a device is yet to compute the features."""
ORIGIN_KEYS = ("start_seconds", "speed", "member")
CLIP_COUNTS = "clip_counts"

_FEATURE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_UNPADDED_KEYS = ("index", "ids", "text", "speaker", "language")


class TokenFormat(NamedTuple):
    pad_id: int
    identity: str | None
    """Equal for two tokenizers whose ids mean the same; None if that cannot be known."""
    arrays: tuple[tuple[TokenArray, int], ...] = ()
    """A RowTokenizer's, each with its pad value. The dataset adds them to the pipeline's batch."""


@dataclass(frozen=True)
class ShapeOptions:
    """The Loader's arguments of the same names."""

    feature_dtype: torch.dtype | None = None
    pad_to_seconds: float | None = None
    pad_to_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.feature_dtype not in (None, *_FEATURE_DTYPES):
            raise SettingError(
                f"feature_dtype must be one of {_FEATURE_DTYPES}, got {self.feature_dtype!r}"
            )
        if self.pad_to_seconds is not None:
            check_number("pad_to_seconds", self.pad_to_seconds, 0.001, 3600)
        if self.pad_to_tokens is not None:
            check_count("pad_to_tokens", self.pad_to_tokens, 1)

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    def samples_multiple(self, sample_rate: int) -> int:
        return max(round((self.pad_to_seconds or 0) * sample_rate), 1)


@dataclass(frozen=True)
class Outputs:
    """What every batch of a dataset holds, and in what form."""

    rates: tuple[int, ...]
    """Each clip is resampled to all of them. Segments and statistics count at the first."""
    features: Mapping[str, Features] = field(default_factory=dict)
    waveforms: Mapping[str, int] = field(default_factory=dict)
    """Keys and their rates."""
    tracks: Mapping[str, Track] = field(default_factory=dict)
    chain: Chain = field(default_factory=Chain)
    segment: Segment | None = None
    tokens: TokenFormat | None = None
    labels: tuple[str, ...] = ()
    """Which of "speaker" and "language" there are."""
    extras: Mapping[str, int] = field(default_factory=dict)
    """Columns and their time axes."""
    extra_hops: Mapping[str, int] = field(default_factory=dict)
    """The columns that are cut with the segment, and the samples in a frame of each."""
    reference: "Outputs | None" = None
    shape: ShapeOptions = field(default_factory=ShapeOptions)
    device_features: tuple[Features, ...] = ()
    """Front ends that a device runs later, if at all. Their bounds on a clip's length hold here."""
    resampler: Resampler = "soxr"
    """For the rates that no front end has."""
    has_chosen_rate: bool = True
    """If the rate is merely the first clip's, a clip at another is refused."""
    has_origin: bool = False
    """Whether there are the ORIGIN_KEYS."""
    lists_clips: bool = False
    """Whether a row has any number of clips, and so there is the key CLIP_COUNTS."""
    fills_cache: bool = False
    """Whether clips are loaded for the cache's sake, even if no key needs them."""
    has_text: bool = False
    """For a reference, whether it is a whole row, and so brings its text."""
    timed: Mapping[str, TimedOutput] = field(default_factory=dict)
    """By the corpus's track."""

    def __post_init__(self) -> None:
        taken = {*_UNPADDED_KEYS, *[f"{REFERENCE}index"] * bool(self.reference)}
        taken.update([f"{REFERENCE}text"] if self.reference and self.reference.has_text else ())
        taken.update(ORIGIN_KEYS if self.has_origin else ())
        taken.update([CLIP_COUNTS] * self.lists_clips)
        spans = [track for track, each in self.timed.items() if each.form == "spans"]
        for key in (*self.padded_keys, *spans):
            for name in (key, f"{key}_lens"):
                if name in taken:
                    raise SettingError(f"a batch would have two values for {name!r}; rename one")
                taken.add(name)

    @property
    def audio_keys(self) -> list[str]:
        return [*self.features, *self.waveforms, *self.tracks]

    @property
    def loads_audio(self) -> bool:
        """Whether a batch needs anything of the clips. If not, no audio file is opened."""
        has_keys = self.audio_keys or self.device_features or self.has_origin or self.timed
        return bool(has_keys or self.segment or self.fills_cache)

    @property
    def token_keys(self) -> list[str]:
        """Budgets count the first."""
        if not self.tokens:
            return []
        return [array.name for array, _ in self.tokens.arrays] or ["tokens"]

    @property
    def padded_keys(self) -> list[str]:
        others = [REFERENCE + key for key in self.reference.padded_keys] if self.reference else []
        timed = [key for track, each in self.timed.items() for key in each.padded_keys(track)]
        return [*self.audio_keys, *others, *self.token_keys, *self.extras, *timed]

    @property
    def is_random(self) -> bool:
        has_random_cut = self.segment is not None and not self.segment.is_centred
        return has_random_cut or self.reference is not None or not self.chain.is_fixed

    @property
    def fixed_seconds(self) -> float:
        """The length that a front end such as Whisper's pads every clip to, or 0."""
        front_ends = [*self.features.values(), *self.device_features]
        return max(((each.fixed_length or 0) / each.sample_rate for each in front_ends), default=0)

    @property
    def chunk_seconds(self) -> float:
        """What a front end such as Voxtral's pads clips to a multiple of, if 1 s or more; or 0."""
        front_ends = [*self.features.values(), *self.device_features]
        most = max((each.zero_pad_multiple / each.sample_rate for each in front_ends), default=0)
        return most if most >= 1 else 0

    def front_ends_at(self, rate: int) -> dict[str, Features]:
        """Sorted, so that datasets which list their keys in other orders can share a batch."""
        found = {key: each for key, each in self.features.items() if each.sample_rate == rate}
        found |= {key: _WAVEFORM for key, each in self.waveforms.items() if each == rate}
        return dict(sorted(found.items()))

    def resampler_at(self, rate: int) -> Resampler | None:
        """None if the front ends at this rate disagree, so that no clip may be resampled to it."""
        front_ends = [*self.features.values(), *self.device_features]
        first, *others = {each.resampler for each in front_ends if each.sample_rate == rate} or {
            self.resampler
        }
        return None if others else first

    def tracks_at(self, rate: int) -> dict[str, Track]:
        return {key: each for key, each in self.tracks.items() if each.like.sample_rate == rate}

    def keys_at(self, rate: int) -> list[str]:
        """In the order in which the native job writes them."""
        groups = group_by_spectrum(self.front_ends_at(rate))
        return [*(key for group in groups for key in group), *self.tracks_at(rate)]

    def audio_paddings(self) -> dict[str, Padding]:
        paddings = {
            key: Padding(-2 if each.time_major else -1, each.pad_value, each.pad_to_multiple)
            for key, each in self.features.items()
        }
        paddings |= dict.fromkeys(self.waveforms, Padding())
        for key, track in self.tracks.items():
            paddings[key] = Padding(multiple=track.like.pad_to_multiple)
        return paddings

    def at_rate(self, rate: int) -> "Outputs":
        """With UNKNOWN_RATE settled."""
        reference = self.reference and self.reference.at_rate(rate)
        waveforms = dict.fromkeys(self.waveforms, rate)
        return replace(self, rates=(rate,), waveforms=waveforms, reference=reference)

    def keeping(self, keys: Iterable[str]) -> "Outputs":
        """Only those of the features and tracks, unmasked; no waveform, tokens or columns."""
        kept = set(keys)
        return Outputs(
            self.rates,
            {key: each for key, each in self.features.items() if key in kept},
            tracks={key: each for key, each in self.tracks.items() if key in kept},
            chain=replace(self.chain, on_features=()),
            device_features=tuple(self.features.values()),
            resampler=self.resampler,
            has_chosen_rate=self.has_chosen_rate,
            fills_cache=True,
        )

    def without_features(self) -> "Outputs":
        """With WAVEFORM in place of the features and waveforms, for a device to make them."""
        return replace(
            self,
            features={},
            waveforms={WAVEFORM: self.rates[0]},
            chain=replace(self.chain, on_features=()),
            device_features=tuple(self.features.values()),
        )

    def shaped(self, shape: ShapeOptions) -> "Outputs":
        """Refuses an option that would do nothing, or harm."""
        if shape.pad_to_tokens and not self.tokens:
            raise SettingError("pad_to_tokens needs a dataset with a tokenizer")
        if shape.pad_to_seconds and self.fixed_seconds:
            raise SettingError("pad_to_seconds is of no use, since these features have one width")
        if shape.feature_dtype and not (self.features or self.device_features):
            raise SettingError("feature_dtype is for features, but the dataset has none")
        for key, each in self.features.items() if shape.feature_dtype == torch.float16 else ():
            if each.n_fft and each.power == 2 and not (each.log or each.normalize):
                raise SettingError(
                    f"{key!r} holds powers, which overflow torch.float16; use torch.bfloat16"
                )
        return replace(self, shape=shape)


_WAVEFORM = Features(n_fft=None)
