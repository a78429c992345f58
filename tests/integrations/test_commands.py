"""The commands take a trainer's config as their source."""

import json

import pytest
from omegaconf import OmegaConf
from TTS.tts.models.vits import Vits
from typer.testing import CliRunner

import fastio
from fastio.cli import app
from tests.integrations.small_vits import small_config


def command(*arguments):
    outcome = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(outcome.stdout)


@pytest.fixture
def configs(tmp_path):
    """Both keep five of the same six clips."""
    config = small_config(tmp_path)
    corpus = fastio.Corpus(tmp_path / "list.csv")
    longest = sorted(corpus.durations.tolist())[-1] - 1e-3
    config.max_audio_len = int(longest * 22050)
    config.save_json(tmp_path / "config.json")
    rows = [{"audio_filepath": str(r.path), "duration": r.duration, "text": r.text} for r in corpus]
    (tmp_path / "train.json").write_text("\n".join(map(json.dumps, rows)))
    train_ds = {"manifest_filepath": "train.json", "max_duration": longest, "batch_size": 2}
    OmegaConf.save({"model": {"train_ds": train_ds}}, tmp_path / "config.yaml")
    return config


@pytest.mark.parametrize("name", ["config.json", "config.yaml"])
def test_the_configs_rows_and_batch_size_are_used(configs, tmp_path, name):
    inspected = command("inspect", tmp_path / name)
    assert (inspected["rows"], inspected["batching"]["batch_size"]) == (5, 2)
    assert command("precompute", tmp_path / name, "--out", tmp_path / "cache")["computed"] == 5
    timed = command("bench", tmp_path / name, "--rounds", 1)
    assert (timed["clips"], timed["batch_size"]) == (5, 2)
    assert timed["task"] == ("tts" if name == "config.json" else "asr")


def test_attach_finds_what_precompute_stored_from_its_config(configs, tmp_path):
    command("precompute", tmp_path / "config.json", "--out", tmp_path / "cache")
    loader = fastio.integrations.coqui.attach(
        Vits(configs), configs, cache=tmp_path / "cache"
    ).train
    assert len(list(loader)) == 3
    assert (loader.stats()["cache_hits"], loader.stats()["cache_misses"]) == (5, 0)
