"""Caches that the first release wrote. Every later one must open them; never write them again."""

import shutil
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile
import torch

import fastio
from fastio.cache import upkeep
from fastio.dataset.row_cache import name_rows
from fastio.errors import FastioWarning
from tests.cache.helpers import entries_of
from tests.cache.test_cached import assert_identical, every_type

FIXTURES = Path(__file__).parent / "fixtures" / "v1"
MEL = fastio.Features(
    sample_rate=8000, n_fft=128, hop_length=64, n_mels=8, log="ln", log_floor=0.01
)
FEATURES = {"mel": MEL, "fixed": MEL.replace(fixed_length=1600, time_major=True, pad_value=-1)}


def clip(row):
    """Rows 0 and 1 are exact in 16 bits."""
    samples = np.rint(9000 * np.sin(np.arange(400 + 200 * row) ** 2 / 900)) / 32768
    return (samples / 3 if row == 2 else samples).astype(np.float32)


def write_fixtures(scratch, out):
    """How they were made."""
    records = [{"path": str(scratch / "missing.wav")}]
    for row in range(3):
        soundfile.write(scratch / f"{row}.wav", clip(row), 8000, "FLOAT")
        cells = {"text": "ab é"[: row + 2], "speaker": "ba"[row % 2], "language": "en"}
        extras = {"pitch": np.arange(row + 1.0), "score": row / 2, "note": "x", "tags": {"n": row}}
        records.append({"path": str(scratch / f"{row}.wav"), **cells, **extras})
    records[0] = records[1] | records[0]
    options = {"features": FEATURES, "tokenizer": lambda text: list(map(ord, text))}
    corpus = fastio.Corpus.from_records(records)
    fastio.precompute(corpus, out / "float32", audio=True, extra=["pitch"], **options)
    fastio.precompute(corpus, out / "float16", float16=True, **options)
    fastio.cached([every_type(row) for row in range(3)], out / "items", key="fixture")
    speech = fastio.SpeechDataset(out / "float32")
    fastio.cached(speech, out / "speech-items", key="fixture", fn=encode, drop=["audio", "fixed"])


def encode(batch):
    return {"codes": batch["mel"][:, :2] * 2, "codes_lens": batch["mel_lens"]}


@pytest.mark.parametrize(("name", "tolerance"), [("float32", 1e-3), ("float16", 5e-3)])
def test_a_precomputed_folder(name, tolerance):
    with pytest.warns(FastioWarning, match="leaves out 1 of 4"):
        dataset = fastio.SpeechDataset(FIXTURES / name)
    assert dataset.features == FEATURES
    assert dataset.corpus.durations.tolist() == [0.05, 0.075, 0.1]
    for row, item in enumerate(dataset):
        for key, size in (("mel", len(clip(row))), ("fixed", 1600)):
            samples = librosa.util.fix_length(clip(row), size=size)
            mel = librosa.feature.melspectrogram(
                y=samples, sr=8000, n_fft=128, hop_length=64, n_mels=8
            )
            stored = item[key].T if key == "fixed" else item[key]
            np.testing.assert_allclose(stored, np.log(mel.clip(0.01)), atol=tolerance)
        assert item["tokens"].tolist() == list(map(ord, "ab é"[: row + 2]))
        assert (item["ids"], item["speaker"], item["language"]) == (str(row), 1 - row % 2, 0)
        cells = [dataset.corpus[row][column] for column in ("score", "note", "tags")]
        assert cells == [row / 2, "x", {"n": row}]
        if name == "float32":
            assert torch.equal(item["audio"], torch.from_numpy(clip(row)))
            assert item["pitch"].tolist() == list(range(row + 1))
    assert upkeep.verify(FIXTURES / name) == (len(entries_of(FIXTURES / name)), [])
    assert "missing.wav" in upkeep.describe(FIXTURES / name)["corpus"]["skipped"][0]


def test_a_use(folder):
    shutil.copytree(FIXTURES / "items", folder)
    for path in (FIXTURES / "uses").iterdir():
        shutil.copy(path, folder)
    fastio.cached([1], folder, key="other")
    assert upkeep.prune(folder, unused=True)[0] == 0


def test_cached_items(folder):
    shutil.copytree(FIXTURES / "items", folder)
    rows = fastio.cached([None] * 3, folder, key="fixture")
    assert_identical(list(rows), [every_type(row) for row in range(3)])


@pytest.mark.filterwarnings("ignore:.*leaves out")
def test_cached_speech(folder):
    shutil.copytree(FIXTURES / "speech-items", folder)
    dataset, before = fastio.SpeechDataset(FIXTURES / "float32"), entries_of(folder)
    rows = fastio.cached(dataset, folder, key="fixture", fn=encode, drop=["audio", "fixed"])
    [ours], [theirs] = (fastio.Loader(each, max_batch_seconds=9) for each in (rows, dataset))
    assert ours["codes"].equal(encode(theirs)["codes"]) and ours["text"] == theirs["text"]
    assert upkeep.prune(folder, unused=True)[0] == 0 and entries_of(folder) == before


@pytest.mark.filterwarnings("ignore:.*the audio is not at")
def test_rows_keep_their_names():
    stored = np.load(FIXTURES / "float32" / "fastio-corpus.npz")["keys"]
    corpus = fastio.Corpus.from_records([{"path": "/tmp/clips/0.wav"}])
    assert name_rows(corpus)[0, :2].tolist() == stored[1, :2].tolist()
