"""The audio and the answer in a row's chat messages."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

COLUMNS = ("messages", "conversations", "conversation")

_ROLES = {"gpt": "assistant", "model": "assistant", "human": "user", "developer": "system"}
_AUDIO_KINDS = ("audio", "audio_url", "input_audio", "speech", "sound")
_AUDIO_KEYS = (*_AUDIO_KINDS, "audios", "audio_path", "audio_filepath", "wav")
_OBJECTS = (dict, Mapping)  # The first is much the quicker to check.
_PLAIN_MESSAGE = {"role", "content"}
_CONTENT_KEYS = ("content", "value")
# ms-swift and Qwen-Audio write the first form, and FunASR the second.
_INLINE = re.compile(r"<audio>\s*([^<>\s][^<>]*)</audio>|<\|startofspeech\|>!([^<>]+)<\|end")
_PLACE = re.compile(rf"{_INLINE.pattern}(?:ofspeech\|>)?|<audio>(?:\s*</audio>)?")


def is_chat(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list | tuple) and cell else None
    return isinstance(first, _OBJECTS) and ("role" in first or "from" in first)


def audio_entries(entries: Sequence[Any]) -> Iterator[Any]:
    """What each of some messages, or of one's parts, gives as its audio: a path or an object.

    A part that only marks the place of a clip gives nothing.
    """
    for entry in entries:
        if isinstance(entry, str):
            if "<" in entry:
                yield from ("".join(paths) for paths in _INLINE.findall(entry))
        elif isinstance(entry, _OBJECTS):
            is_audio = _kind(entry) in _AUDIO_KINDS
            keys = (*_AUDIO_KEYS, "path", "url", *_CONTENT_KEYS) if is_audio else _AUDIO_KEYS
            for key in () if entry.keys() == _PLAIN_MESSAGE else filter(entry.__contains__, keys):
                if _is_given(audio := entry[key]):
                    if isinstance(audio, list | tuple):
                        yield from audio
                    else:  # Its offset and duration may lie beside it.
                        yield audio if isinstance(audio, _OBJECTS) else {**entry, "<path>": audio}
                    break
            if not is_audio:
                yield from audio_entries(_parts(entry))


def last_answer(messages: Sequence[Any]) -> str | None:
    """The words of the last message in which the assistant writes any."""
    for message in reversed(messages):
        is_answer = isinstance(message, _OBJECTS) and role_of(message) == "assistant"
        if is_answer and (texts := list(_texts([message]))):
            return "".join(texts)
    return None


def role_of(message: Mapping[str, Any]) -> str:
    author = str(message.get("role") or message.get("from")).lower()
    return _ROLES.get(author, author)


def pieces_of(entry: Any) -> Iterator[str | None]:
    """The texts of a message or of one of its parts, and None in the place of each clip."""
    if isinstance(entry, str):
        for number, text in enumerate(_PLACE.split(entry)[:: _PLACE.groups + 1]):
            yield from [None] * (number > 0) + [text] * bool(text)
    elif isinstance(entry, _OBJECTS) and _kind(entry) in _AUDIO_KINDS:
        yield from [None] * max(len(list(audio_entries([entry]))), 1)
    elif isinstance(entry, _OBJECTS) and _kind(entry) in (None, "text"):
        pieces = [piece for part in _parts(entry) for piece in pieces_of(part)]
        if None not in pieces:  # Audio that is named beside the text comes before it.
            pieces[:0] = [None for _ in audio_entries([entry])]
        yield from pieces
    else:
        raise ValueError(f"a message holds {entry!r:.60}, which is neither text nor audio")


def _texts(entries: Sequence[Any]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, str):
            yield entry
        elif isinstance(entry, _OBJECTS) and _kind(entry) in (None, "text"):
            yield from _texts(_parts(entry))


def _kind(entry: Mapping[str, Any]) -> Any:
    return entry.get("type") or entry.get("message_type")


def _parts(entry: Mapping[str, Any]) -> Sequence[Any]:
    for key in (*_CONTENT_KEYS, "text"):
        if (content := entry.get(key)) is not None:
            return content if isinstance(content, list | tuple) else [content]
    return ()


def _is_given(audio: Any) -> bool:
    """Arrow gives every part every key, with nulls where it had none."""
    if isinstance(audio, _OBJECTS):
        return any(map(_is_given, audio.values()))
    return audio is not None and not (isinstance(audio, str) and not audio)
