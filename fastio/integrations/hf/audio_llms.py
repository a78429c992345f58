"""What each audio language model makes of a row: its prompt, and its tokens for each clip."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from fastio.corpus.interpret import conversations
from fastio.errors import SettingError
from fastio.features.importing import class_names
from fastio.integrations.hf.chat_inputs import (
    ChatInputs,
    GraniteInputs,
    MaskedInputs,
    VoxtralInputs,
)
from fastio.integrations.hf.templates import Encoded, JinjaTemplate, MistralTemplate
from fastio.integrations.hf.turns import Turn, chat_turns
from fastio.pipeline.batch import IGNORED_LABEL
from fastio.text import RowTokenizer
from fastio.text.identity import digest

_INSTRUCTION_COLUMNS = ("instruction", "prompt")


class ChatTokenizer(RowTokenizer):
    """Gives `input_ids` and `labels`. `inputs` makes a model's arguments of its batches."""

    def __init__(self, model: "AudioLLM") -> None:
        super().__init__(model, key=model.key(), pad_values={"input_ids": model.inputs.pad_id})
        self.inputs = model.inputs


def chat_tokenizer(
    processor: Any, instruction: str | None, language: str | None
) -> ChatTokenizer | None:
    """None if the processor is not that of a known audio language model."""
    kind = next((_MODELS[name] for name in class_names(processor) if name in _MODELS), None)
    if kind is None:
        return None
    if language and not kind.takes_language:
        raise SettingError(f"{type(processor).__name__} takes no language; use instruction=")
    return ChatTokenizer(kind(processor, instruction, language))


@dataclass
class AudioLLM:
    """The function of a `RowTokenizer`."""

    processor: Any
    instruction: str | None
    language: str | None

    usual_instruction = ""
    takes_language = False

    def __post_init__(self) -> None:
        processor, tokenizer = self.processor, self.processor.tokenizer
        audio_id = tokenizer.convert_tokens_to_ids(processor.audio_token)
        side = tokenizer.padding_side
        if "padding_side" not in tokenizer.init_kwargs:
            side = (getattr(processor, "text_kwargs", None) or {}).get("padding_side", side)
        pad_id = (
            tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        )
        self.template, self.inputs = self._parts(
            audio_id=audio_id, pad_id=pad_id, pads_left=side == "left"
        )

    def __call__(self, row: Mapping[str, Any]) -> dict[str, Any]:
        frames = np.atleast_1d(np.array(row.get("features_lens", ()), np.int64))
        if turns := chat_turns(row, len(frames), self.processor.audio_token):
            ids, is_learned = self.template.encode(turns)
        elif not row["text"] and not row.keys().isdisjoint(conversations.COLUMNS):
            raise ValueError("it has neither messages nor a transcript")
        else:
            own = (row.get(name) for name in _INSTRUCTION_COLUMNS)
            instruction = self.instruction
            if instruction is None:
                instruction = next((each for each in own if isinstance(each, str) and each), None)
            language = self.language or row.get("language")
            ids, is_learned = self._transcription(row["text"], len(frames), instruction, language)
        is_audio = ids == self.inputs.audio_id
        if (places := int(is_audio.sum())) != len(frames):
            raise ValueError(
                f"its prompt has {places} places for audio, and it has {len(frames)} clips"
            )
        repeats = np.ones(len(ids), np.int64)
        repeats[is_audio] = self._audio_tokens(frames)
        labels = np.where(is_learned & ~is_audio, ids, IGNORED_LABEL)
        return {"input_ids": ids.repeat(repeats), "labels": labels.repeat(repeats)}

    def key(self) -> str:
        versions = [version("fastio"), version("transformers")]
        own = [type(self).__name__, self.instruction, self.language, repr(self.inputs)]
        return digest([versions, own, self.template.settings()])

    def _transcription(
        self, text: str, clips: int, instruction: str | None, language: str | None
    ) -> Encoded:
        asked = self.usual_instruction if instruction is None else instruction
        question = Turn("user", (None,) * clips + ((asked,) if asked else ()))
        encoded: Encoded = self.template.encode([question, Turn("assistant", (text,), True)])
        return encoded

    def _parts(self, **common: Any) -> tuple[Any, ChatInputs]:
        """The template, and what arranges a batch. `common` are the fields of `ChatInputs`."""
        raise NotImplementedError

    def _audio_tokens(self, frames: Any) -> Any:
        raise NotImplementedError


