"""A row's chat, in one form whatever its manifest's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastio.corpus.interpret import conversations

# They would change the prompt, and no batch has a place for them.
_UNREAD_COLUMNS = ("images", "videos", "tools")


class Turn(NamedTuple):
    role: str
    pieces: tuple[str | None, ...]
    """Texts, and None for each clip."""
    is_learned: bool = False


def chat_turns(row: Mapping[str, Any], clips: int, audio_token: str) -> list[Turn] | None:
    """None if the row has no messages. Clips that have no place marked begin the first question."""
    messages = next(filter(None, map(row.get, conversations.COLUMNS)), None)
    if not conversations.is_chat(messages):
        return None
    for name in _UNREAD_COLUMNS:
        if row.get(name) and row[name] != "[]":
            raise ValueError(f"it has {name}, and fastio builds chats of text and audio only")
    turns = list(map(_turn, messages or ()))
    if row.get("system") and turns[0].role != "system":  # As ShareGPT gives it.
        turns.insert(0, Turn("system", (row["system"],)))
    if turns[-1].role != "assistant" or not any(turn.is_learned for turn in turns):
        raise ValueError("its chat does not end with an answer to learn")

    pieces = [piece for turn in turns for piece in turn.pieces]
    places = sum(1 if piece is None else piece.count(audio_token) for piece in pieces)
    asked = next((at for at, turn in enumerate(turns) if turn.role == "user"), None)
    if not places and asked is not None:
        turns[asked] = Turn("user", (None,) * clips + turns[asked].pieces)
    elif places != clips:
        raise ValueError(f"its messages mark {places} places for audio, but it has {clips} clips")
    return turns


def _turn(message: Any) -> Turn:
    role = conversations.role_of(message)
    if role not in ("system", "user", "assistant") or message.get("tool_calls"):
        raise ValueError(f"a message of {role!r} is not plain system, user or assistant talk")
    pieces = tuple(conversations.pieces_of(message))
    if role == "assistant" and None in pieces:
        raise ValueError("the assistant answers with audio, and this model gives text only")
    # ms-swift and OpenAI mark so an answer that is only context.
    is_context = message.get("loss") is False or message.get("weight") == 0
    return Turn(role, pieces, role == "assistant" and not is_context)
