"""Each form of `SpeechDataset(timed=)` beside Lhotse's nearest equivalent, on one thread.

Run: python benchmarks/timed_labels.py

Rows are windows of a generated recording with ten phones a second. Lhotse's cuts are made
beforehand, so its time leaves out finding each window's phones, which fastio's includes.
"""

import tempfile
from functools import partial
from pathlib import Path

import lhotse
import numpy as np
import soundfile
import torch
from items import compare
from lhotse.dataset import OnTheFlyFeatures
from torch.nn.utils.rnn import pad_sequence

import fastio
from fastio.dataset.timed import row_pieces
from fastio.pipeline.timed import timed_values

BATCH_SIZE, RATE = 32, 16000
NUMBERS = {f"p{number}": number for number in range(40)}
STRATEGY = OnTheFlyFeatures(lhotse.Fbank())


def write_recording(path: Path, seconds: int) -> lhotse.CutSet:
    random = np.random.default_rng(0)
    soundfile.write(path, random.normal(0, 0.1, seconds * RATE), RATE)
    phones = [(n / 10, n / 10 + 0.09, random.choice([*NUMBERS])) for n in range(10 * seconds)]
    lines = (f"{start:.2f}\t{end:.2f}\t{label}\n" for start, end, label in phones)
    path.with_suffix(".txt").write_text("".join(lines))
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(str(n), path.stem, start, end - start, text=str(label))
        for n, (start, end, label) in enumerate(phones)
    )
    recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(path)])
    return lhotse.CutSet.from_manifests(recordings, supervisions)


def lhotse_spans(cuts: lhotse.CutSet) -> object:
    return STRATEGY.supervision_intervals(cuts), [s.text for c in cuts for s in c.supervisions]


def lhotse_durations(cuts: lhotse.CutSet) -> object:
    """Without the gaps."""
    numbers = [torch.tensor([NUMBERS[s.text] for s in cut.supervisions]) for cut in cuts]
    frames = STRATEGY.supervision_intervals(cuts)["num_frames"].split(list(map(len, numbers)))
    return pad_sequence(numbers, batch_first=True), pad_sequence(frames, batch_first=True)


PEERS = {"spans": lhotse_spans, "frames": STRATEGY.supervision_masks, "durations": lhotse_durations}


def compare_form(form: str, windows: fastio.Corpus, cuts: lhotse.CutSet) -> None:
    dataset = fastio.SpeechDataset(windows, features="lhotse", timed={"cues": form})
    source, rows = dataset.clip_source, list(range(BATCH_SIZE))
    clips = source.clips(rows, rows)
    batch, job = source.pipeline._audio(clips)

    def labels_alone() -> object:
        pieces = [row_pieces(windows.table, source.outputs.timed, row) for row in rows]
        return list(timed_values(source.outputs, batch, clips._replace(extras=pieces), rows, job))

    compare(f"  {form}, the labels alone", labels_alone, partial(PEERS[form], cuts))
    compare(
        f"  {form}, with the features",
        lambda: fastio.collate(dataset.__getitems__(rows)),
        lambda: (STRATEGY(cuts), PEERS[form](cuts)),
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for window_seconds in (5, 30):
        with tempfile.TemporaryDirectory() as folder:
            whole = write_recording(Path(folder, "talk.wav"), BATCH_SIZE * window_seconds)
            cuts = whole.cut_into_windows(window_seconds).to_eager()
            windows = fastio.Corpus(folder).windows(window_seconds, at="grid")
            assert len(windows) == len(cuts) == BATCH_SIZE
            print(f"A batch of {BATCH_SIZE} windows of {window_seconds} s")
            for form in PEERS:
                compare_form(form, windows, cuts)
