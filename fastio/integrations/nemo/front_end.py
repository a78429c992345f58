"""Reads a NeMo model's preprocessor and tokenizer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fastio.corpus import Corpus
from fastio.corpus.table.strings import Strings
from fastio.errors import CorpusError, SettingError
from fastio.features import Features
from fastio.integrations.nemo.sections import Section

_TOLERANCE = 1e-2
# A row's token_labels stand in for its transcript: a noncharacter, then a private one for each id.
_IDS_MARK, _FIRST_PRIVATE, _MOST_IDS = "\ufdd0", 0xF0000, 0x20000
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
    symbols: tuple[str, ...]
    """With these, rows that the vocabulary cannot spell are refused."""
    unk_token_id: int | None = None
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    pad_id: int = 0

    @classmethod
    def of(cls, model: Any, config: Section) -> "ModelTokenizer":
        tokenizer = getattr(model, "tokenizer", None)
        if tokenizer is None:
            labels = tuple(config.get("labels") or model.cfg.labels)
            return cls(_character_parser(labels, config), labels, config.get("unk_index"))
        if hasattr(tokenizer, "tokenizers_dict"):
            raise SettingError(
                "a tokenizer for each language (type 'agg') is not supported; for a corpus in one "
                "language, pass tokenizer=lambda text: model.tokenizer.text_to_ids(text, LANGUAGE)"
            )
        symbols = tuple(tokenizer.ids_to_tokens(list(range(tokenizer.vocab_size))))
        plain = cls(tokenizer.text_to_ids, symbols, getattr(tokenizer, "unk_id", None))
        if config.uses_lhotse:
            return plain
        start, end, pad = (getattr(tokenizer, f"{n}_id", None) or 0 for n in ("bos", "eos", "pad"))
        wraps = config.get("use_start_end_token", True)
        before, after = ((id_,) if wraps and id_ > 0 else () for id_ in (start, end))
        return replace(plain, before=before, after=after, pad_id=max(pad, 0))

    @property
    def identity(self) -> str:
        return repr(self.symbols)

    def convert_ids_to_tokens(self, id_: int) -> str:
        return self.symbols[id_] if 0 <= id_ < len(self.symbols) else ""

    @staticmethod
    def with_token_labels(corpus: Corpus) -> Corpus:
        """Where a row has `token_labels`, this tokenizer will give those, and it needs no text."""
        if "token_labels" not in corpus.extra_columns or not len(corpus):
            return corpus
        labels = corpus.extra_values("token_labels", range(len(corpus)))
        texts = [
            text if ids is None else _as_text(ids)
            for text, ids in zip(corpus.texts, labels, strict=True)
        ]
        lacks_text = corpus.table.column("lacks_text") & np.array([ids is None for ids in labels])
        numbers = {**corpus.table.numbers, "lacks_text": lacks_text}
        table = replace(corpus.table, texts=Strings.of(texts), numbers=numbers)
        return corpus.with_table(table, corpus.durations)

    def __call__(self, text: str) -> list[int]:
        if text.startswith(_IDS_MARK):
            ids = [ord(each) - _FIRST_PRIVATE for each in text[1:]]
        else:
            ids = self.to_ids(text) if text else []
        if ids is None:
            raise ValueError("NeMo's parser cannot read it")
        return [*self.before, *ids, *self.after]


def _as_text(labels: Any) -> str:
    ids = labels.tolist() if hasattr(labels, "tolist") else labels
    if not (isinstance(ids, list) and all(type(n) is int and 0 <= n < _MOST_IDS for n in ids)):
        raise CorpusError(f"token_labels must be a list of ids below {_MOST_IDS}, got {ids!r:.80}")
    return _IDS_MARK + "".join(chr(_FIRST_PRIVATE + id_) for id_ in ids)


def _character_parser(labels: tuple[str, ...], config: Section) -> Callable[[str], Any]:
    from nemo.collections.common.parts.preprocessing.parsers import make_parser

    parser: Callable[[str], Any] = make_parser(
        labels=list(labels),
        name=config.get("parser", "en"),
        unk_id=config.get("unk_index", -1),
        blank_id=config.get("blank_index", -1),
        do_normalize=config.get("normalize_transcripts", False),
    )
    return parser
