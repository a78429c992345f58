"""Rows of several clips, beside the same clips as ordinary rows in the same batches.

Run: python benchmarks/clip_lists.py
"""

import json
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import fastio
from fastio.bench.generated import write_corpus
from fastio.corpus.store import opening

ROUNDS, CLIPS, CLIPS_IN_A_BATCH, MANIFEST_CLIPS = 7, 256, 32, 100_000


def compare(name: str, count: int, *sides: Callable[[], object]) -> None:
    """By the least CPU time of alternating rounds."""
    timers = [timeit.Timer(work, "gc.enable()", time.process_time) for work in sides]
    seconds = np.array([[timer.timeit(1) for timer in timers] for _ in range(ROUNDS)])
    listed, plain = seconds.min(0) * 1e6 / count
    print(f"{name}: {listed:.1f} us a clip against {plain:.1f}, {listed / plain:.2f} of the time")


def epochs(paths: list[str], clips_in_a_row: int, name: str, **options: object) -> None:
    def epoch(rows: list[dict], batch_size: int) -> Callable[[], object]:
        dataset = fastio.SpeechDataset(fastio.Corpus.from_records(rows), **options)
        loader = fastio.Loader(dataset, batch_size, num_workers=0)
        return lambda: sum(1 for _ in loader)

    lists = [{"audios": paths[at : at + clips_in_a_row]} for at in range(0, CLIPS, clips_in_a_row)]
    compare(
        f"{name}, {clips_in_a_row} a row",
        CLIPS,
        epoch(lists, CLIPS_IN_A_BATCH // clips_in_a_row),
        epoch([{"path": path} for path in paths], CLIPS_IN_A_BATCH),
    )


def manifests(paths: list[str], folder: Path) -> None:
    opening.MIN_SECONDS = np.inf  # Or the later rounds would open an index.
    chat = [{"role": "user", "content": "<audio><audio>"}, {"role": "assistant", "content": "Yes."}]
    listed = [paths[clip % CLIPS] for clip in range(MANIFEST_CLIPS)]
    for name, rows in {
        "chats": (
            {"messages": chat, "audios": listed[n : n + 2]} for n in range(0, len(listed), 2)
        ),
        "plain": ({"audio_filepath": path, "text": "Yes."} for path in listed),
    }.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    compare(
        "first reading of a chat manifest, 2 a row",
        MANIFEST_CLIPS,
        lambda: fastio.Corpus(folder / "chats.jsonl"),
        lambda: fastio.Corpus(folder / "plain.jsonl"),
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        write_corpus(Path(temporary, "clips"), CLIPS, 16000)
        files = [row.path for row in fastio.Corpus(Path(temporary, "clips"))]
        for count in (1, 4):
            epochs(files, count, "waveforms")
            epochs(files, count, "whisper", features="whisper")
            epochs(files, count, "nemo from a cache", features="nemo", cache="memory")
        manifests(files, Path(temporary))
