"""One id for each character."""

import unicodedata
from collections.abc import Sequence

from fastio.text.base import OnUnknown
from fastio.text.symbols import Symbols, SymbolTokenizer
from fastio.text.tokens import TokenTable
from fastio.text.vocabulary import with_special_symbols

# Checkpoints depend on these ids: never add, remove or reorder a symbol.
DEFAULT_CHARACTERS = " abcdefghijklmnopqrstuvwxyz'0123456789!\"(),-.:;?"


class Characters(SymbolTokenizer):
    """One id for each character of the lowercased transcript.

    The default vocabulary has padding (0), blank (1), BOS (2), EOS (3), space (4), a to z (5 to
    30), the apostrophe (31), the digits (32 to 41) and `!"(),-.:;?` (42 to 51).
    """

    def __init__(
        self,
        vocabulary: Symbols | None = None,
        *,
        add_blank: bool = False,
        add_bos_eos: bool = False,
        on_unknown: OnUnknown = "warn",
    ) -> None:
        super().__init__(
            with_special_symbols(DEFAULT_CHARACTERS) if vocabulary is None else vocabulary,
            add_blank=add_blank,
            add_bos_eos=add_bos_eos,
            on_unknown=on_unknown,
        )

    def _encode(self, texts: Sequence[str], languages: Sequence[str]) -> TokenTable:
        return self._encode_symbols(
            [" ".join(unicodedata.normalize("NFC", text).lower().split()) for text in texts]
        )
