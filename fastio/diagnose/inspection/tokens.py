"""What a tokenizer would lose of a corpus's transcripts."""

import unicodedata
from collections import Counter
from typing import Any

from fastio.corpus import Corpus
from fastio.diagnose.inspection.faults import Fault
from fastio.text.messages import name_symbol
from fastio.text.table import find_losses

_SYMBOLS_NAMED = 5


def inspect_tokens(corpus: Corpus, tokenizer: Any) -> tuple[dict[str, Any], list[Fault]]:
    """The symbols that are lost; and the rows that are refused, or lose part of a word."""
    losses = find_losses(tokenizer, corpus.texts, corpus.languages)
    counts: Counter[str] = Counter()
    rows: Counter[str] = Counter()
    faults = []
    for row, loss in losses.items():
        counts.update(loss.symbols)
        rows.update(set(loss.symbols))
        spoken = list(filter(_is_spoken, dict.fromkeys(loss.symbols)))
        if loss.error or spoken:
            named = ", ".join(map(name_symbol, spoken[:_SYMBOLS_NAMED]))
            faults.append(Fault(row, "lost_transcript", loss.error or f"it loses {named}"))
    summary = {
        "rows_with_losses": len(losses),
        "refused_rows": sum(loss.error is not None for loss in losses.values()),
        "lost_symbols": {
            symbol: {"count": count, "rows": rows[symbol]} for symbol, count in counts.most_common()
        },
    }
    return summary, faults


def _is_spoken(symbol: str) -> bool:
    return any(unicodedata.category(character)[0] in "LMN" for character in symbol)
