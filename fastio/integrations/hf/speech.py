"""From a processor to a dataset, and from its batches to a model's arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fastio.augment.chain import Chain
from fastio.augment.trimming import trimmed
from fastio.corpus import Corpus
from fastio.corpus.interpret import conversations
from fastio.dataset import SpeechDataset, collate
from fastio.dataset.collation import Finisher
from fastio.dataset.speech_view import SpeechView
from fastio.dataset.tokens import refuse_without_transcripts
from fastio.errors import SettingError
from fastio.features import Features
from fastio.features.importing import class_names
from fastio.integrations.hf.audio_llms import ChatTokenizer, chat_tokenizer
from fastio.integrations.hf.chat_inputs import ChatInputs
from fastio.integrations.hf.long_form import COLUMNS, DrawnLabels, LongForm
from fastio.integrations.hf.whisper import WhisperLabels, is_whisper
from fastio.limits import DEFAULT_LIMITS
from fastio.loader.mix import Mix
from fastio.pipeline.batch import IGNORED_LABEL

# Their models learn a plain transcript.
_RECOGNISERS = {
    f"{name}FeatureExtractor" for name in ("Parakeet", "SeamlessM4T", "Wav2Vec2", "Whisper")
}


def speech_dataset(
    source: Any,
    processor: Any,
    *,
    language: str | None = None,
    task: str | None = None,
    tokenizer: Any = None,
    timestamps: float = 0.0,
    prompts: float = 0.0,
    instruction: str | None = None,
    **options: Any,
) -> SpeechDataset:
    """A dataset with the features and labels of a processor.

    That may be Whisper's, a CTC model's such as wav2vec2's, or an audio language model's:
    Qwen2-Audio, Qwen3-ASR, Voxtral or Granite Speech. Those give `input_ids` and `labels`.

    Args:
        language: For Whisper, Qwen3-ASR and Voxtral. By default each row's own, or else the
            processor's.
        task: For Whisper. By default the processor's, or else `"transcribe"`.
        tokenizer: In place of the processor's, which may then be a bare feature extractor.
        timestamps: For Whisper, the probability that a row's training labels have timestamps:
            the start and end of each cue, or else of each clip of a joined row.
        prompts: For Whisper, the probability that they follow the text of the row before.
        instruction: What an audio language model is asked in rows that have no messages.
        options: For `SpeechDataset`.
    """
    if "features" in options:
        raise SettingError("features follow from the processor; for others, use SpeechDataset")
    if tokenizer is None:
        tokenizer = chat_tokenizer(processor, instruction, language) or _own_tokenizer(processor)
    if isinstance(tokenizer, ChatTokenizer):
        language = None  # It has taken that.
    elif instruction is not None:
        raise SettingError("instruction is for audio language models, with their own tokenizer")
    features = Features.from_transformers(processor)
    if is_whisper(tokenizer):
        form = LongForm.of(tokenizer, timestamps, prompts) if timestamps or prompts else None
        if form:
            source, options = _with_long_form(source, options, form, tokenizer, features)
        tokenizer = WhisperLabels(tokenizer, language, task, form)
    elif language or task or timestamps or prompts:
        raise SettingError("language, task, timestamps and prompts are for Whisper")
    dataset = SpeechDataset(source, features=features, tokenizer=tokenizer, **options)
    dataset.borrows_texts = prompts > 0
    if isinstance(tokenizer, ChatTokenizer):  # A RowTokenizer needs no text, but this one does.
        has_chats = not {*dataset.corpus.extra_columns}.isdisjoint(conversations.COLUMNS)
        refuse_without_transcripts(has_chats or any(dataset.corpus.texts))
    return dataset


def _own_tokenizer(processor: Any) -> Any:
    name = type(processor).__name__
    if getattr(processor, "tokenizer", None) is None:
        raise SettingError(f"{name} has no tokenizer; pass the whole processor, or tokenizer=")
    kinds = class_names(getattr(processor, "feature_extractor", None))
    if hasattr(processor, "audio_token") or _RECOGNISERS.isdisjoint(kinds):
        raise SettingError(
            f"speech_dataset does not know the prompt and labels of {name}'s model; build them in "
            "a fastio.RowTokenizer, and pass that as tokenizer="
        )
    return processor.tokenizer


def _with_long_form(
    source: Any, options: dict[str, Any], form: LongForm, tokenizer: Any, features: Features
) -> tuple[Corpus, dict[str, Any]]:
    if options.get("segment_samples"):
        raise SettingError("a segment would make timestamps and prompts false; pass none")
    if not isinstance(source, Corpus):
        names = set(inspect.signature(Corpus).parameters)
        if isinstance(options.get("timed"), Mapping):  # It is the dataset's, then.
            names.remove("timed")
        reading = {k: v for k, v in options.items() if k in names}
        source = Corpus(source, **reading)
        options = {k: v for k, v in options.items() if k not in reading or k == "limits"}
    extra = options.get("extra") or ()
    if not isinstance(extra, Mapping):
        extra = dict.fromkeys([extra] if isinstance(extra, str) else extra, -1)
    extra = {**extra, **dict.fromkeys(COLUMNS)}  # None, since `DrawnLabels` follows `Speed`.
    heard = None
    if trim := Chain.of(options.get("augment"), {"features": features}).trim:
        # The dataset will find the same ends, which are remembered.
        heard, _ = trimmed(
            source, trim, features.sample_rate, options.get("limits", DEFAULT_LIMITS)
        )
    return form.with_columns(source, tokenizer, heard), {**options, "extra": extra}


def collator(model: Any, dataset: Any, *, is_training: bool = True) -> Callable[[Any], Any]:
    """A Loader's `collate_fn` whose batches are the model's arguments, for a loop of your own.

    Args:
        dataset: From `speech_dataset`, or a `Subset`, `ConcatDataset` or `Mix` of such.
        is_training: Whether labels get the dataset's timestamps and prompts.
    """
    if (speech := speech_of(dataset)) is None:
        raise SettingError(f"collator needs a speech dataset, got {type(dataset).__name__}")
    drawn = drawn_labels(model, speech) if is_training else None
    return Finisher(drawn or collate, None, model_inputs(model, speech, frozenset()))


def speech_of(dataset: Any) -> SpeechView | None:
    return SpeechView.of(dataset.as_dataset() if isinstance(dataset, Mix) else dataset)


def model_inputs(
    model: Any, speech: SpeechView, argument_names: frozenset[str]
) -> "ChatInputs | ModelInputs":
    """What turns this dataset's batches into the model's arguments."""
    tokenizers = [part.tokenizer for part in speech.parts]
    layouts = {each.inputs if isinstance(each, ChatTokenizer) else None for each in tokenizers}
    if len(layouts) > 1:
        raise SettingError("datasets that are loaded together need the same processor")
    if (chat := layouts.pop()) is None:
        if model.main_input_name == "input_ids":
            return _own_sequences(model, speech.parts[0], argument_names)
        return ModelInputs.of(model, speech, argument_names)
    if (audio_id := getattr(model.config, "audio_token_id", None)) != chat.audio_id:
        raise SettingError(
            f"the processor's audio token is {chat.audio_id} and the model's is {audio_id}; load "
            "both from one checkpoint"
        )
    return replace(chat, other_names=argument_names)


def _own_sequences(model: Any, dataset: SpeechDataset, names: frozenset[str]) -> ChatInputs:
    """For a `RowTokenizer` of the user's, whose keys and features bear the model's names."""
    names = names or frozenset(inspect.signature(model.forward).parameters)
    keys = dataset.clip_source.declared.token_keys
    if not {"input_ids", "labels"} <= {*keys}:
        raise SettingError(
            "a language model needs a dataset from speech_dataset(source, processor), or with a "
            "fastio.RowTokenizer that gives 'input_ids' and 'labels'"
        )
    if unread := dataset.features.keys() - names:
        raise SettingError(
            f"the model has no argument {min(unread)!r}; name the features after its own, as in "
            "SpeechDataset(features={'input_features': ...})"
        )
    pad_id = dataset.tokenizer.pad_values.get("input_ids", 0)
    return ChatInputs(None, pad_id, False, other_names=names)


def drawn_labels(model: Any, speech: SpeechView) -> DrawnLabels | None:
    forms = {getattr(part.tokenizer, "long_form", None) for part in speech.parts}
    if len(forms) > 1:
        raise SettingError("the datasets of a ConcatDataset need the same timestamps and prompts")
    form = forms.pop()
    return DrawnLabels(form, model.config.max_target_positions + 1) if form else None


@dataclass(frozen=True)
class ModelInputs:
    """A Loader's `transform`: a speech batch as the keyword arguments of a model's `forward`."""

    input_name: str
    features_key: str
    time_axis: int | None
    """Of the features, if the model is to get an attention mask."""
    start_token: int | None
    """The model puts it before the labels itself."""
    other_names: frozenset[str]

    @classmethod
    def of(cls, model: Any, speech: SpeechView, argument_names: frozenset[str]) -> "ModelInputs":
        config, name, features = model.config, model.main_input_name, speech.parts[0].features
        key = name if name in features else "features"
        if key not in features:
            raise SettingError(
                f"the model takes {name!r}, but the dataset has the features {list(features)}; "
                "build it with fastio.integrations.hf.speech_dataset(source, processor)"
            )
        if config.model_type == "whisper":
            takes_mask = config.apply_spec_augment
        else:  # Models with a group norm were trained without one, and do worse with it.
            takes_mask = getattr(config, "feat_extract_norm", None) != "group"
        time_axis = (-2 if features[key].time_major else -1) if takes_mask else None
        start_token = getattr(config, "decoder_start_token_id", None)
        start_token = start_token if config.is_encoder_decoder else None
        if limit := getattr(config, "max_target_positions", None):
            _refuse_long_labels(speech, limit + 1)
        return cls(name, key, time_axis, start_token, argument_names)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        inputs = {name: value for name, value in batch.items() if name in self.other_names}
        inputs[self.input_name] = values = batch[self.features_key]
        # In NumPy, whose small operations keep the GIL.
        if self.time_axis is not None:
            mask = _within(values.shape[self.time_axis], batch[f"{self.features_key}_lens"])
            inputs["attention_mask"] = torch.from_numpy(mask.astype(np.int64))
        if "tokens" in batch:
            tokens = batch["tokens"].numpy()
            labels = np.where(_within(tokens.shape[1], batch["tokens_lens"]), tokens, IGNORED_LABEL)
            if "prompt_lens" in batch:
                # The decoder reads a prompt, but the loss begins after the start token.
                inputs["decoder_input_ids"] = torch.from_numpy(tokens[:, :-1].copy())
                is_given = _within(tokens.shape[1], batch["prompt_lens"] + 1)
                labels = np.where(is_given, IGNORED_LABEL, labels)[:, 1:].copy()
            elif self.start_token is not None and (labels[:, :1] == self.start_token).all():
                labels = labels[:, 1:].copy()
            inputs["labels"] = torch.from_numpy(labels)
        return inputs


@dataclass(frozen=True)
class OwnCollator:
    """Calls the user's collator, which may know fastio's items or those of the tutorials."""

    collator: Any
    input_name: str

    def __call__(self, items: Any) -> Any:
        try:
            return self.collator(items)
        except KeyError as error:
            if error.args not in ((self.input_name,), ("labels",)):
                raise
        return self.collator([self._renamed(dict(item)) for item in items])

    def _renamed(self, item: dict[str, Any]) -> dict[str, Any]:
        if "features" in item:
            item.setdefault(self.input_name, item["features"].numpy())
        if "tokens" in item:
            item.setdefault("labels", item["tokens"].tolist())
        return item


def _within(width: int, lengths: torch.Tensor) -> Any:
    return np.arange(width) < lengths.numpy()[:, None]


def _refuse_long_labels(speech: SpeechView, max_tokens: int) -> None:
    if any(part.token_counts is None for part in speech.parts):
        return
    counts = speech.column(lambda part: np.asarray(part.token_counts))
    if len(rows := np.flatnonzero(counts > max_tokens)):
        paths = speech.column(lambda part: np.array([row.path for row in part.corpus], object))
        raise SettingError(
            f"{len(rows)} transcript(s) have more tokens than the model's decoder holds, first "
            f"that of {paths[rows[0]]} with {counts[rows[0]]}; leave them out with "
            f"max_tokens={max_tokens}, or join clips to fewer seconds"
        )
