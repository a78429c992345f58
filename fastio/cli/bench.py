"""`fastio bench`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from fastio.cli import corpus_flags as flags
from fastio.errors import FastioError, SettingError
from fastio.limits import DEFAULT_LIMITS

_BATCH_SIZE = 32
_DEVICE_BATCH_SECONDS = 600
_GENERATED_DEVICE_CLIPS = 384
_CHECKED_CLIPS = 64
_STEPS_PER_ROUND = 20
_MAX_STEP_MS = 1000


@flags.reads_corpus
def bench(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A corpus, or a Coqui or NeMo config. Without one, clips are generated."
        ),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            help="tts (22,050 Hz waveform, linear and mel) or asr (16 kHz log-mel). "
            "By default, asr for a corpus at 16 kHz or less."
        ),
    ] = None,
    clips: Annotated[int, typer.Option(min=1, help="Use at most this many clips.")] = 1024,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="By default 32; with --device, 600 s of audio.")
    ] = None,
    rounds: Annotated[
        int, typer.Option(min=1, help="Timed epochs of each loader; with --device, of 20 steps.")
    ] = 5,
    device: Annotated[
        str | None,
        typer.Option(
            help="Check and time each route to cuda, cuda:N or cpu, under a training step."
        ),
    ] = None,
    step_ms: Annotated[
        float | None, typer.Option(help="The length of that step; 50 by default.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Time fastio beside torch's DataLoader on the same batches."""
    from fastio.bench import comparison, routes
    from fastio.bench.baseline import choose_task
    from fastio.bench.generated import write_corpus
    from fastio.corpus import Corpus
    from fastio.integrations.configs import read_config

    flags.check_paths(source)
    if reading and source is None:
        raise SettingError("the flags that say how to read a corpus need a SOURCE")
    if step_ms is not None and (device is None or not 1 <= step_ms <= _MAX_STEP_MS):
        raise SettingError(
            f"--step-ms takes 1 to {_MAX_STEP_MS} milliseconds, and goes with --device"
        )
    chosen_device = None if device is None else routes.choose_device(device)
    with tempfile.TemporaryDirectory(prefix="fastio-bench-") as folder:

        def generated(name: str, count: int, rate: int) -> Corpus:
            write_corpus(Path(folder, name), count, rate, suffix="flac" if device else "wav")
            return Corpus(Path(folder, name))

        if source is None:
            clips = min(clips, _GENERATED_DEVICE_CLIPS) if device else clips
            rate = choose_task(task or ("asr" if device else "tts")).sample_rate
            _note(f"Generating {clips} clips")
            corpus = generated("timed", clips, rate)
        elif config := read_config(source, **reading):
            corpus, task = config.corpus, task or config.task
            batch_size = batch_size or config.batch_size
        else:
            corpus = Corpus(source, **reading)
        workload = comparison.Workload(
            corpus,
            task,
            clips=clips,
            batch_size=batch_size or (None if device else _BATCH_SIZE),
            batch_seconds=_DEVICE_BATCH_SECONDS,
            limits=reading.get("limits", DEFAULT_LIMITS),
        )
        _note("Checking that fastio and DataLoader give the same numbers")
        difference = workload.largest_difference()
        if chosen_device is None:
            result = comparison.compare(workload, difference, rounds=rounds, note=_note)
        else:
            result = routes.compare_routes(
                workload,
                generated("checked", min(clips, _CHECKED_CLIPS), workload.task.sample_rate),
                chosen_device,
                steps=rounds * _STEPS_PER_ROUND,
                step_seconds=(step_ms or 50) / 1000,
                note=_note,
            )
    describe = comparison.describe if device is None else routes.describe
    print(json.dumps(result, indent=2) if as_json else describe(result))
    for name, route in result.get("routes", {}).items():
        if route["faults"]:
            raise FastioError(f"do not use backend={name!r} on {device}: {route['faults'][0]}")


def _note(message: str) -> None:
    print(message, file=sys.stderr)
