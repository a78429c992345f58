"""The flags of every command that reads a corpus."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastio.errors import SettingError
from fastio.limits import Limits

if TYPE_CHECKING:
    from fastio.corpus import Corpus
    from fastio.integrations.configs import TrainerConfig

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
SpeakerMap = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help='Each speaker\'s number, as JSON: {"ann": 0, "bob": 1}.'),
]
LanguageMap = Annotated[Path | None, typer.Option(metavar="FILE", help="The same for languages.")]
Split = Annotated[
    list[str] | None,
    typer.Option(help="A split to read, of a manifest that holds several. May be repeated."),
]
Subset = Annotated[
    list[str] | None,
    typer.Option(help="The same for subsets, such as GigaSpeech's XL."),
]
Channel = Annotated[
    int | None, typer.Option(help="The channel of rows that name none; by default their mean.")
]
Timed = Annotated[
    str | None,
    typer.Option(
        metavar="FOLDER", help="Where subtitles and other timed files are, if not with the audio."
    ),
]
NoTimed = Annotated[bool, typer.Option("--no-timed", help="Read no timed files.")]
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


def reads_corpus(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags of `corpus_options`, whose result it takes as `reading`."""
    shared = inspect.signature(corpus_options).parameters

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        reading = corpus_options(**{name: given.pop(name) for name in shared})
        command(**given, reading=reading)

    own = [
        each for name, each in inspect.signature(command).parameters.items() if name != "reading"
    ]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def corpus_options(
    format: Format = None,
    audio_root: AudioRoot = None,
    column: Column = None,
    encoding: Encoding = None,
    allow_commands: AllowCommands = False,
    limit: Limit = None,
    speaker_map: SpeakerMap = None,
    language_map: LanguageMap = None,
    split: Split = None,
    subset: Subset = None,
    channel: Channel = None,
    timed: Timed = None,
    no_timed: NoTimed = False,
) -> dict[str, Any]:
    """The arguments of `Corpus` that the user gave."""
    check_paths(audio_root, timed)
    if timed and no_timed:
        raise SettingError("give --timed or --no-timed, not both")
    options = {
        "format": format,
        "audio_root": audio_root,
        "columns": {role: name or None for role, name in _pairs("--column", column).items()},
        "speaker_map": speaker_map and _numbering("--speaker-map", speaker_map),
        "language_map": language_map and _numbering("--language-map", language_map),
        "split": split,
        "subset": subset,
        "timed": timed,
        "encoding": encoding,
        "allow_commands": allow_commands,
        "limits": _limits(_pairs("--limit", limit)) if limit else None,
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value}
    given |= {"timed": False} if no_timed else {}
    return given if channel is None else given | {"channel": channel}


def open_corpus(
    source: str | list[str], reading: dict[str, Any]
) -> "tuple[Corpus, TrainerConfig | None]":
    """A command's corpus; for a Coqui or NeMo config, its training rows and that config."""
    from fastio.corpus import Corpus
    from fastio.integrations.configs import read_config

    config = read_config(source, **reading)
    return (config.corpus if config else Corpus(source, **reading)), config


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


def _numbering(flag: str, path: Path) -> dict[str, int]:
    check_paths(path)
    try:
        numbering = json.loads(path.expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{flag}: {path} is not JSON: {error}") from None
    if not isinstance(numbering, dict) or not numbering:
        raise SettingError(f'{flag}: {path} must hold names with numbers, as in {{"ann": 0}}')
    return numbering


def _limits(given: dict[str, str]) -> Limits:
    types: dict[str, Any] = {field.name: field.type for field in fields(Limits)}
    try:
        values = {name: types[name](value) for name, value in given.items()}
    except (KeyError, ValueError):
        raise SettingError(
            f"--limit takes a number for one of {', '.join(types)}; got {given!r}"
        ) from None
    return Limits(**values)
