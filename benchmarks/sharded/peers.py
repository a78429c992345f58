"""`webdataset` and Lhotse under a DataLoader. Each yields when ready, then batches' seconds."""

import io

import numpy as np
import soundfile
import soxr
import torch
from torch.utils.data import DataLoader

from fastio._util.system import usable_cores
from sharded.corpora import RATE, SHARDS

_BATCH_SIZE = 32


class _LogMel:
    """With the quickest libraries for each step: soundfile, soxr and torchaudio."""

    def __init__(self):
        import torchaudio

        self._mel = torchaudio.transforms.MelSpectrogram(16000, 512, 400, 160, n_mels=80)

    def __call__(self, samples):
        audio = torch.from_numpy(soxr.resample(samples, RATE, 16000))
        return self._mel(audio).clamp_(min=1e-5).log_().T


def _padded(features):
    return torch.nn.utils.rnn.pad_sequence(features, True), sum(map(len, features)) / 100


def webdataset(url):
    import webdataset

    log_mel = _LogMel()
    rows = webdataset.WebDataset(f"{url}/{{000000..{SHARDS - 1:06}}}.tar", shardshuffle=SHARDS)
    rows = rows.shuffle(1000).map(
        lambda row: log_mel(soundfile.read(io.BytesIO(row["mp3"]), dtype="float32")[0])
    )
    loader = DataLoader(rows, _BATCH_SIZE, collate_fn=_padded, num_workers=usable_cores())
    yield
    yield from (seconds for _, seconds in loader)


def shar(url, batch_seconds):
    from lhotse import CutSet
    from lhotse.dataset import DynamicBucketingSampler, IterableDatasetWrapper

    log_mel = _LogMel()

    class Features:
        def __getitem__(self, cuts):
            data = (io.BytesIO(cut.recording.sources[0].source) for cut in cuts)
            return _padded([log_mel(soundfile.read(file, dtype="float32")[0]) for file in data])

    fields = {
        "cuts": [f"pipe:curl -s {url}/cuts.{n:06}.jsonl.gz | gunzip" for n in range(SHARDS)],
        "recording": [f"pipe:curl -s {url}/recording.{n:06}.tar" for n in range(SHARDS)],
    }
    cuts = CutSet.from_shar(fields, split_for_dataloading=True, shuffle_shards=True)
    bins = {"duration_bins": [4, 5, 6, 7, 8, 10, 12, 15, 20], "buffer_size": 1000}
    sampler = DynamicBucketingSampler(cuts, max_duration=batch_seconds, shuffle=True, **bins)
    loader = DataLoader(
        IterableDatasetWrapper(Features(), sampler), None, num_workers=usable_cores()
    )
    yield
    yield from (seconds for _, seconds in loader)


def lhotse_plan(seconds, shards, batch_seconds):
    """As NeMo sets it up: shuffled shards, then 30 buckets over a buffer of 10,000."""
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    places = np.random.default_rng(0).permutation(shards[-1] + 1)
    rows = np.argsort(places[shards], kind="stable").tolist()
    cuts = CutSet.from_cuts(MonoCut(str(row), 0, seconds.item(row), 0) for row in rows)
    sampler = DynamicBucketingSampler(
        cuts, max_duration=batch_seconds, num_buckets=30, shuffle=True, buffer_size=10_000
    )
    return ([int(cut.id) for cut in batch] for batch in sampler)
