"""`fastio bench`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer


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
    audio_root: Annotated[
        Path | None, typer.Option(help="The audio's folder, if the manifest's paths are stale.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time fastio beside torch's DataLoader on the same batches."""
    from fastio.bench.baseline import choose_task
    from fastio.bench.comparison import compare, describe
    from fastio.bench.generated import write_corpus
    from fastio.corpus import Corpus
    from fastio.errors import SettingError

    def note(message: str) -> None:
        print(message, file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="fastio-bench-") as folder:
        if source is None:
            if audio_root:
                raise SettingError("--audio-root needs a SOURCE")
            note(f"Generating {clips} clips")
            write_corpus(Path(folder), clips, choose_task(task or "tts").sample_rate)
        corpus = Corpus(source or folder, audio_root=audio_root)
        result = compare(corpus, task, clips=clips, batch_size=batch_size, rounds=rounds, note=note)
    print(json.dumps(result, indent=2) if as_json else describe(result))
