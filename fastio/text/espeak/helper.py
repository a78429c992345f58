"""The helper process. It answers each line of JSON on the socket that is its standard input."""

import json
import resource
import signal
from typing import Any, BinaryIO

from .library import Espeak, EspeakError
from .modes import Style, Transcriber


def serve(library: str, data: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with open(0, "rb", closefd=False) as requests, open(0, "wb", closefd=False) as replies:
        try:
            espeak = Espeak(library, data)
        except (OSError, AttributeError, EspeakError) as error:
            _send(replies, {"error": str(error)})
            return
        _send(replies, {"version": espeak.version})
        for line in requests:
            request = json.loads(line)
            # The caller kills a helper that hangs. This ends one whose caller has died meanwhile.
            signal.alarm(2 * int(request["timeout_seconds"]) + 2)
            reply = _answer(espeak, request)
            signal.alarm(0)
            _send(replies, reply)


def _answer(espeak: Espeak, request: dict[str, Any]) -> dict[str, Any]:
    transcribe = Transcriber(espeak, Style(*request["style"]))
    try:
        espeak.select_voice(request["voice"])
        return {"phonemes": [transcribe(text) for text in request["texts"]]}
    except EspeakError as error:
        return {"error": str(error)}


def _send(replies: BinaryIO, reply: dict[str, Any]) -> None:
    replies.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
    replies.flush()
