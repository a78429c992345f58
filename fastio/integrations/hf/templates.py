"""A chat's ids by the processor's own template, and which of them are answers."""

import base64
import io
import json
import re
import wave
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.errors import SettingError
from fastio.integrations.hf.turns import Turn

_DATE = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_TODAY = datetime(2025, 4, 9)
"""Granite's template writes the date. The real one would give a resumed run other ids."""


class Encoded(NamedTuple):
    ids: NDArray[np.int64]
    """With one audio token for each clip."""
    is_learned: NDArray[np.bool_]


class JinjaTemplate:
    def __init__(self, processor: Any, *, takes_parts: bool) -> None:
        """Without `takes_parts`, a message's content is one text, with the audio token in it."""
        self._tokenizer = tokenizer = processor.tokenizer
        self._owner = processor if processor.chat_template else tokenizer
        if not (template := self._owner.chat_template):
            raise SettingError(
                f"this {type(processor).__name__} has no chat template; set its chat_template"
            )
        template = template["default"] if isinstance(template, dict) else template
        self._template = _DATE.sub(lambda call: json.dumps(_TODAY.strftime(call[2])), template)
        self._last_prompt: tuple[Sequence[Turn] | None, str] = (None, "")
        self._audio_token = None if takes_parts else processor.audio_token
        self._special_ids = frozenset(tokenizer.all_special_ids) | {
            id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special
        }

    def settings(self) -> Any:
        """All that its ids depend on."""
        rules = self._tokenizer.backend_tokenizer.to_str()
        options = ("special_tokens_map", "sanitize_control_tokens", "split_special_tokens")
        return [self._template, rules, [getattr(self._tokenizer, name, None) for name in options]]

    def encode(self, turns: Sequence[Turn]) -> Encoded:
        messages, tokenizer = list(map(self._message, turns)), self._tokenizer
        text, answers = self._render(messages), []
        for at in (at for at, turn in enumerate(turns) if turn.is_learned):
            asked, before = self._last_prompt  # All the rows of a corpus may share it.
            if asked != turns[:at]:
                before = self._render(messages[:at], is_prompt=True)
                self._last_prompt = (turns[:at], before)
            through = text if at + 1 == len(turns) else self._render(messages[: at + 1])
            if not (through.startswith(before) and text.startswith(through)):
                raise ValueError(
                    f"the chat template does not write message {at + 1} after the ones before it, "
                    "so its answer cannot be learned. It may take only one question, or no answer"
                )
            answers.append((len(before), len(through)))

        has_start = tokenizer.bos_token is not None and text.startswith(tokenizer.bos_token)
        encoding = tokenizer(text, add_special_tokens=not has_start, return_offsets_mapping=True)
        ids = encoding["input_ids"]
        ends = np.array([end for _, end in encoding["offset_mapping"]])
        is_learned = np.zeros(len(ids), bool)
        for start, end in reversed(answers):
            tokens = np.flatnonzero((start < ends) & (ends <= end))
            is_learned[tokens] = True
            if self._special_ids.isdisjoint(ids[at] for at in tokens[-2:].tolist()):
                # The template leaves it open, and the model would never learn to stop.
                after = int(np.flatnonzero((ends > 0) & (ends <= end))[-1]) + 1
                ids.insert(after, tokenizer.eos_token_id)
                is_learned = np.insert(is_learned, after, True)
        return Encoded(np.array(ids, np.int64), is_learned)

    def _message(self, turn: Turn) -> dict[str, Any]:
        if getattr(self._tokenizer, "sanitize_control_tokens", False):
            ids = self._tokenizer.encode(
                "".join(filter(None, turn.pieces)), add_special_tokens=False
            )
            if not self._special_ids.isdisjoint(ids):
                raise ValueError("a message holds a control token, which fastio cannot sanitize")
        content: Any
        if self._audio_token is None:
            content = [_part(piece, {"type": "audio"}) for piece in turn.pieces]
        else:
            content = "".join(self._audio_token if each is None else each for each in turn.pieces)
        return {"role": turn.role, "content": content}

    def _render(self, messages: list[dict[str, Any]], *, is_prompt: bool = False) -> str:
        options = {"chat_template": self._template, "add_generation_prompt": is_prompt}
        return str(self._owner.apply_chat_template(messages, tokenize=False, **options))


class MistralTemplate:
    """mistral-common encodes a chat only with its audio, so each clip has a short stand-in."""

    def __init__(self, processor: Any) -> None:
        self._tokenizer = tokenizer = processor.tokenizer
        self._audio_id = processor.audio_token_id
        self._end_of_question = tokenizer.convert_tokens_to_ids("[/INST]")
        self._sample_rate = processor.feature_extractor.sampling_rate
        self._requests: dict[str | None, NDArray[np.int64]] = {}

    def settings(self) -> Any:
        import mistral_common

        return [mistral_common.__version__, self._tokenizer.get_vocab(), self.tokens_per_chunk]

    @cached_property
    def tokens_per_chunk(self) -> int:
        return self._request_ids(None).count(self._audio_id)

    def encode(self, turns: Sequence[Turn]) -> Encoded:
        tokenizer, clip = self._tokenizer, {"type": "audio", "base64": self._stand_in}
        messages = [
            {"role": turn.role, "content": [_part(piece, clip) for piece in turn.pieces]}
            for turn in turns
        ]
        # In its other modes, a chat can end with an answer only if that is left open.
        is_open = tokenizer.mode.value != "finetuning"
        encoding = tokenizer.apply_chat_template(messages, continue_final_message=is_open)
        ids = self._collapsed(encoding["input_ids"] + [tokenizer.eos_token_id] * is_open)
        # Text never gives a control token here, so these are the template's own.
        ends = np.flatnonzero(ids == tokenizer.eos_token_id)
        questions = np.flatnonzero(ids == self._end_of_question)
        answers = [turn for turn in turns if turn.role == "assistant"]
        if not len(answers) == len(ends) == len(questions):
            raise ValueError("Voxtral needs questions and answers to take turns")
        is_learned = np.zeros(len(ids), bool)
        for turn, start, end in zip(answers, questions, ends, strict=True):
            is_learned[start + 1 : end + 1] = turn.is_learned
        return Encoded(ids, is_learned)

    def encode_transcription(self, text: str, language: str | None) -> Encoded:
        """As `apply_transcription_request` begins it."""
        if language not in self._requests:
            self._requests[language] = self._collapsed(self._request_ids(language))
        request, tokenizer = self._requests[language], self._tokenizer
        answer = tokenizer.tokenizer.instruct_tokenizer.tokenizer.encode(text, bos=False, eos=True)
        ids = np.concatenate([request, answer])
        return Encoded(ids, np.arange(len(ids)) >= len(request))

    def _request_ids(self, language: str | None) -> list[int]:
        from mistral_common.protocol.transcription.request import TranscriptionRequest

        file = io.BytesIO(base64.b64decode(self._stand_in))
        request = TranscriptionRequest.from_openai({"file": file, "language": language})
        return list(self._tokenizer.tokenizer.encode_transcription(request).tokens)

    def _collapsed(self, tokens: list[int]) -> NDArray[np.int64]:
        ids = np.array(tokens, np.int64)
        return ids.compress((ids != self._audio_id) | (np.roll(ids, 1) != self._audio_id))

    @cached_property
    def _stand_in(self) -> str:
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, self._sample_rate, 0, "NONE", ""))
            writer.writeframes(bytes(32))
        return base64.b64encode(file.getvalue()).decode()


def _part(piece: str | None, clip: dict[str, str]) -> dict[str, str]:
    return dict(clip) if piece is None else {"type": "text", "text": piece}
