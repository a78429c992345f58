"""The native back end: translates `Features` into the kernel's settings and tables."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from fastio import _core
from fastio.errors import AudioError, SettingError
from fastio.features import tables
from fastio.features.description import Features
from fastio.features.framing import Framing, stack_stride
from fastio.features.validation import require_statistics

if TYPE_CHECKING:
    import torch

_EDGES = ("constant", "reflect", "symmetric")
_STACK_EDGES = ("drop", "zero", "repeat")


def _window_scale(features: Features) -> float:
    """`scale` goes into the window where it can, which saves a pass and a rounding."""
    return features.scale if features.n_fft and not features.use_energy else 1.0


def _waveform_settings(features: Features) -> dict[str, Any]:
    return {
        "scale": features.scale / _window_scale(features),
        "peak": features.peak or 0,
        "standardize_epsilon": features.standardize_eps or 0,
        "fixed_samples": features.fixed_length or 0,
        "zero_pad": features.zero_pad,
        "zero_pad_multiple": features.zero_pad_multiple,
        "min_samples": features.min_length or 0,
    }


def _stacking(features: Features) -> dict[str, int]:
    edges = _STACK_EDGES.index(features.stack_edges)
    return {"frames": features.stack_frames, "stride": stack_stride(features), "edges": edges}


def _spectrum_settings(features: Features) -> dict[str, Any]:
    framing = Framing.of(features)
    per_frame = features.preemphasis_scope == "frame"
    return {
        "n_fft": features.n_fft,
        "window_length": framing.window_length,
        "hop_length": framing.hop_length,
        "left_pad": framing.left_pad,
        "edge": _EDGES.index(features.pad_mode),
        "signal_preemphasis": 0 if per_frame else features.preemphasis,
        "frame_preemphasis": features.preemphasis if per_frame else 0,
        "remove_dc": features.remove_dc,
        "measure_energy": features.use_energy,
        "wide_fft": features.fft_dtype == "float64",
        "take_root": features.power == 1,
        "power_epsilon": features.power_eps,
    }


def _head_settings(features: Features) -> dict[str, Any]:
    inside, outside = tables.normalize_epsilons(features)
    return {
        "mel_count": features.n_mels or 0,
        "log_scale": tables.log_scale(features),
        "log_add": features.log_add,
        "log_floor": features.log_floor,
        "dynamic_range": tables.dynamic_range(features),
        "cepstrum_count": features.n_mfcc or 0,
        "energy_first": features.use_energy,
        "energy_floor": features.energy_floor,
        "normalize": features.normalize is not None,
        "normalize_epsilon": outside,
        "variance_epsilon": inside,
        "mean": 0 if isinstance(features.mean, Sequence) else features.mean,
        "inverse_std": 1 if isinstance(features.std, Sequence) else 1 / features.std,
        "time_major": features.time_major,
        "pad_value": features.pad_value,
    }


def _single(table: tables.Table | None) -> npt.NDArray[np.float32] | None:
    return None if table is None else np.ascontiguousarray(table, np.float32)


def _share_a_spectrum(first: Features, second: Features) -> bool:
    return (
        first.n_fft is not None
        and second.n_fft is not None
        and (first.window, first.scale) == (second.window, second.scale)
        and Framing.of(first) == Framing.of(second)
        and (first.frame_multiple, _stacking(first)) == (second.frame_multiple, _stacking(second))
        and _waveform_settings(first) == _waveform_settings(second)
        and _spectrum_settings(first) == _spectrum_settings(second)
    )


def group_by_spectrum(outputs: Mapping[str, Features]) -> list[list[str]]:
    """The keys, in groups that one transform serves."""
    groups: list[list[str]] = []
    for key, features in outputs.items():
        for group in groups:
            if len(group) < _core.MAX_HEADS and _share_a_spectrum(outputs[group[0]], features):
                group.append(key)
                break
        else:
            groups.append([key])
    return groups


def build_front_end(
    group: Iterable[Features], given_tables: Sequence[npt.NDArray[Any]] = ()
) -> _core.FrontEnd:
    """One front end with an output for each member of a group.

    `given_tables` replace the mel filters and, if there are two, the cepstral basis.
    """
    first, *others = group
    if first.n_fft is None:
        return _core.FrontEnd.of_waveform(_waveform_settings(first), first.pad_value)
    front_end = _core.FrontEnd.of_spectrum(
        _waveform_settings(first),
        _spectrum_settings(first),
        Framing.of(first).count_bias,
        tables.window(first) * _window_scale(first),
        first.frame_multiple,
        _stacking(first),
    )
    for features in (first, *others):
        require_statistics(features)
        mel = given_tables[0] if given_tables else tables.mel_filters(features)
        dct = given_tables[1] if len(given_tables) > 1 else tables.cepstral_basis(features)
        if (statistics := tables.statistics(features)) is not None:
            statistics[1] = 1 / statistics[1]
        front_end.add_head(_head_settings(features), *map(_single, (mel, dct, statistics)))
    return front_end


@functools.lru_cache(maxsize=64)
def _shared_front_end(features: Features) -> _core.FrontEnd:
    return build_front_end([features])


_front_ends_by_id: dict[int, _core.FrontEnd] = {}


def front_end_of(features: Features) -> _core.FrontEnd:
    """By identity first, since hashing every field takes as long as a short clip's transform."""
    if (front_end := _front_ends_by_id.get(id(features))) is None:
        front_end = _front_ends_by_id[id(features)] = _shared_front_end(features)
        weakref.finalize(features, _front_ends_by_id.pop, id(features), None)
    return front_end


def compute(features: Features, waveform: Any) -> torch.Tensor:
    return compute_with(front_end_of(features), waveform)


def compute_with(front_end: _core.FrontEnd, waveform: Any) -> torch.Tensor:
    import torch

    if isinstance(waveform, torch.Tensor):
        if not waveform.is_cpu or (waveform.requires_grad and torch.is_grad_enabled()):
            raise SettingError(
                "calling Features works on the CPU and without gradients; use its .module()"
            )
        if waveform.dtype != torch.float32 and waveform.is_floating_point():
            waveform = waveform.float()
        waveform = (waveform.detach() if waveform.requires_grad else waveform).numpy()
    samples = np.asarray(waveform)
    if samples.ndim == 0 or samples.dtype.kind != "f":
        raise SettingError(
            f"a waveform is floating point with shape [..., samples], got {samples.dtype} "
            f"{list(samples.shape)}; divide 16-bit samples by 32768"
        )
    try:
        values = front_end.compute(np.ascontiguousarray(samples, np.float32))
    except AudioError as error:
        raise AudioError(f"waveform of shape {list(samples.shape)}: {error}") from None
    return torch.from_numpy(values)