class Qwen2Audio(AudioLLM):
    usual_instruction = "Transcribe the speech."

    def _parts(self, **common: Any) -> tuple[Any, ChatInputs]:
        inputs = MaskedInputs(mask_name="feature_attention_mask", **common)
        return JinjaTemplate(self.processor, takes_parts=True), inputs

    def _audio_tokens(self, frames: Any) -> Any:
        return (frames + 1) // 4  # A convolution that rounds up, then pooling that rounds down.


class Qwen3Asr(AudioLLM):
    takes_language = True

    def _parts(self, **common: Any) -> tuple[Any, ChatInputs]:
        if self.processor.feature_extractor.n_window != 50:
            raise SettingError("Qwen3-ASR's processor counts tokens for n_window=50 only")
        inputs = MaskedInputs(mask_name="input_features_mask", **common)
        return JinjaTemplate(self.processor, takes_parts=True), inputs

    def _audio_tokens(self, frames: Any) -> Any:
        return frames // 100 * 13 + (frames % 100 + 7) // 8  # Each second is halved three times.

    def _transcription(
        self, text: str, clips: int, instruction: str | None, language: str | None
    ) -> Encoded:
        """Its answer names the language first, and an instruction is its context."""
        if "<asr_text>" not in text:
            text = f"language {_qwen_language(language)}<asr_text>{text}"
        turns = [Turn("system", (instruction,))] if instruction else []
        turns += [Turn("user", (None,) * clips), Turn("assistant", (text,), True)]
        encoded: Encoded = self.template.encode(turns)
        return encoded


class GraniteSpeech(AudioLLM):
    usual_instruction = "can you transcribe the speech into a written format?"

    def _parts(self, **common: Any) -> tuple[Any, ChatInputs]:
        window = self.processor.audio_processor.projector_window_size
        queries = window // self.processor.audio_processor.projector_downsample_rate
        inputs = GraniteInputs(window_frames=window, window_tokens=queries, **common)
        return JinjaTemplate(self.processor, takes_parts=False), inputs

    def _audio_tokens(self, frames: Any) -> Any:
        assert isinstance(self.inputs, GraniteInputs)
        return self.inputs.audio_tokens(frames)


class Voxtral(AudioLLM):
    takes_language = True

    def _parts(self, **common: Any) -> tuple[Any, ChatInputs]:
        inputs = VoxtralInputs(
            chunk_frames=self.processor.feature_extractor.nb_max_frames, **common
        )
        return MistralTemplate(self.processor), inputs

    def _audio_tokens(self, frames: Any) -> Any:
        assert isinstance(self.inputs, VoxtralInputs)
        return frames // self.inputs.chunk_frames * self.template.tokens_per_chunk

    def _transcription(
        self, text: str, clips: int, instruction: str | None, language: str | None
    ) -> Encoded:
        if instruction is not None:
            return super()._transcription(text, clips, instruction, language)
        code = _code(language) if language else None
        if code is not None and len(code) != 2:
            raise ValueError(
                f"Voxtral takes a code of two letters, not {language!r}; pass language="
            )
        encoded: Encoded = self.template.encode_transcription(text, code)
        return encoded


def _code(language: str) -> str:
    """A corpus's tag may have a region, as in zh-CN."""
    return language.lower().replace("_", "-").partition("-")[0]


def _qwen_language(language: str | None) -> str:
    from transformers.models.qwen3_asr.processing_qwen3_asr import LANGUAGE_CODE_TO_NAME

    names = LANGUAGE_CODE_TO_NAME
    code = _code(language or "None")
    if (name := names.get(code, code.title())) not in ("None", *names.values()):
        raise ValueError(f"Qwen3-ASR has no {language!r}; pass a similar language=, or 'None'")
    return str(name)


_MODELS: dict[str, type[AudioLLM]] = {
    "GraniteSpeechProcessor": GraniteSpeech,
    "Qwen2AudioProcessor": Qwen2Audio,
    "Qwen3ASRProcessor": Qwen3Asr,
    "VoxtralProcessor": Voxtral,
}
