"""The DALI back end. One graph serves the GPU and, with `device_id=None`, the CPU."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fastio._util.system import import_optional, usable_cores
from fastio.errors import SettingError
from fastio.features import tables
from fastio.features.description import Features
from fastio.features.framing import Framing, is_stacked
from fastio.features.torch_batch import Counts, frame_counts, signal_under_frames

_FEWEST_ROWS = 32
_MOST_THREADS = 4


def import_dali() -> Any:
    cuda = "12" if (torch.version.cuda or "").startswith("12") else "13"
    return import_optional(
        "nvidia.dali", package=f"'fastio[dali-cuda{cuda}]'", purpose="backend='dali'"
    )


def check_expressible(key: str, features: Features) -> None:
    lacking = {
        "a waveform as features": features.n_fft is None,
        "steps within each frame": features.remove_dc
        or (features.preemphasis and features.preemphasis_scope == "frame"),
        f"{features.filterbank}'s mel filters": features.n_mels
        and features.filterbank in ("kaldi", "tensorflow"),
        "these cepstra": features.n_mfcc,
        "stacking frames": is_stacked(features),
        "a mean or std for each bin": tables.statistics(features) is not None,
    }
    for what, is_needed in lacking.items():
        if is_needed:
            raise SettingError(
                f"backend='dali' cannot compute {key!r}, since DALI has no operator for {what}; "
                "use backend='torch' or 'native'"
            )


class DaliFeatures:
    """One front end on one device. It is not thread-safe."""

    def __init__(self, features: Features, device: torch.device) -> None:
        self._features = features
        self._device = device
        self._pipeline: Any = None
        self._most_rows = 0

    def __call__(self, waveforms: Tensor, lengths: Tensor, host_lengths: Counts) -> Tensor:
        """As `BatchFeatures`. The result is DALI's own memory, and is kept while it is in use."""
        if len(lengths) > self._most_rows:
            # A pipeline's batch size is a ceiling, and a needlessly high one costs memory.
            self._most_rows = max(2 * len(lengths), _FEWEST_ROWS)
            self._pipeline = _build_pipeline(self._features, self._device, self._most_rows)
        window_length, hop_length, _, _ = Framing.of(self._features)
        extents = frame_counts(self._features, host_lengths)[1]
        spans = ((extents[:, None] - 1) * hop_length + window_length).astype(np.int32)
        # DALI's edges are fewer than the front ends', so the signal comes with its own.
        signal = signal_under_frames(self._features, waveforms, lengths).contiguous()

        # On this stream DALI copies the signal and returns its result, both in the stream's order.
        stream = torch.cuda.current_stream(self._device) if signal.is_cuda else None
        # Given any tensor without a stream, DALI would start CUDA to find one.
        data = signal if signal.is_cuda else signal.numpy()
        self._pipeline.feed_input("signal", data, cuda_stream=stream)
        self._pipeline.feed_input("span", spans)
        (padded,) = self._pipeline.run(stream)
        return torch.from_dlpack(padded.as_tensor())  # type: ignore[attr-defined]


def _build_pipeline(features: Features, device: torch.device, most_rows: int) -> Any:
    dali, on_gpu = import_dali(), device.type == "cuda"
    pipeline = dali.Pipeline(
        batch_size=most_rows,
        num_threads=min(usable_cores(), _MOST_THREADS),
        device_id=device.index if on_gpu else None,
        prefetch_queue_depth=1,
        exec_dynamic=True,  # The older executor would overwrite a batch that is kept.
    )
    with pipeline:
        source, types = dali.fn.external_source, dali.types
        signal = source(name="signal", device="gpu" if on_gpu else "cpu", dtype=types.FLOAT, ndim=1)
        span = source(name="span", dtype=types.INT32, ndim=1)
        pipeline.set_outputs(_graph(dali, features, signal, span))
    pipeline.build()
    return pipeline


def _graph(dali: Any, features: Features, signal: Any, span: Any) -> Any:
    """`span` counts the samples under each row's frames."""
    fn, framing = dali.fn, Framing.of(features)
    time_axis = 0 if features.time_major else 1
    values = fn.spectrogram(
        fn.slice(signal, start=[0], shape=span, axes=[0]),
        nfft=features.n_fft,
        window_length=framing.window_length,
        window_step=framing.hop_length,
        window_fn=tables.window(features).tolist(),
        center_windows=False,
        power=2 if features.power_eps else int(features.power),
        layout="tf" if features.time_major else "ft",
    )
    if features.power_eps:
        values = values + float(features.power_eps)
        values = dali.math.sqrt(values) if features.power == 1 else values
    if features.n_mels:
        values = fn.mel_filter_bank(
            values,
            sample_rate=float(tables.filter_rate(features)),
            nfilter=features.n_mels,
            freq_low=float(features.fmin),
            freq_high=float(tables.highest_hz(features)),
            mel_formula="htk" if features.htk else "slaney",
            normalize=features.norm == "slaney",
        )
    if features.log:
        floored = dali.math.max(values + float(features.log_add), float(features.log_floor))
        values = dali.math.log(floored) * tables.log_scale(features)
    if features.top_db:
        values = dali.math.max(values, fn.reductions.max(values) - tables.dynamic_range(features))
    if features.normalize:
        frames = (span - framing.window_length) // framing.hop_length + 1
        values = _normalized(dali, values, frames, time_axis, features)
    if (features.mean, features.std) != (0, 1):
        values = (values - float(cast(float, features.mean))) / float(cast(float, features.std))
    return fn.pad(
        values,
        axes=[time_axis],
        align=[features.pad_to_multiple],
        fill_value=float(features.pad_value),
    )


def _normalized(dali: Any, values: Any, frames: Any, time_axis: int, features: Features) -> Any:
    """DALI's `normalize` has its epsilon inside the root, where NeMo's is outside."""
    reductions, over_time = dali.fn.reductions, {"axes": [time_axis], "keep_dims": True}
    values = values - reductions.max(values, **over_time)  # Keeps a constant bin at exactly zero.
    values = values - reductions.mean(values, **over_time)
    variance = reductions.sum(values * values, **over_time) / dali.math.max(frames - 1, 1)
    inside, outside = map(float, tables.normalize_epsilons(features))
    return values / (dali.math.sqrt(variance + inside) + outside)
