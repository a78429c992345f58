"""Words the library's errors and warnings for the terminal."""

import re

from fastio.cli.terminal import printable

_FLAG_OF_ARGUMENT = {
    "allow_commands": "--allow-commands",
    "audio_root": "--audio-root FOLDER",
    "columns": "--column ROLE=COLUMN",
    "encoding": "--encoding NAME",
    "features": "--features NAME",
    "format": "--format NAME",
    "limits": "--limit NAME=VALUE",
    "max_skipped_fraction": "--max-skipped-fraction",
}
_ARGUMENT = re.compile(rf"(?<= )({'|'.join(_FLAG_OF_ARGUMENT)})=")


def message_of(problem: BaseException | str) -> str:
    """The library's advice names Python arguments, so their flags are added."""
    if isinstance(problem, OSError) and problem.strerror:
        place = "" if problem.filename is None else f"{problem.filename}: "
        return printable(place + problem.strerror)
    text = str(problem)
    if flags := dict.fromkeys(_FLAG_OF_ARGUMENT[name] for name in _ARGUMENT.findall(text)):
        text += f" (on the command line: {', '.join(flags)})"
    return printable(text)
