"""Whisper's labels with timestamps and with earlier text as a prompt.

A model that is fine-tuned without them forgets how to transcribe long recordings. Each row carries
what both need as extra columns, and a collate function draws which of them it gets.
"""

import math
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastio.corpus import Corpus
from fastio.corpus.table.tracks import Interval
from fastio.dataset import collate
from fastio.errors import SettingError
from fastio.integrations.hf.segments import Earlier, earlier_rows, segments_of

Ids = NDArray[np.int32]

COLUMNS = ("timed_tokens", "earlier_tokens", "timed_seconds", "text_checksum", "earlier_checksum")

_TICK_SECONDS, _LAST_TICK = 0.02, 1500
_FRAME_SECONDS = 0.01
_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class LongForm:
    """The probabilities, and the ids of the special tokens."""

    timestamps: float
    prompts: float
    start_of_previous: int
    no_timestamps: int

    @classmethod
    def of(cls, tokenizer: Any, timestamps: float, prompts: float) -> "LongForm":
        for name, p in (("timestamps", timestamps), ("prompts", prompts)):
            if not (isinstance(p, int | float) and 0 <= p <= 1):
                raise SettingError(f"{name} is a probability from 0 to 1, got {p!r}")
        ids = tokenizer.convert_tokens_to_ids(["<|startofprev|>", "<|notimestamps|>"])
        return cls(timestamps, prompts, *ids)

    @property
    def ticks(self) -> range:
        """The ids from `<|0.00|>` to `<|30.00|>`, which some tokenizers do not list."""
        return range(self.no_timestamps + 1, self.no_timestamps + 2 + _LAST_TICK)

    def with_columns(self, corpus: Corpus, tokenizer: Any, heard: Corpus | None = None) -> Corpus:
        """`heard` has the same rows after `TrimSilence`."""
        heard = corpus if heard is None else heard
        if found := next((text for text in corpus.texts if "<|" in text), None):
            raise SettingError(
                f"timestamps and prompts are made from plain transcripts, but one is {found!r:.80}"
            )
        offsets = [np.nan_to_num(each.table.column("offset")) for each in (heard, corpus)]
        cut_seconds, seconds = (offsets[0] - offsets[1]).tolist(), heard.durations.tolist()

        def encoded(wanted: list[Earlier]) -> Iterator[Ids]:
            for first in range(0, len(wanted), _TEXTS_AT_ONCE):
                some = wanted[first : first + _TEXTS_AT_ONCE]
                segments = [segments_of(corpus, *each) for each in some]
                # Whisper was trained with a space before each segment's first word.
                texts = [f" {each.label}" for own in segments for each in own]
                ids = iter(tokenizer(texts, add_special_tokens=False)["input_ids"] if texts else ())
                for (row, _), own in zip(some, segments, strict=True):
                    yield self._timed(own, ids, cut_seconds[row], seconds[row])

        timed = list(encoded(list(map(Earlier, range(len(corpus))))))
        sources = earlier_rows(corpus) if self.prompts else [None] * len(corpus)
        nothing = np.zeros(0, np.int32)
        overlapping = [each for each in sources if each and each.seconds < math.inf]
        beginnings = dict(zip(overlapping, encoded(overlapping), strict=True))
        earlier = [beginnings.get(each, timed[each.row]) if each else nothing for each in sources]
        # They tell whose text a prompt is, however the rows are filtered, split or concatenated.
        checksums = [zlib.crc32(ids.tobytes()) for ids in timed]
        earlier_checksums = [checksums[each.row] if each else 0 for each in sources]
        columns: list[Any] = [timed, earlier, seconds, checksums, earlier_checksums]
        for name, values in zip(COLUMNS, columns, strict=True):
            corpus = corpus.with_column(name, values)
        return corpus

    def _timed(
        self, segments: list[Interval], words: Iterator[list[int]], cut: float, seconds: float
    ) -> Ids:
        def tick(time: float) -> int:
            time = min(max(time - cut, 0), seconds)
            return self.ticks[min(round(time / _TICK_SECONDS), _LAST_TICK) if time > 0 else 0]

        ids = []
        for (start, end, _), own in zip(segments, words, strict=False):  # `words` has later rows'.
            ids += [tick(start), *own, tick(end)]
        return np.array(ids, np.int32)


@dataclass(frozen=True)
class DrawnLabels:
    """A collate function. It rewrites `tokens`, and adds `prompt_lens`, the count to be masked."""

    form: LongForm
    max_tokens: int
    """In a row: the decoder's positions, and the end token, which is only a target."""
    pads_fully: bool = False

    def __call__(self, items: Any) -> dict[str, Any]:
        batch: dict[str, Any] = collate(items)
        columns = [_rows(batch, name) for name in ("tokens", "timed_tokens", "earlier_tokens")]
        if self.form.prompts:
            if not getattr(items, "held_out_values", None):
                raise SettingError("prompts need a batch's items just as speech_dataset gives them")
            held_out = items.held_out_values("text_checksum")
            for position, checksum in enumerate(batch["earlier_checksum"].tolist()):
                if checksum in held_out:
                    columns[-1][position] = []
        heard = (batch["features_lens"].numpy() * _FRAME_SECONDS).tolist()
        stretches = map(_stretch, heard, batch["timed_seconds"].tolist())
        rows = list(map(self._drawn, items.random_keys, stretches, *columns))
        lengths = [len(prompt) + len(body) for prompt, body in rows]
        width = self.max_tokens if self.pads_fully else max(lengths)
        tokens = np.zeros((len(rows), width), np.int64)
        for line, (prompt, body), length in zip(tokens, rows, lengths, strict=True):
            line[:length], line[length:] = prompt + body, body[-1]
        return batch | {
            "tokens": torch.from_numpy(tokens),
            "tokens_lens": torch.tensor(lengths),
            "prompt_lens": torch.tensor([len(prompt) for prompt, _ in rows]),
        }

    def _drawn(
        self, random_key: int, stretch: float, body: list[int], timed: list[int], earlier: list[int]
    ) -> tuple[list[int], list[int]]:
        form, draws = self.form, random.Random(random_key)
        is_timed, has_prompt = draws.random() < form.timestamps, draws.random() < form.prompts
        prefix, ticks = body[: body.index(form.no_timestamps)], form.ticks
        # A row whose timestamps would not fit the decoder keeps its plain text.
        if is_timed and len(prefix) + len(timed) + 1 <= self.max_tokens:
            scaled = (
                ticks[min(round(ticks.index(id_) * stretch), _LAST_TICK)] if id_ in ticks else id_
                for id_ in timed
            )
            body = [*prefix, *scaled, body[-1]]
        else:
            earlier = [id_ for id_ in earlier if id_ not in ticks]
        # As in Whisper's own decoding, a prompt takes up at most half of the positions.
        room = min(self.max_tokens // 2, self.max_tokens - len(body)) - 1
        if has_prompt and earlier and room > 0:
            return [form.start_of_previous, *earlier[-room:]], body
        return [], body


def _rows(batch: dict[str, Any], name: str) -> list[list[int]]:
    pairs = zip(batch[name].tolist(), batch[f"{name}_lens"].tolist(), strict=True)
    return [values[:length] for values, length in pairs]


def _stretch(heard_seconds: float, listed_seconds: float) -> float:
    """What `Speed` has done to a row's times."""
    is_changed = abs(heard_seconds - listed_seconds) > _TICK_SECONDS and listed_seconds > 0
    return heard_seconds / listed_seconds if is_changed else 1.0
