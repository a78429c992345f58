"""The main job, and each extra's advice, where no extra is installed."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import fastio
from fastio.errors import MissingDependencyError

RATE = 16000
MEL = fastio.Features.preset("nemo")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    random = np.random.default_rng(0)
    for clip, suffix in enumerate(["wav", "flac", "mp3"] * 4):
        path = folder / f"{clip:02}.{suffix}"
        soundfile.write(path, random.uniform(-0.4, 0.4, RATE + 1000 * clip), RATE)
        path.with_suffix(".txt").write_text("a word" + " more" * clip)
    return folder


def command(*arguments):
    program = Path(sys.executable).with_name("fastio")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_loader_gives_soundfiles_samples_and_torchs_mel(corpus):
    dataset = fastio.SpeechDataset(corpus, features=MEL, tokenizer=fastio.Characters(), audio=True)
    paths, rows = sorted(path for path in corpus.iterdir() if path.suffix != ".txt"), []
    for batch in fastio.Loader(dataset, max_batch_seconds=6, shuffle=True, num_workers=2):
        for place, row in enumerate(batch["index"].tolist()):
            samples = torch.from_numpy(soundfile.read(paths[row], dtype="float32")[0])
            audio = batch["audio"][place, : batch["audio_lens"][place]]
            mel = batch["features"][place, :, : batch["features_lens"][place]]
            torch.testing.assert_close(audio, samples)
            torch.testing.assert_close(mel, MEL.module()(samples), atol=2e-3, rtol=0)
            assert batch["tokens_lens"][place] == 6 + 5 * row
            rows.append(row)
    assert sorted(rows) == list(range(12))


def test_augmentations_compile_and_repeat(corpus):
    def batch(*augment):
        dataset = fastio.SpeechDataset(corpus, features=MEL, augment=augment)
        return next(iter(fastio.Loader(dataset, batch_size=12, seed=0)))["features"]

    steps = fastio.augment.Dither(), fastio.augment.SpecAugment()
    assert torch.equal(batch(*steps), batch(*steps))
    assert not torch.equal(batch(*steps), batch())


def test_every_command_runs(corpus, tmp_path):
    cache, log = tmp_path / "cache", tmp_path / "run.jsonl"
    assert "Back ends: native, torch" in command("--version")
    assert json.loads(command("inspect", corpus, "--json"))["readable_rows"] == 12
    assert "12 rows computed" in command("precompute", corpus, "--features", "nemo", "--out", cache)
    assert "all sound" in command("cache", "verify", cache)
    loader = fastio.Loader(fastio.SpeechDataset(cache), batch_size=1)
    assert len(list(fastio.monitor(loader, log=log))) == 12
    command("report", log)
    assert "<svg" in log.with_suffix(".html").read_text()
    assert json.loads(command("bench", "--clips", 4, "--rounds", 1, "--json"))["clips"] == 4


def read_m4a(corpus, folder):
    (folder / "a.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(100))
    fastio.load(folder / "a.m4a")


def use_dali(corpus, folder):
    fastio.Loader(fastio.SpeechDataset(corpus, features=MEL), backend="dali")


@pytest.mark.parametrize(
    ("module", "package", "use"),
    [
        ("av", "av", read_m4a),
        ("botocore", "botocore", lambda *_: fastio.Corpus("s3://bucket/train.jsonl")),
        ("google.auth", "google-auth", lambda *_: fastio.Corpus("gs://bucket/train.jsonl")),
        ("espeakng_loader", "espeakng-loader", lambda *_: fastio.Phonemes("de", espeak="loader")),
        ("inflect", "inflect", lambda *_: fastio.Characters(cleaner="english")("12 eggs")),
        ("sentencepiece", "sentencepiece", lambda *_: fastio.SentencePiece("pieces.model")),
        ("ray", "ray", lambda corpus, folder: fastio.precompute(corpus, folder, ray="local")),
        ("nvidia.dali", r"'fastio\[dali-cuda1.\]'", use_dali),
    ],
)
def test_a_missing_extra_gives_its_install_command(module, package, use, corpus, tmp_path):
    with pytest.raises(ImportError):  # With the package, `use` would reach for a server.
        importlib.import_module(module)
    with pytest.raises(MissingDependencyError, match=f"pip install {package}$"):
        use(corpus, tmp_path)
