"""Words the library's errors and warnings for the terminal."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fastio._escaping import printable
from fastio.errors import FastioError, FastioWarning

_FLAG_OF_ARGUMENT = {
    "allow_commands": "--allow-commands",
    "audio_root": "--audio-root FOLDER",
    "columns": "--column ROLE=COLUMN",
    "encoding": "--encoding NAME",
    "features": "--features NAME",
    "format": "--format NAME",
    "language_map": "--language-map FILE",
    "limits": "--limit NAME=VALUE",
    "max_skipped_fraction": "--max-skipped-fraction",
    "on_unknown": "--on-unknown POLICY",
    "phonemized": "--phonemized",
    "replace": "--replace",
    "speaker_map": "--speaker-map FILE",
    "timed": "--timed FOLDER or --no-timed",
}
_ARGUMENT = re.compile(rf"(?<= )({'|'.join(_FLAG_OF_ARGUMENT)})=")


def message_of(problem: BaseException | str) -> str:
    """The library's advice names Python arguments, so their flags are added."""
    if isinstance(problem, OSError) and problem.strerror:
        place = "" if problem.filename is None else f"{problem.filename}: "
        return printable(place + problem.strerror)
    is_escaped = isinstance(problem, FastioError | FastioWarning)
    text = str(problem) if is_escaped else printable(str(problem))
    flags = ["--tokenizer corpus"] * ("Characters.from_corpus" in text)
    flags += dict.fromkeys(_FLAG_OF_ARGUMENT[name] for name in _ARGUMENT.findall(text))
    if flags:
        text += f" (on the command line: {', '.join(flags)})"
    return text


@contextmanager
def escaping_usage_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Their class has moved between Typer's versions. One of them holds the lines of the help.
        if isinstance(message := getattr(error, "message", None), str):
            vars(error)["message"] = "\n".join(map(printable, message.split("\n")))
        raise
