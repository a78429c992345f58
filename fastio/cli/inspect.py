"""`fastio inspect`."""

import json
import warnings
from dataclasses import fields
from typing import Annotated, Any

import typer

from fastio._system import usable_cores
from fastio.cli.terminal import printable
from fastio.errors import SettingError
from fastio.limits import Limits

_FOUND_FAULTS = 3  # 1 is a corpus that does not open, and 2 a wrong flag.


def inspect(
    source: Annotated[list[str], typer.Argument(help="A corpus folder or manifest, or several.")],
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Rows in a batch; 32 if there is no budget.")
    ] = None,
    max_batch_seconds: Annotated[
        float | None, typer.Option(help="Budget on rows x longest clip.")
    ] = None,
    format: Annotated[
        str | None, typer.Option(help="The reader, if not the one that the content suggests.")
    ] = None,
    audio_root: Annotated[
        str | None, typer.Option(help="The audio's folder or URL, if the manifest's are stale.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=COLUMN",
            help="A column's name or position, as in text=sentence; text= leaves one out. "
            "May be repeated.",
        ),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="For a manifest that is not UTF-8, UTF-16 or UTF-32.")
    ] = None,
    allow_commands: Annotated[
        bool, typer.Option("--allow-commands", help="Run a Kaldi or Lhotse manifest's commands.")
    ] = False,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A field of fastio.Limits, as in max_channels=128. May be repeated.",
        ),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Files read at once; by default twice the cores.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every fault.")] = False,
) -> None:
    """Decode a whole corpus; show what it holds, its faults and how it would batch."""
    from fastio.corpus import Corpus
    from fastio.diagnose.inspection import describe, inspect_corpus

    limits = _limits(_pairs("--limit", limit))
    columns = {role: name or None for role, name in _pairs("--column", column).items()}
    with warnings.catch_warnings(record=True) as caught:
        corpus = Corpus(
            source[0] if len(source) == 1 else source,
            format=format,
            audio_root=audio_root,
            columns=columns,
            encoding=encoding,
            allow_commands=allow_commands,
            limits=limits,
        )
        result = inspect_corpus(
            corpus,
            batch_size=batch_size,
            max_batch_seconds=max_batch_seconds,
            limits=limits,
            threads=threads or 2 * usable_cores(),
        )
    result["warnings"] = list(dict.fromkeys(str(warning.message) for warning in caught))
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        for line in [*describe(result), *(f"Warning: {each}" for each in result["warnings"])]:
            print(printable(line.replace("\n", "\\n")))
    if result["faults"]:
        raise typer.Exit(_FOUND_FAULTS)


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
