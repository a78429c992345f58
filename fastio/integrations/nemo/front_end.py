"""Reads a NeMo model's preprocessor and tokenizer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fastio.augment import Dither
from fastio.augment.base import FeatureTransform
from fastio.augment.chain import Transform, as_transforms
from fastio.errors import SettingError
from fastio.features import Features

_TOLERANCE = 1e-2
_ADVICE = "use inputs='audio', without encoder_cache"


def features_of(model: Any) -> Features:
    """What the model's mel spectrogram preprocessor computes for one clip, without dither."""
    bank: Any = getattr(model.preprocessor, "featurizer", None)
    config = model.cfg.preprocessor
    if not hasattr(bank, "fb"):
        raise SettingError(f"{type(model.preprocessor).__name__} is not supported; {_ADVICE}")
    normalize = bank.normalize if bank.normalize not in ("NA", "", False) else None
    unsupported = {
        "normalize": normalize not in (None, "per_feature"),
        "frame_splicing": bank.frame_splicing != 1,
        "exact_pad": bank.exact_pad,
        "pad_to": bank.pad_to == "max",
        "use_grads": bank.use_grads,
        "nb_augmentation_prob": bank.nb_augmentation_prob > 0,
    }
    if name := next(filter(unsupported.get, unsupported), None):
        raise SettingError(
            f"the preprocessor's {name}={getattr(bank, name)!r} is not supported; {_ADVICE}"
        )
    # NeMo 2.5 dropped the last frame and changed the edges, with no setting that says so.
    is_legacy = int(bank.get_seq_len(torch.tensor(10 * bank.hop_length))) == 11
    guard = float(bank.log_zero_guard_value_fn(torch.zeros(1)))
    features = Features.preset(
        "parakeet-legacy" if is_legacy else "parakeet",
        sample_rate=model.preprocessor._sample_rate,
        n_fft=bank.n_fft,
        win_length=bank.win_length,
        hop_length=bank.hop_length,
        window=bank.window.float().tolist(),
        preemphasis=bank.preemph or 0.0,
        power=bank.mag_power,
        n_mels=bank.nfilt,
        fmin=config.get("lowfreq", 0),
        fmax=config.get("highfreq") or None,
        norm=config.get("mel_norm", "slaney"),
        normalize=normalize,
        pad_value=float(bank.pad_value),
        pad_to_multiple=bank.pad_to or 1,
        **_log_settings(bank, guard),
    )
    _check_against(model.preprocessor, features)
    return features


def with_dither(augment: Any, std: float) -> list[Transform]:
    """The caller's transforms, with the preprocessor's dither after those of the waveform."""
    transforms = list(as_transforms(augment))
    place = sum(not isinstance(each, FeatureTransform) for each in transforms)
    transforms.insert(place, Dither(std=std))
    return transforms


def _log_settings(bank: Any, guard: float) -> dict[str, Any]:
    if not bank.log:
        return {"log": None, "log_add": 0.0}
    if bank.log_zero_guard_type == "clamp":
        return {"log_add": 0.0, "log_floor": guard}
    return {"log_add": guard, "log_floor": min(guard, Features.log_floor)}


def _check_against(preprocessor: Any, features: Features) -> None:
    """A checkpoint holds its own filterbank, which its config need not describe."""
    noise = (
        torch.rand(1, features.sample_rate + 77, generator=torch.Generator().manual_seed(0)) - 0.5
    )
    ours, was_training = features(noise[0]), preprocessor.training
    device = preprocessor.featurizer.fb.device
    try:
        theirs, frames = preprocessor.eval()(
            input_signal=noise.to(device), length=torch.tensor([noise.shape[1]], device=device)
        )
    finally:
        preprocessor.train(was_training)
    theirs = theirs[0, :, : int(frames)].float().cpu()
    if theirs.shape != ours.shape or not torch.allclose(ours, theirs, _TOLERANCE, _TOLERANCE):
        raise SettingError(
            f"the model's preprocessor does not compute what its config describes; {_ADVICE}"
        )


@dataclass(frozen=True)
class ModelTokenizer:
    """The ids that NeMo's dataset for this config gives."""

    to_ids: Callable[[str], Any]
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    pad_id: int = 0

    @classmethod
    def of(cls, model: Any, config: Mapping[str, Any]) -> "ModelTokenizer":
        tokenizer = getattr(model, "tokenizer", None)
        if tokenizer is None:
            return cls(_character_parser(model, config))
        if hasattr(tokenizer, "tokenizers_dict"):
            raise SettingError("a tokenizer for each language (type 'agg') is not supported")
        if config.get("use_lhotse"):
            return cls(tokenizer.text_to_ids)
        start, end, pad = (getattr(tokenizer, f"{n}_id", None) or 0 for n in ("bos", "eos", "pad"))
        wraps = config.get("use_start_end_token", True)
        before, after = ((id_,) if wraps and id_ > 0 else () for id_ in (start, end))
        return cls(tokenizer.text_to_ids, before, after, max(pad, 0))

    def __call__(self, text: str) -> list[int]:
        ids = self.to_ids(text) if text else []
        if ids is None:
            raise ValueError("NeMo's parser cannot read it")
        return [*self.before, *ids, *self.after]


def _character_parser(model: Any, config: Mapping[str, Any]) -> Callable[[str], Any]:
    from nemo.collections.common.parts.preprocessing.parsers import make_parser

    parser: Callable[[str], Any] = make_parser(
        labels=list(config.get("labels") or model.cfg.labels),
        name=config.get("parser", "en"),
        unk_id=config.get("unk_index", -1),
        blank_id=config.get("blank_index", -1),
        do_normalize=config.get("normalize_transcripts", False),
    )
    return parser
