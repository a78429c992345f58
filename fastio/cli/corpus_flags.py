"""The flags of every command that reads a corpus."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from fastio.errors import SettingError
from fastio.limits import Limits

Format = Annotated[
    str | None, typer.Option(help="The reader, if not the one that the content suggests.")
]
AudioRoot = Annotated[
    str | None, typer.Option(help="The audio's folder or URL, if the manifest's are stale.")
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=COLUMN",
        help="A column's name or position, as in text=sentence; text= leaves one out. "
        "May be repeated.",
    ),
]
Encoding = Annotated[
    str | None, typer.Option(help="For a manifest that is not UTF-8, UTF-16 or UTF-32.")
]
AllowCommands = Annotated[
    bool, typer.Option("--allow-commands", help="Run a Kaldi or Lhotse manifest's commands.")
]
Limit = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help="A field of fastio.Limits, as in max_channels=128. May be repeated.",
    ),
]


def corpus_options(
    format: str | None,
    audio_root: str | None,
    column: list[str] | None,
    encoding: str | None,
    allow_commands: bool,
    limit: list[str] | None,
) -> dict[str, Any]:
    """The arguments of `Corpus` that the user gave."""
    check_paths(audio_root)
    options = {
        "format": format,
        "audio_root": audio_root,
        "columns": {role: name or None for role, name in _pairs("--column", column).items()},
        "encoding": encoding,
        "allow_commands": allow_commands,
        "limits": _limits(_pairs("--limit", limit)) if limit else None,
    }
    return {name: value for name, value in options.items() if value}


def check_paths(*paths: str | Path | None) -> None:
    """Refuses an unknown ~user and a loop of links, for which pathlib raises no OSError."""
    for path in filter(None, paths):
        try:
            Path(path).expanduser().resolve()
        except RuntimeError as error:
            raise SettingError(f"{path}: {error}") from None


def _pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for given in values or []:
        name, equals, value = given.partition("=")
        if not equals or name in pairs:
            raise SettingError(f"{flag} takes NAME=VALUE, once for each name; got {given!r}")
        pairs[name] = value
    return pairs


def _limits(given: dict[str, str]) -> Limits:
    types: dict[str, Any] = {field.name: field.type for field in fields(Limits)}
    try:
        values = {name: types[name](value) for name, value in given.items()}
    except (KeyError, ValueError):
        raise SettingError(
            f"--limit takes a number for one of {', '.join(types)}; got {given!r}"
        ) from None
    return Limits(**values)
