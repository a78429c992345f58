"""Seeded sequences of what happens to a cache folder, against a model of what it should hold."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

import fastio
from fastio.cache import upkeep
from fastio.errors import CacheError
from tests.cache.helpers import entries_of, epoch, flip, precompute
from tests.loading.helpers import dataset_of

MEL = fastio.Features(sample_rate=8000, n_fft=128, hop_length=64, n_mels=8)
FEATURES = {"mel": MEL, "coarse": MEL.replace(hop_length=96, time_major=True)}
OUTPUTS = [("audio",), ("mel",), ("mel", "audio"), ("mel", "coarse")]

outputs = st.sampled_from(OUTPUTS)
numbers = st.integers(0, 10**6)


def samples_of(version):
    """Odd versions are exact in 16 bits, and every third has the same length."""
    samples = np.random.default_rng(version).integers(-9000, 9000, 300 + version % 3 * 100) / 32768
    return (samples / (1 if version % 2 else 3)).astype(np.float32)


def options_of(keys):
    features = {key: FEATURES[key] for key in keys if key != "audio"}
    return {"features": features, "audio": "audio" in keys, "sample_rate": 8000}


def assert_rows(batches, keys, versions):
    assert len(batches) == len(versions)
    for batch, version in zip(batches, versions, strict=True):
        samples = torch.from_numpy(samples_of(version))
        for key in keys:
            assert torch.equal(batch[key][0], samples if key == "audio" else FEATURES[key](samples))


class CacheFolder(RuleBasedStateMachine):
    """Each writing of a source file is a version, with a number of its own."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder = self.root / "cache"
        self.sources = {}
        self.last_version = 0
        self.entries = set()
        """(output, version) for all that must be served, while nothing is damaged."""
        self.is_sound = True
        self.snapshot = None
        """The outputs and versions of the last precompute."""
        self.is_snapshot_sound = True
        self.write_source(0)
        self.write_source(1)
        self.train(OUTPUTS[0], 0)

    def teardown(self):
        shutil.rmtree(self.root)

    def records(self):
        return [{"path": str(path)} for path in self.sources]

    def expected_hits(self, keys, versions):
        """Stored audio also serves a row whose features are yet to be computed."""
        needed = ["audio"] if "audio" in keys else keys
        return sum(all((key, each) in self.entries for key in needed) for each in versions)

    @rule(number=st.integers(0, 3))
    def write_source(self, number):
        path, self.last_version = self.root / f"{number}.wav", self.last_version + 1
        soundfile.write(path, samples_of(self.last_version), 8000, "FLOAT")
        os.utime(path, ns=(0, self.last_version))
        self.sources[path] = self.last_version

    @rule(keys=outputs, first=st.integers(0, 1))
    def train(self, keys, first):
        dataset = dataset_of(self.records()[first:], cache=self.folder, **options_of(keys))
        versions = list(self.sources.values())[first:]
        batches, (hits, _) = epoch(dataset, 1)
        assert_rows(batches, keys, versions)
        assert not self.is_sound or hits == self.expected_hits(keys, versions)
        if not self.is_sound:  # Damage to a row's second output shows once its first is mended.
            assert_rows(epoch(dataset, 1)[0], keys, versions)
        assert epoch(dataset, 1)[1] == (len(versions), 0)
        self.entries |= {(key, version) for key in keys for version in versions}

    @rule(keys=outputs)
    def precompute(self, keys):
        versions = list(self.sources.values())
        summary = precompute(self.records(), self.folder, progress=False, **options_of(keys))
        held = sum(all((key, each) in self.entries for key in keys) for each in versions)
        assert not self.is_sound or summary["reused"] == held
        self.entries |= {(key, version) for key in keys for version in versions}
        self.snapshot, self.is_snapshot_sound = (keys, versions), self.is_sound
        self.read_snapshot()

    @precondition(lambda self: self.snapshot)
    @rule()
    def read_snapshot(self):
        try:
            assert_rows(epoch(fastio.SpeechDataset(self.folder), 1)[0], *self.snapshot)
        except CacheError:
            assert not self.is_snapshot_sound

    @rule(file=numbers, position=numbers, how=st.sampled_from(["flip", "cut", "remove"]))
    def damage(self, file, position, how):
        # By age, as their names are random.
        paths = [path for path in self.folder.glob("*/*.*") if path.stat().st_size > 8]
        paths.sort(key=lambda path: (path.parent, path.suffix, self.first_written(path)))
        if not paths:
            return
        path = paths[file % len(paths)]
        position %= path.stat().st_size
        if how == "flip":
            flip(path, position)
        elif how == "cut":
            os.truncate(path, position)
        else:
            path.unlink()
        self.is_sound = self.is_snapshot_sound = False

    @staticmethod
    def first_written(path):
        index = path.with_suffix(".index")
        return index.read_bytes()[32:40][::-1] if index.exists() else b""

    @rule(unused=st.booleans())
    def prune(self, unused):
        unused = unused and self.snapshot is not None
        for path in self.folder.glob("*/*.index"):
            os.utime(path, (0, 0))  # One without a header is left alone while it is new.
        if not self.is_sound:
            self.entries, self.is_sound = self.entries_on_disk(), True
        upkeep.prune(self.folder, unused=unused)
        assert upkeep.prune(self.folder, unused=unused) == (0, 0)
        faults = upkeep.verify(self.folder)[1]
        assert all("have no entry" in fault and not self.is_snapshot_sound for fault in faults)

        keys, versions = self.snapshot or ((), ())
        needed = {(key, version) for key in keys for version in versions}
        if unused:
            self.entries &= needed
        current = {entry for entry in self.entries if entry[1] in self.sources.values()}
        stored = [entry[:2] for entry in entries_of(self.folder)]
        assert current == self.entries_on_disk()
        assert len(stored) - len(set(stored)) <= len(needed)  # No other old version is left.

    def entries_on_disk(self):
        """The sound ones of the current versions, found by their values."""
        payloads = {entry[-1] for entry in entries_of(self.folder, skip_damaged=True)}
        found = set()
        for version in self.sources.values():
            samples = samples_of(version)
            values = {key: features(samples).numpy() for key, features in FEATURES.items()}
            values["audio"] = (samples * 32768).astype("<i2") if version % 2 else samples
            found |= {(key, version) for key in values if values[key].tobytes() in payloads}
        return found


CacheFolder.TestCase.settings = settings(
    max_examples=12,
    stateful_step_count=20,
    derandomize=True,
    phases=[Phase.generate],  # Shrinking takes minutes.
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
TestCacheFolder = CacheFolder.TestCase
pytestmark = pytest.mark.filterwarnings("ignore:a cache entry is damaged")
