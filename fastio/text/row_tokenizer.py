"""`RowTokenizer`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fastio.errors import SettingError

Row = dict[str, Any]


@dataclass(frozen=True, eq=False, init=False)
class RowTokenizer:
    """For `SpeechDataset(tokenizer=...)`: a function of the whole row, and not just of its text.

    Args:
        function: Gets a dict of the row's `text`, its other columns, and `KEY_lens` for each audio
            or feature key. It returns ids, for the batch key `tokens`, or a dict of integer or
            boolean arrays with time last. Token budgets count the first.
        key: Names the function; change it when that changes. With a key, rows are tokenized on
            all cores and kept in the token cache.
        pad_values: By key. The default is -100 for `labels` and 0 for the rest.

    Example:
        >>> def sequence(row):
        ...     prompt, answer = [AUDIO] * (row["features_lens"] // 4), encode(row["text"])
        ...     return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}
        >>> SpeechDataset("LibriSpeech", features="whisper", tokenizer=RowTokenizer(sequence))
    """

    function: Callable[[Row], Any]
    key: str | None
    pad_values: Mapping[str, int]

    def __init__(
        self,
        function: Callable[[Row], Any],
        *,
        key: str | None = None,
        pad_values: Mapping[str, int] | None = None,
    ) -> None:
        if not callable(function):
            raise SettingError(f"RowTokenizer takes a function of a row, got {function!r}")
        if key is not None and not (isinstance(key, str) and key):
            raise SettingError(f"key must be a text that names the function, got {key!r}")
        pads = {} if pad_values is None else pad_values
        if not isinstance(pads, Mapping) or not all(isinstance(v, Integral) for v in pads.values()):
            raise SettingError(f"pad_values maps keys to integers, got {pad_values!r}")
        vars(self).update(function=function, key=key, pad_values={k: int(pads[k]) for k in pads})
