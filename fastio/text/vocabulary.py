"""The mapping between symbols and ids."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.errors import SettingError
from fastio.text.tokens import Ids, compact, offsets_of

_UNKNOWN = -1
_FILE_NAME = re.compile(r".*\w\.(txt|json|jsonl|vocab|model|dict|lst|csv|tsv|ya?ml)", re.I)


class Vocabulary:
    """Symbols and their ids.

    `symbols` is a string or list, in which a symbol's id is its position (the last, if it
    repeats), or a mapping from symbol to id. `pad`, `blank`, `bos` and `eos` name symbols among
    them. Without `pad`, batches are padded with id 0.

    Other symbols of several characters, such as "aɪ", are matched longest first.
    """

    def __init__(
        self,
        symbols: Sequence[str] | Mapping[str, int],
        *,
        pad: str | None = None,
        blank: str | None = None,
        bos: str | None = None,
        eos: str | None = None,
    ) -> None:
        if _is_path(symbols):
            raise SettingError(
                f"{str(symbols)!r} is a path, not a vocabulary's symbols; read the file with "
                "Characters.from_file(path), or with from_f5 or from_alphabet if it is F5-TTS's or "
                "DeepSpeech's. If these characters are meant, pass them as a list"
            )
        if isinstance(symbols, Mapping):
            self.ids = dict(symbols)
        elif isinstance(symbols, Sequence):
            self.ids = {symbol: position for position, symbol in enumerate(symbols)}
        else:
            raise SettingError(
                "a vocabulary needs its symbols in order: give a string, list or mapping, "
                f"not a {type(symbols).__name__}"
            )
        if not self.ids:
            raise SettingError("a vocabulary needs at least one symbol")
        for symbol, id_ in self.ids.items():
            if not (isinstance(symbol, str) and symbol and type(id_) is int and 0 <= id_ < 2**31):
                raise SettingError(
                    f"a vocabulary maps non-empty strings to ids from 0; got {symbol!r}: {id_!r}"
                )
        self.pad, self.blank, self.bos, self.eos = pad, blank, bos, eos
        for role, special in self._specials.items():
            if special is not None and special not in self.ids:
                raise SettingError(f"{role}={special!r} is not among the vocabulary's symbols")

    def __len__(self) -> int:
        """The largest id plus one: the rows that an embedding needs."""
        return max(self.ids.values()) + 1

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} ids>"

    @property
    def _specials(self) -> dict[str, str | None]:
        return {"pad": self.pad, "blank": self.blank, "bos": self.bos, "eos": self.eos}

    def _settings(self) -> dict[str, Any]:
        return {"symbols": self.ids, **self._specials}

    def _look_up(
        self, rows: Sequence[Sequence[str]]
    ) -> tuple[Ids, NDArray[np.int64], dict[int, list[str]]]:
        """The flat ids of known symbols, their offsets, and the unknown symbols of each row.

        A row is a text, or a list of its symbols.
        """
        symbols: Sequence[str]
        texts = [row for row in rows if isinstance(row, str)]
        if self._cluster_pattern or len(texts) < len(rows):
            pattern = self._cluster_pattern
            split_rows = [pattern.findall(text) for text in texts] if pattern and texts else rows
            known = self._ids_in_text
            symbols = [symbol for row in split_rows for symbol in row]
            ids = compact(np.array([known.get(each, _UNKNOWN) for each in symbols], np.int64))
            offsets = offsets_of([len(row) for row in split_rows])
        else:
            symbols = "".join(texts)
            code_points = np.frombuffer(symbols.encode("utf-32-le", "surrogatepass"), "<u4")
            ids = self._id_of_code_point.take(code_points, mode="clip")
            offsets = offsets_of([len(row) for row in rows])
        positions = np.flatnonzero(ids == _UNKNOWN)
        unknown: dict[int, list[str]] = {}
        owners = np.searchsorted(offsets, positions, side="right") - 1
        for row, position in zip(owners.tolist(), positions.tolist(), strict=True):
            unknown.setdefault(row, []).append(symbols[position])
        return ids[ids != _UNKNOWN], offsets - np.searchsorted(positions, offsets), unknown

    def _spell(self, ids: Iterable[int], separator: str = "") -> str:
        hidden = {self.ids[special] for special in self._specials.values() if special is not None}
        try:
            return separator.join(
                self._symbol_of_id[id_] for id_ in map(int, ids) if id_ not in hidden
            )
        except KeyError as error:
            raise SettingError(f"no symbol of the vocabulary has the id {error}") from None

    @cached_property
    def _symbol_of_id(self) -> dict[int, str]:
        return {id_: symbol for symbol, id_ in reversed(self.ids.items())}

    @cached_property
    def _id_of_code_point(self) -> Ids:
        known = {ord(symbol): id_ for symbol, id_ in self.ids.items() if len(symbol) == 1}
        # The last entry is for every code point beyond the table.
        table = np.full(max(known, default=0) + 2, _UNKNOWN, np.int64)
        table[list(known)] = list(known.values())
        return compact(table)

    @cached_property
    def _ids_in_text(self) -> dict[str, int]:
        """A transcript that happens to hold "<eos>" must not end the sentence."""
        specials = self._specials.values()
        return {
            each: id_ for each, id_ in self.ids.items() if len(each) == 1 or each not in specials
        }

    @cached_property
    def _cluster_pattern(self) -> re.Pattern[str] | None:
        clusters = [symbol for symbol in self._ids_in_text if len(symbol) > 1]
        longest_first = sorted(clusters, key=len, reverse=True)
        return (
            re.compile("|".join([*map(re.escape, longest_first), "(?s:.)"])) if clusters else None
        )


def _is_path(symbols: object) -> bool:
    if not isinstance(symbols, str):
        return isinstance(symbols, os.PathLike)
    return bool(_FILE_NAME.fullmatch(symbols)) or os.path.isfile(os.path.expanduser(symbols))


def with_special_symbols(symbols: Iterable[str]) -> Vocabulary:
    """`symbols` from id 4, after padding, blank, BOS and EOS."""
    specials = {role: f"<{role}>" for role in ("pad", "blank", "bos", "eos")}
    others = (symbol for symbol in symbols if symbol not in specials.values())
    return Vocabulary([*specials.values(), *others], **specials)
