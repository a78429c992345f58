"""`fastio precompute`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from fastio.cli import corpus_flags as flags
from fastio.cli import tokenizer_flags as tokens
from fastio.cli.cache import list_causes
from fastio.errors import SettingError
from fastio.limits import DEFAULT_LIMITS

_MAX_JOBS = 4096


@flags.reads_corpus
def precompute(
    source: Annotated[
        str, typer.Argument(help="A corpus folder, a manifest, a URL, or a Coqui or NeMo config.")
    ],
    out: Annotated[Path, typer.Option(help="The cache's folder.")],
    features: Annotated[
        list[str] | None,
        typer.Option(help="A preset's name; or KEY=NAME, which may be given several times."),
    ] = None,
    audio: Annotated[
        bool, typer.Option("--audio", help="Batches have the waveform beside the features.")
    ] = False,
    pitch: Annotated[bool, typer.Option("--pitch", help="Keep each frame's pitch.")] = False,
    energy: Annotated[bool, typer.Option("--energy", help="Keep each frame's energy.")] = False,
    sample_rate: Annotated[
        int | None, typer.Option(help="By default the features', or else that of all clips.")
    ] = None,
    phonemes: tokens.Phonemes = None,
    phonemized: tokens.Phonemized = False,
    tokenizer: tokens.Tokenizer = None,
    on_unknown: tokens.OnUnknown = None,
    extra: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to add to the batches.")
    ] = None,
    min_duration: Annotated[float | None, typer.Option(help="Leave out shorter clips.")] = None,
    max_duration: Annotated[float | None, typer.Option(help="Leave out longer clips.")] = None,
    store: Annotated[str, typer.Option(help="What to keep: auto, audio or features.")] = "auto",
    float16: Annotated[
        bool, typer.Option("--float16", help="Round the kept features to half precision.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            max=_MAX_JOBS, help="Threads. By default the cores, or one for each Ray task."
        ),
    ] = None,
    read_ahead: Annotated[
        int | None, typer.Option(help="Files read at once. By default 64 if they are remote.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Compute only part I of N, counted from 0.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compute on this Ray cluster.")
    ] = None,
    on_error: Annotated[str, typer.Option(help="For a bad row: skip or raise.")] = "skip",
    max_skipped_fraction: Annotated[
        float, typer.Option(help="Stop once more than this share of the rows is bad.")
    ] = 0.5,
    check_sources: Annotated[
        bool, typer.Option(help="Compute a row again if its file's size or time has changed.")
    ] = True,
    replace: Annotated[
        bool, typer.Option("--replace", help="Let this corpus take the place of the folder's.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Decode a corpus once, into a folder that SpeechDataset trains from."""
    from fastio.cache.layout import is_cache_folder
    from fastio.cache.sizes import size_text
    from fastio.corpus import Corpus
    from fastio.integrations.configs import read_config
    from fastio.precomputing.precompute import precompute as fill_cache

    flags.check_paths(source, out)
    if is_cache_folder(source):
        raise SettingError(f"{source} is a cache already; give the corpus that it was made from")
    options: dict[str, Any] = {
        "features": _named_features(features or []),
        "audio": audio or None,
        "sample_rate": sample_rate,
        "shard": parse_shard(shard),
        "store": store,
        "on_error": on_error,
    }
    corpus: Any = source
    if config := read_config(source, **reading):
        corpus = config.corpus
        if not (features or sample_rate):
            options |= config.outputs
    elif reading or tokenizer == "corpus":
        corpus = Corpus(source, **reading)
    summary = fill_cache(
        corpus,
        out,
        tokenizer=tokens.tokenizer_of(
            phonemes, tokenizer, corpus, phonemized=phonemized, on_unknown=on_unknown
        ),
        replace=replace,
        pitch=pitch,
        energy=energy,
        extra=extra or (),
        min_duration=min_duration,
        max_duration=max_duration,
        float16=float16,
        jobs=jobs,
        read_ahead=read_ahead,
        ray=ray,
        max_skipped_fraction=max_skipped_fraction,
        check_sources=check_sources,
        limits=reading.get("limits", DEFAULT_LIMITS),
        **options,
    )
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    print(
        f"{summary['computed']:,} rows computed and {summary['reused']:,} already there, in "
        f"{summary['seconds']:.1f} s: {summary['audio_seconds'] / 3600:.2f} hours of audio in "
        f"{size_text(summary['size_bytes'])}"
    )
    list_causes("Skipped", summary["skipped"])


def _named_features(given: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for text in given:
        key, _, name = text.rpartition("=")
        if (key := key or "features") in named:
            raise SettingError(f"two --features are called {key!r}; write each as KEY=NAME")
        named[key] = name
    return named


def parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (numbers := re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)):
        raise SettingError(f"--shard is I/N, as in 0/8; got {text!r}")
    return int(numbers[1]), int(numbers[2])
