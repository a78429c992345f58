"""Which of a manifest's columns is the path, which the transcript, and so on."""

import re
from collections.abc import Iterable, Mapping

from fastio.errors import SettingError

_NAMES = {
    "path": "audio_filepath wav_filename audio_file audio_path audio_file_path audio_filename "
    "wav_path wav_file path file_path file_name wav audio file",
    "text": "text sentence transcript transcription normalized_text text_normalized wrd words txt",
    "id": "id utt_id utterance_id",
    "duration": "duration duration_s duration_sec duration_seconds seconds",
    "offset": "offset start start_time start_seconds begin_time",
    "end": "end end_time end_seconds stop",
    "speaker": "speaker speaker_name speaker_id spk_id spk client_id",
    "language": "language lang locale language_name",
    "channel": "channel",
}
ROLES = tuple(_NAMES)
"""What `columns=` can name."""


def plain(name: str) -> str:
    """A column's name without what varies between authors: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name


_PLAIN_NAMES = {role: [plain(name) for name in names.split()] for role, names in _NAMES.items()}


def recognise(names: Iterable[str]) -> dict[str, str]:
    """The column that each role usually has, among `names`."""
    columns = {plain(name): name for name in reversed(list(names))}
    roles = {}
    for role, candidates in _PLAIN_NAMES.items():
        if found := next((name for name in candidates if name in columns), None):
            roles[role] = columns[found]
    return roles


def recognise_for_whole_clips(names: Iterable[str]) -> dict[str, str]:
    """For audio that comes with its row: a path or span there tells only where it was cut from."""
    wanted = ("text", "id", "duration", "speaker", "language")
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
