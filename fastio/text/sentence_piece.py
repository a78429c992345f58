"""Subword ids from a SentencePiece model."""

import base64
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastio._util.system import import_optional, usable_cores
from fastio.errors import SettingError
from fastio.text.base import Tokenizer
from fastio.text.identity import digest
from fastio.text.losses import OnUnknown
from fastio.text.tokens import TokenTable, table_of_rows


class SentencePiece(Tokenizer):
    """The ids that the `sentencepiece` library gives.

    Args:
        model: The path of a `.model` file, or its bytes.
        add_bos_eos: Put the model's BOS and EOS around the ids.
        on_unknown: As for `Characters`, except that unknown text keeps the model's unknown id.
    """

    _kind = "SentencePiece"
    _remedy = "train a model on this corpus's transcripts"

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        *,
        add_bos_eos: bool = False,
        on_unknown: OnUnknown = "checkpoint",
    ) -> None:
        super().__init__(on_unknown)
        library = import_optional("sentencepiece", package="sentencepiece", purpose="SentencePiece")
        name = "the given bytes" if isinstance(model, bytes) else model
        self._processor = library.SentencePieceProcessor()
        try:
            self._model = model if isinstance(model, bytes) else Path(model).read_bytes()
            self._processor.load_from_serialized_proto(self._model)
        except (OSError, RuntimeError, ValueError) as error:
            # The library's own words for a wrong file are a line of its C++ source.
            cause = error.strerror if isinstance(error, OSError) else "it is not one, or is damaged"
            raise SettingError(f"cannot read a SentencePiece model from {name}: {cause}") from error
        if add_bos_eos and min(self._processor.bos_id(), self._processor.eos_id()) < 0:
            raise SettingError(f"the SentencePiece model in {name} has no BOS or no EOS to add")
        self._add_bos_eos = add_bos_eos
        self.pad_id = max(self._processor.pad_id(), 0)
        self.vocab_size = self._processor.vocab_size()

    def __repr__(self) -> str:
        return f"<SentencePiece with {self.vocab_size} ids>"

    def decode(self, ids: Iterable[int]) -> str:
        ids = [int(id_) for id_ in ids]
        if outside := [id_ for id_ in ids if not 0 <= id_ < self.vocab_size]:
            raise SettingError(f"no piece of the model has the id {outside[0]}")
        return str(self._processor.decode(ids))

    @property
    def identity(self) -> str:
        return digest(self._settings()["model"])

    def _settings(self) -> dict[str, Any]:
        return {
            "add_bos_eos": self._add_bos_eos,
            "on_unknown": self._on_unknown,
            "model": base64.b64encode(self._model).decode(),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any], overrides: dict[str, Any]) -> "SentencePiece":
        return cls(**{**settings, "model": base64.b64decode(settings["model"]), **overrides})

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        ends = {"add_bos": self._add_bos_eos, "add_eos": self._add_bos_eos}
        if len(texts) == 1:
            rows = [self._processor.encode(texts[0], **ends)]
        else:
            rows = self._processor.encode(list(texts), num_threads=usable_cores(), **ends)
        table = table_of_rows(rows, self.pad_id)
        unknown_id = self._processor.unk_id()
        places = np.flatnonzero(table.ids == unknown_id)
        unknown = {}
        for row in np.unique(np.searchsorted(table.offsets, places, side="right") - 1).tolist():
            pieces = self._processor.encode(texts[row], out_type=str, **ends)
            pairs = zip(pieces, rows[row], strict=True)
            unknown[row] = [symbol for piece, id_ in pairs if id_ == unknown_id for symbol in piece]
        return self._note_unknown(table, unknown, texts)
