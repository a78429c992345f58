"""`fastio index`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fastio.cli import corpus_flags as flags
from fastio.cli import tokenizer_flags as tokens
from fastio.cli.precompute import parse_shard
from fastio.errors import SettingError


@flags.reads_corpus
def index(
    source: Annotated[list[str], typer.Argument(help="Folders, manifests, patterns or URLs.")],
    out: Annotated[Path, typer.Option(help="The index's folder.")],
    phonemes: tokens.Phonemes = None,
    phonemized: tokens.Phonemized = False,
    tokenizer: tokens.Tokenizer = None,
    on_unknown: tokens.OnUnknown = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Scan only part I of N, counted from 0.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Scan the shards on this Ray cluster.")
    ] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Index a corpus ahead of training, into a folder that SpeechDataset opens."""
    import numpy as np

    from fastio.corpus import Corpus
    from fastio.corpus.reading import Reading
    from fastio.corpus.store.building import build_index
    from fastio.corpus.store.opening import is_index_folder
    from fastio.storage.remote import is_url

    if is_url(str(out).replace(":/", "://", 1)):  # A path has lost the second slash.
        raise SettingError("--out must be a folder on a disk, since an index is mapped from there")
    for each in source:
        flags.check_paths(each, out)
        if is_index_folder(each):
            raise SettingError(f"{each} is an index; give its corpus, and another folder as --out")
        if Path(each).expanduser().resolve() == out.expanduser().resolve():
            raise SettingError(f"an index in {each} would hide its corpus; choose another --out")
    given = Reading.checked(source[0] if len(source) == 1 else source, **reading)
    if missing := build_index(given, out, shard=parse_shard(shard), ray=ray):
        print(f"{missing:,} shards are left to other parts; the last to finish writes the index")
        return
    corpus = Corpus(out)
    chosen = tokens.tokenizer_of(
        phonemes, tokenizer, corpus, phonemized=phonemized, on_unknown=on_unknown
    )
    if chosen is not None:
        from fastio.dataset.stored_tokens import stored_tokens

        stored_tokens(corpus, chosen, "raise")
    seconds = corpus.durations
    unreadable = f", {count:,} unreadable" if (count := np.isnan(seconds).sum()) else ""
    print(f"{len(corpus):,} rows and {np.nansum(seconds) / 3600:,.2f} hours{unreadable}")
