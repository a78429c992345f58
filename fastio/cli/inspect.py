"""`fastio inspect`."""

import json
import warnings
from typing import Annotated, Any

import typer

from fastio._escaping import printable
from fastio._util.system import usable_cores
from fastio.cli import corpus_flags as flags
from fastio.cli import tokenizer_flags as tokens
from fastio.cli.messages import message_of
from fastio.limits import DEFAULT_LIMITS

_FOUND_FAULTS = 3  # 1 is a corpus that does not open, and 2 a wrong flag.


@flags.reads_corpus
def inspect(
    source: Annotated[
        list[str],
        typer.Argument(help="A corpus folder or manifest, or several; or a trainer's config."),
    ],
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Rows in a batch; 32 if there is no budget.")
    ] = None,
    max_batch_seconds: Annotated[
        float | None, typer.Option(help="Budget on rows x longest clip.")
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A preset, for the corpus's mean and standard deviation."
        ),
    ] = None,
    phonemes: tokens.Phonemes = None,
    phonemized: tokens.Phonemized = False,
    tokenizer: tokens.Tokenizer = None,
    on_unknown: tokens.OnUnknown = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Files read at once; by default twice the cores.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every fault.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Decode a whole corpus; show what it holds, its faults and how it would batch."""
    from fastio.diagnose.inspection import describe, inspect_corpus

    flags.check_paths(*source)
    with warnings.catch_warnings(record=True) as caught:
        corpus, config = flags.open_corpus(source[0] if len(source) == 1 else source, reading)
        if config and batch_size is None and max_batch_seconds is None:
            batch_size, max_batch_seconds = config.batch_size, config.max_batch_seconds
        result = inspect_corpus(
            corpus,
            batch_size=batch_size,
            max_batch_seconds=max_batch_seconds,
            limits=reading.get("limits", DEFAULT_LIMITS),
            threads=threads or 2 * usable_cores(),
            tokenizer=tokens.tokenizer_of(
                phonemes, tokenizer, corpus, phonemized=phonemized, on_unknown=on_unknown
            ),
            features=features,
        )
    result["warnings"] = list(dict.fromkeys(str(each.message) for each in caught))
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        warned = [f"Warning: {message_of(each)}" for each in result["warnings"]]
        for line in [*describe(result), *warned]:
            print(printable(line))
    if result["faults"]:
        raise typer.Exit(_FOUND_FAULTS)
