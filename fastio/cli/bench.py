"""`fastio bench`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fastio.cli import corpus_flags as flags
from fastio.errors import SettingError
from fastio.limits import DEFAULT_LIMITS


def bench(
    source: Annotated[
        str | None, typer.Argument(help="A corpus. Without one, WAVs of 3 to 10 s are generated.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            help="tts (22,050 Hz waveform, linear and mel) or asr (16 kHz log-mel). "
            "By default, asr for a corpus at 16 kHz or less."
        ),
    ] = None,
    clips: Annotated[int, typer.Option(min=1, help="Use at most this many clips.")] = 1024,
    batch_size: Annotated[int, typer.Option(min=1)] = 32,
    rounds: Annotated[int, typer.Option(min=1, help="Timed epochs of each loader.")] = 5,
    format: flags.Format = None,
    audio_root: flags.AudioRoot = None,
    column: flags.Column = None,
    encoding: flags.Encoding = None,
    allow_commands: flags.AllowCommands = False,
    limit: flags.Limit = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time fastio beside torch's DataLoader on the same batches."""
    from fastio.bench.baseline import choose_task
    from fastio.bench.comparison import compare, describe
    from fastio.bench.generated import write_corpus
    from fastio.corpus import Corpus

    def note(message: str) -> None:
        print(message, file=sys.stderr)

    flags.check_paths(source)
    reading = flags.corpus_options(format, audio_root, column, encoding, allow_commands, limit)
    if reading and source is None:
        raise SettingError("the flags that say how to read a corpus need a SOURCE")
    with tempfile.TemporaryDirectory(prefix="fastio-bench-") as folder:
        if source is None:
            sample_rate = choose_task(task or "tts").sample_rate
            note(f"Generating {clips} clips")
            write_corpus(Path(folder), clips, sample_rate)
        result = compare(
            Corpus(source or folder, **reading),
            task,
            clips=clips,
            batch_size=batch_size,
            rounds=rounds,
            limits=reading.get("limits", DEFAULT_LIMITS),
            note=note,
        )
    print(json.dumps(result, indent=2) if as_json else describe(result))
