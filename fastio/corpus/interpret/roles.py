"""Which of a manifest's columns is the path, which the transcript, and so on."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from fastio.errors import SettingError

_NAMES = {
    "path": "audio_filepath wav_filename audio_file audio_path audio_file_path audio_filename "
    "wav_path wav_file path file_path file_name wav audio file",
    "text": "text sentence transcript transcription normalized_text text_normalized wrd words txt "
    "tgt_text",
    "id": "id utt_id utterance_id",
    "duration": "duration duration_s duration_sec duration_seconds seconds",
    "offset": "offset start start_time start_seconds begin_time",
    "end": "end end_time end_seconds stop",
    "speaker": "speaker speaker_name speaker_id spk_id spk client_id",
    "language": "language lang locale language_name source_lang",
    "channel": "channel channel_selector",
    "skip": "_skipme skip",
}
ROLES = tuple(_NAMES)
"""What `columns=` can name."""
_TIME_NAME = re.compile(
    r"(audio|clip|seg|segment|span|utt|utterance|time)?"
    r"((?P<offset>start|begin|offset)|(?P<end>end|stop)|(?P<duration>dur|duration))(time)?(in)?"
    r"(s|secs?|seconds?|(?P<ms>ms|msecs?|millis|milliseconds)|(?P<samples>samples?)"
    r"|(?P<frames>frames?))?"
)


@lru_cache(4096)
def plain(name: str) -> str:
    """A column's name without what varies between authors: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name


_PLAIN_NAMES = {role: [plain(name) for name in names.split()] for role, names in _NAMES.items()}


def recognise(names: Iterable[str]) -> dict[str, str]:
    """The column that each role usually has, among `names`."""
    names = list(names)
    return {role: found[0] for role in ROLES if (found := alternatives(role, names))}


def alternatives(role: str, names: Iterable[str]) -> list[str]:
    """All of `names` that may have this role, in order of preference."""
    columns = {plain(name): name for name in reversed(list(names))}
    return [columns[name] for name in _PLAIN_NAMES[role] if name in columns]


def span_role(name: str) -> str | None:
    """ "offset", "end" or "duration" for any name such as `segment_start_ms`."""
    match = _TIME_NAME.fullmatch(plain(name))
    return match and next(role for role in ("offset", "end", "duration") if match[role])


def unit_of(name: str) -> str:
    """What a column of times counts by its name: "seconds", "ms", "samples" or "frames"."""
    match = _TIME_NAME.fullmatch(plain(name))
    return next((unit for unit in ("ms", "samples", "frames") if match and match[unit]), "seconds")


def recognise_for_whole_clips(names: Iterable[str]) -> dict[str, str]:
    """For audio that comes with its row: a path or span there tells only where it was cut from."""
    wanted = ("text", "id", "duration", "speaker", "language", "skip")
    return {role: name for role, name in recognise(names).items() if role in wanted}


def find_column(name: str, names: Iterable[str]) -> str | None:
    matches = [other for other in names if plain(other) == plain(name)]
    return name if name in matches else next(iter(matches), None)


def assign(
    names: Iterable[str], usual: Mapping[str, str] | None, chosen: Mapping[str, str | None]
) -> dict[str, str]:
    """The `usual` roles, or those that the names suggest, overridden by the caller's."""
    names = list(names)
    mine = {role: find_column(name, names) for role, name in chosen.items() if name is not None}
    roles = {
        role: name
        for role, name in (recognise(names) if usual is None else usual).items()
        if name in names and role not in chosen and name not in mine.values()
    }
    return roles | {role: name for role, name in mine.items() if name is not None}


def check_column_map(columns: Mapping[str, str | int | None] | None) -> dict[str, str | None]:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping) or set(columns) - set(ROLES):
        raise SettingError(
            f"columns must map some of {', '.join(ROLES)} to the manifest's columns, as in "
            f"{{'text': 'sentence'}}; got {columns!r}"
        )
    return {role: None if name is None else str(name) for role, name in columns.items()}
