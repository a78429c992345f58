"""`Features`: what a model's front end computes."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import InitVar, dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from fastio.errors import SettingError
from fastio.features.cmvn import read_cmvn
from fastio.features.edited_transforms import require_described_tables, require_known_steps
from fastio.features.extractors import transformers_settings
from fastio.features.framing import Framing, stack_stride
from fastio.features.importing import torchaudio_settings
from fastio.features.presets import preset_settings
from fastio.features.validation import require_statistics, validate

if TYPE_CHECKING:
    import numpy.typing as npt
    import torch


@dataclass(frozen=True, kw_only=True, repr=False)
class Features:
    """A deterministic front end. The defaults give librosa's power spectrogram.

    The steps run in the order of the fields; docs/features.md has the maths of each.

    >>> mel = Features.preset("vits-mel", fmax=8000)
    >>> mel(torch.zeros(22050)).shape
    torch.Size([80, 86])
    """

    sample_rate: int = 22050
    sr: InitVar[int | None] = None
    """librosa's name for `sample_rate`."""
    resampler: Literal["soxr", "torchaudio"] = "soxr"
    """How a dataset brings clips to `sample_rate`. librosa uses soxr."""

    zero_pad: int = 0
    """Put this many zeros on each side of the clip."""
    zero_pad_multiple: int = 1
    """Then add zeros up to a multiple of this many samples."""
    min_length: int | None = None
    """And up to this many, if the clip is still shorter."""
    peak: float | None = None
    """Scale the clip so that its largest magnitude is this."""
    standardize_eps: float | None = None
    """Give the clip zero mean and unit variance, with this added to the variance."""
    scale: float = 1.0
    preemphasis: float = 0.0
    preemphasis_scope: Literal["signal", "frame"] = "signal"
    fixed_length: int | None = None
    """Pad every clip with zeros to this many samples. Longer clips are refused."""

    n_fft: int | None = 2048
    """None gives the waveform itself."""
    win_length: int | None = None
    """Defaults to `n_fft`."""
    hop_length: int | None = None
    """Defaults to a quarter of the window."""
    center: bool | Literal["same", "kaldi", "kaldi-snip"] | tuple[int, int] = True
    """A pair gives the samples added before and after the clip. Frames are then one window long."""
    pad_mode: Literal["constant", "reflect", "symmetric"] = "constant"
    drop_last_frame: bool = False
    frame_multiple: int = 1
    """Drop frames at the end, down to a multiple of this."""
    remove_dc: bool = False
    window: str | Sequence[float] = "hann"
    fft_dtype: Literal["float32", "float64"] = "float32"
    """float64 is exact also far below a frame's loudest bin, at about half the speed."""
    power: float = 2.0
    """1 gives magnitudes and 2 their squares."""
    power_eps: float = 0.0
    """Added to the squared magnitude, before any root."""

    n_mels: int | None = None
    """None keeps the linear bins."""
    fmin: float = 0.0
    fmax: float | None = None
    """In Hz. None is half the sample rate, and a negative number counts down from there."""
    htk: bool = False
    norm: Literal["slaney"] | None = "slaney"
    filterbank: Literal["librosa", "torchaudio", "kaldi", "tensorflow"] = "librosa"
    filterbank_rate: int | None = None
    """The sample rate that the filters are made for, if a recipe gives them another."""

    log: Literal["ln", "log10", "db"] | None = None
    log_add: float = 0.0
    log_floor: float = 1e-10
    top_db: float | None = None
    """Raise whatever lies more than this many decibels below the clip's maximum."""

    n_mfcc: int | None = None
    dct_norm: Literal["ortho", "tensorflow"] = "ortho"
    cepstral_lifter: float = 0.0
    use_energy: bool = False
    """Replace the first coefficient by the frame's log energy."""
    energy_floor: float = 1.0

    normalize: Literal["per_feature"] | None = None
    normalize_eps: float = 1e-5
    normalize_eps_on: Literal["std", "variance"] = "std"

    stack_frames: int = 1
    """Join this many neighbouring frames into one."""
    stack_stride: int | None = None
    """Defaults to `stack_frames`."""
    stack_edges: Literal["drop", "zero", "repeat"] = "drop"

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    """The last step is `(x - mean) / std`. Each is a number, or one for each bin."""
    needs_statistics: bool = False
    """Refuse to compute. Replacing `mean` or `std` turns this off."""

    time_major: bool = False
    """`[frames, bins]` rather than `[bins, frames]`."""
    pad_value: float = 0.0
    pad_to_multiple: int = 1
    """Round a batch's width up to a multiple of this many frames."""

    def __post_init__(self, sr: int | None) -> None:
        if sr is not None:
            if self.sample_rate not in (sr, Features.sample_rate):
                raise SettingError(f"sr={sr} contradicts sample_rate={self.sample_rate}")
            object.__setattr__(self, "sample_rate", sr)
        if not isinstance(self.window, str):
            object.__setattr__(self, "window", _numbers("window", "a name", self.window))
        if isinstance(self.center, list):  # As JSON gives it.
            object.__setattr__(self, "center", tuple(self.center))
        for name in ("mean", "std"):
            if not isinstance(value := getattr(self, name), Real):
                object.__setattr__(self, name, _numbers(name, "a number", value))
        validate(self)

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Features:
        """A model's front end by name, with any fields changed."""
        return cls(**preset_settings(name)).replace(**overrides)

    @classmethod
    def from_torchaudio(cls, transform: Any, **overrides: Any) -> Features:
        """What a `Spectrogram`, `MelSpectrogram` or `MFCC` computes for one clip.

        A `Sequential` of a spectrogram and `AmplitudeToDB` also works. A plain `Spectrogram` does
        not know its audio's rate, so it needs `sample_rate=`.
        """
        require_known_steps(transform)
        settings = torchaudio_settings(transform)
        if "n_mels" not in settings and not overrides.keys() & {"sample_rate", "sr"}:
            raise SettingError("a Spectrogram has no sample rate; pass sample_rate=")
        stated = cls(**{**settings, "resampler": "torchaudio"})
        features = stated.replace(**overrides)
        require_described_tables(transform, stated, features)
        return features

    @classmethod
    def from_transformers(cls, extractor: Any, **overrides: Any) -> Features:
        """What a Hugging Face feature extractor or processor computes."""
        return cls(**transformers_settings(extractor)).replace(**overrides)

    def replace(self, **changes: Any) -> Features:
        """A copy with some fields changed."""
        if "sr" in changes and "sample_rate" not in changes:
            changes["sample_rate"] = changes.pop("sr")
        if changes.keys() & {"mean", "std"}:
            changes.setdefault("needs_statistics", False)
        names = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(changes.keys() - {*names, "sr"}):
            raise SettingError(f"Features has no {unknown[0]!r}; it has {', '.join(names)}")
        return dataclasses.replace(self, **changes)

    def with_cmvn(self, path: str | os.PathLike[str]) -> Features:
        """A copy whose `mean` and `std` come from a CMVN file of FunASR, Kaldi or WeNet."""
        mean, std = read_cmvn(path)
        try:
            return self.replace(mean=mean, std=std)
        except SettingError as error:
            raise SettingError(f"{path} does not fit this front end: {error}") from None

    @property
    def bins(self) -> int:
        """The values in a frame of the output; 1 for a waveform."""
        return (self.n_mfcc or self.n_mels or (self.n_fft or 0) // 2 + 1) * self.stack_frames

    @property
    def frame_hop(self) -> int:
        """The samples from one frame of the output to the next; 1 for a waveform."""
        return Framing.of(self).hop_length * stack_stride(self) if self.n_fft else 1

    def changed_fields(self) -> dict[str, Any]:
        """The fields that differ from their defaults: `Features(**these)` equals this one."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def __call__(self, waveform: npt.ArrayLike | torch.Tensor) -> torch.Tensor:
        """Features of floating-point samples `[..., L]` at `sample_rate`, on the CPU.

        Returns float32 `[..., bins, frames]`, or `[..., frames, bins]` if `time_major`.
        """
        return _native_compute()(self, waveform)

    def module(self) -> torch.nn.Module:
        """The same maths as a differentiable module, for any device."""
        from fastio.features.torch_module import FeaturesModule

        require_statistics(self)
        return FeaturesModule(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.changed_fields().items())
        return f"Features({fields})"


def _numbers(name: str, other_form: str, values: Any) -> tuple[float, ...]:
    if not isinstance(values, str | bytes):
        with suppress(TypeError, ValueError):
            return tuple(map(float, values))
    raise SettingError(f"{name} must be {other_form} or a list of numbers, got {values!r:.80}")


@functools.cache
def _native_compute() -> Callable[[Features, Any], torch.Tensor]:
    """Imported late, as that module imports this one, but once: each import costs microseconds."""
    from fastio.features.native import compute

    return compute
