"""`fastio inspect`."""

import json
import warnings
from typing import Annotated, Any

import typer

from fastio._system import usable_cores
from fastio.cli import corpus_flags as flags
from fastio.cli.messages import message_of
from fastio.cli.terminal import printable
from fastio.limits import DEFAULT_LIMITS

_FOUND_FAULTS = 3  # 1 is a corpus that does not open, and 2 a wrong flag.


@flags.reads_corpus
def inspect(
    source: Annotated[list[str], typer.Argument(help="A corpus folder or manifest, or several.")],
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Rows in a batch; 32 if there is no budget.")
    ] = None,
    max_batch_seconds: Annotated[
        float | None, typer.Option(help="Budget on rows x longest clip.")
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Files read at once; by default twice the cores.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every fault.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Decode a whole corpus; show what it holds, its faults and how it would batch."""
    from fastio.corpus import Corpus
    from fastio.diagnose.inspection import describe, inspect_corpus

    flags.check_paths(*source)
    with warnings.catch_warnings(record=True) as caught:
        corpus = Corpus(source[0] if len(source) == 1 else source, **reading)
        result = inspect_corpus(
            corpus,
            batch_size=batch_size,
            max_batch_seconds=max_batch_seconds,
            limits=reading.get("limits", DEFAULT_LIMITS),
            threads=threads or 2 * usable_cores(),
        )
    result["warnings"] = list(dict.fromkeys(str(each.message) for each in caught))
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        warned = [f"Warning: {message_of(each)}" for each in result["warnings"]]
        for line in [*describe(result), *warned]:
            print(printable(line.replace("\n", "\\n")))
    if result["faults"]:
        raise typer.Exit(_FOUND_FAULTS)
