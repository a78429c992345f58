"""`precompute`, and training from its folder."""

import json
import os
import pickle
import re
import shutil

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import fastio
from fastio._util import progress as _progress
from fastio.cache import upkeep
from fastio.cli import app
from fastio.errors import AudioError, CacheError, FastioError, FastioWarning, SettingError
from tests.cache.helpers import contents_of, epoch, manifest_of, precompute
from tests.loading.helpers import VITS, assert_same_batches, dataset_of


@pytest.mark.parametrize(
    "options",
    [
        {"features": "nemo"},
        {"features": VITS, "audio": True},
        {"features": "hifigan", "audio": True},
        {"features": fastio.Features(sample_rate=8000, n_fft=8, window=[0.5] * 8, pad_value=2)},
        {},
    ],
)
def test_the_folder_alone_gives_the_same_batches(own_records, tmp_path, folder, options):
    for number, record in enumerate(own_records):
        np.save(record["path"] + ".npy", np.arange(number + 1.0))
        record |= {"pitch": record["path"] + ".npy", "language": "en", "note": f"n{number}"}
    own_records.append({**own_records[0], "offset": 0.05, "duration": 0.1})
    options = {**options, "tokenizer": fastio.Characters(), "extra": ["pitch"]}
    expected, _ = epoch(dataset_of(own_records, **options))
    summary = precompute(own_records, folder, **options)
    assert (summary["computed"], summary["reused"], summary["skipped"]) == (13, 0, [])

    shutil.rmtree(tmp_path / "clips")
    dataset = fastio.SpeechDataset(folder.rename(tmp_path / "moved"))
    batches, counts = epoch(dataset)
    assert counts == (13, 0)
    assert_same_batches(batches, expected)
    assert dataset.corpus[3]["note"] == "n3"
    assert dataset.corpus.durations.sum() == pytest.approx(summary["audio_seconds"], abs=0.01)
    assert_same_batches(epoch(pickle.loads(pickle.dumps(dataset)))[0], expected)
    stock = DataLoader(dataset, 5, collate_fn=fastio.collate, num_workers=2)
    assert_same_batches(stock, expected)


def test_its_corpus_can_be_split_filtered_and_joined(records, folder):
    options = {"features": "nemo", "audio": True, "tokenizer": fastio.Characters()}
    precompute(records, folder, **options)
    source, stored = fastio.Corpus.from_records(records), fastio.Corpus(folder)
    for ours, theirs in zip(stored.split(5), source.split(5), strict=True):
        expected, _ = epoch(fastio.SpeechDataset(theirs, max_tokens=30, **options))
        assert_same_batches(epoch(fastio.SpeechDataset(ours, max_tokens=30))[0], expected)
    assert_same_batches(
        epoch(fastio.SpeechDataset(stored[:4] + source[4:], **options))[0],
        epoch(fastio.SpeechDataset(source, **options))[0],
    )


def test_other_outputs_come_from_its_audio_or_are_refused(records, tmp_path):
    precompute(records, tmp_path / "audio")
    options = {"features": "parakeet", "tokenizer": lambda text: [len(text)]}
    batches, _ = epoch(fastio.SpeechDataset(tmp_path / "audio", **options))
    assert_same_batches(batches, epoch(dataset_of(records, **options))[0])
    precompute(records, tmp_path / "mel", features="nemo")
    for name, wrong in [
        ("audio", {"sample_rate": 8000}),
        ("mel", {"features": "parakeet"}),
        ("mel", {"audio": True}),
    ]:
        with pytest.raises(SettingError, match="has neither"):
            fastio.SpeechDataset(tmp_path / name, **wrong)
    with pytest.raises(SettingError, match="a cache already"):
        fastio.SpeechDataset(tmp_path / "mel", cache="memory")


def test_a_rerun_computes_only_what_is_new_or_changed(own_records, folder):
    epoch(dataset_of(own_records[:3], features="nemo", cache=folder))
    with pytest.raises(CacheError, match="no `fastio precompute` has finished"):
        fastio.SpeechDataset(folder)
    assert precompute(own_records[:8], folder, features="nemo")["computed"] == 5
    soundfile.write(own_records[1]["path"], np.full(3000, 0.25), 16000)
    own_records[2]["text"] = "another transcript"
    options = {"features": "nemo", "tokenizer": fastio.Characters()}
    summary = precompute(own_records, folder, **options)
    assert (summary["computed"], summary["reused"]) == (5, 7)
    expected, _ = epoch(dataset_of(own_records, **options))
    assert_same_batches(epoch(fastio.SpeechDataset(folder))[0], expected)
    assert precompute(own_records, folder, **options)["computed"] == 0
    saved = fastio.Characters.load(folder / "fastio-tokenizer.json")
    assert saved(own_records[2]["text"]) == fastio.SpeechDataset(folder)[2]["tokens"].tolist()


def test_another_corpus_takes_the_folder_only_if_asked(records, tmp_path, folder):
    precompute(records[:16], folder)
    before = contents_of(folder)
    same_files = [{**row, "offset": 0.05, "duration": 0.1, "text": "b"} for row in records[:16]]
    same_script = [
        {**row, "path": str(tmp_path / os.path.basename(row["path"]))} for row in records
    ]
    for record in same_script:
        soundfile.write(record["path"], np.zeros(999), 16000)
    for other in (records[16:], records[:3], records[13:], same_files, same_script):
        with pytest.raises(CacheError, match=r"holds another corpus.*replace=True"):
            precompute(other, folder)
    assert contents_of(folder) == before
    precompute(records[16:], folder, replace=True)
    assert len(fastio.Corpus(folder)) == 8


def test_the_same_corpus_may_move_shrink_or_be_filtered(own_records, tmp_path, folder):
    precompute(own_records, folder)
    (tmp_path / "clips").rename(tmp_path / "moved")
    moved = [{**row, "path": row["path"].replace("/clips/", "/moved/")} for row in own_records]
    assert precompute(moved[:10], folder)["computed"] == 10
    longest = np.sort(fastio.Corpus(folder).durations)[1]
    assert precompute(moved[:10], folder, max_duration=longest)["reused"] == 2


def test_info_lists_waveforms_at_several_rates(records, folder):
    precompute(records[:2], folder, audio={"audio": 16000, "low": 8000})
    assert upkeep.describe(folder)["corpus"]["outputs"] == ["audio", "low"]


def test_bad_rows_are_listed_and_left_out(own_records, folder):
    os.remove(own_records[1]["path"])
    soundfile.write(own_records[4]["path"], np.zeros(5), 16000)  # No frame of the spectrogram.
    own_records[7]["text"] = "fail"
    options = {"features": "vits-linear", "tokenizer": lambda text: [1 // (text != "fail")]}
    summary = precompute(own_records, folder, **options)
    assert summary["computed"] == 9
    for cause, row in zip(summary["skipped"], (1, 4, 7), strict=True):
        assert own_records[row]["path"] in cause
    with pytest.warns(FastioWarning, match="leaves out 2 of 11"):
        dataset = fastio.SpeechDataset(folder)
    good = [record for row, record in enumerate(own_records) if row not in (1, 4, 7)]
    assert_same_batches(epoch(dataset)[0], epoch(dataset_of(good, **options))[0])
    with pytest.raises(AudioError, match=r"clip0-1\.wav"):
        precompute(own_records, folder, features="vits-linear", on_error="raise")


def test_rows_that_the_tokenizer_would_erase_are_not_kept(own_records, folder):
    hindi = [{**record, "text": "यह मेरा घर है"} for record in own_records]
    with pytest.raises(FastioError, match="from_corpus"):
        precompute(hindi, folder, tokenizer=fastio.Characters())


def test_a_source_that_is_gone_does_not_spoil_the_folder(own_records, tmp_path, folder):
    corpus = fastio.Corpus.from_records(own_records)
    fastio.precompute(corpus, folder, features="nemo")
    shutil.rmtree(tmp_path / "clips")
    with pytest.raises(FastioError, match="max_skipped_fraction"):
        fastio.precompute(corpus, folder, features="nemo")
    assert epoch(fastio.SpeechDataset(folder))[1] == (12, 0)


def test_shards_give_the_cache_of_one_process(records, tmp_path, folder):
    options = {"features": "hifigan", "audio": True, "tokenizer": fastio.Characters()}
    precompute(records, tmp_path / "whole", **options)
    assert precompute(records, folder, shard=(2, 3), **options)["computed"] == 8
    with pytest.raises(CacheError, match="lacks 16 of its 24 rows"):
        fastio.SpeechDataset(folder)
    for index in (0, 1):
        assert precompute(records, folder, shard=(index, 3), **options)["computed"] == 8
    assert contents_of(folder) == contents_of(tmp_path / "whole")


def test_too_little_space_is_reported_first(records, folder, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 100_000}))
    with pytest.raises(CacheError, match=r"19 rows need about \d\d\d\.\d kB.*100\.0 kB free"):
        precompute(records, folder, features="nemo")


@pytest.mark.parametrize("shown", [True, False])
def test_a_log_gets_the_rate_and_the_time_left(records, folder, monkeypatch, capsys, shown):
    for name in ("_QUIET_SECONDS", "_REFRESH_SECONDS", "_LOG_EVERY_SECONDS"):
        monkeypatch.setattr(_progress, name, 0)
    corpus = fastio.Corpus.from_records(records)
    fastio.precompute(corpus, folder, progress=shown, check_sources=False)
    line = r"^Computing: 8 of 19, [\d,.]+ a second, 0:\d\d:\d\d left$"
    assert bool(re.search(line, capsys.readouterr().err, re.M)) == shown


@pytest.mark.parametrize(
    "options", [{"jobs": 0}, {"shard": (3, 3)}, {"shard": "1/2"}, {"cache": "memory"}]
)
def test_bad_options(records, folder, options):
    with pytest.raises(SettingError):
        precompute(records, folder, **options)
    assert not folder.exists()


def test_the_commands(own_records, tmp_path, folder):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    own_records[5]["path"] = str(tmp_path / "[bold]\x1b[2J.wav")
    command = ["precompute", manifest_of(own_records, tmp_path), "--out", folder, "--float16"]
    command += ["--features", "mel=nemo", "--audio", "--tokenizer", "characters", "--jobs", 2]
    result = run(*command)
    assert "rows need about" in result.stderr
    assert result.stdout.startswith("11 rows computed and 0 already there")
    assert "[bold]" in result.stdout.splitlines()[-1] and "\x1b" not in result.stdout
    assert json.loads(run(*command, "--json", "--shard", "1/2").stdout)["reused"] == 6

    with pytest.warns(FastioWarning, match="leaves out 1"):
        item = fastio.SpeechDataset(folder)[0]
    assert torch.equal(item["mel"], fastio.Features.preset("nemo")(item["audio"]).half().float())
    described = json.loads(run("cache", "info", folder, "--json").stdout)
    assert described["corpus"]["outputs"] == ["mel", "audio", "tokens"]
    assert [store["entries"] for store in described["stores"]] == [11, 11, 1]
    assert "Precomputed: 11 rows" in run("cache", "info", folder).stdout
    assert run("cache", "verify", folder).stdout == "23 entries read, all sound\n"
    assert run("cache", "prune", folder).stdout.startswith("Dropped 0 entries")
    os.truncate(next(folder.glob("audio-*/*.shard")), 100)
    assert run("cache", "verify", folder).exit_code == 1
    with pytest.raises(CacheError, match="not a fastio cache"):
        run("cache", "prune", tmp_path)


def test_its_rows_can_be_joined_end_to_end(own_records, folder):
    options = {"features": "nemo", "audio": True, "tokenizer": fastio.Characters()}
    precompute(own_records, folder, **options)
    ours, theirs = (
        fastio.SpeechDataset(corpus.joined(2, keep_order=True), **options)
        for corpus in (fastio.Corpus(folder), fastio.Corpus.from_records(own_records))
    )
    assert len(ours) < len(own_records)
    assert_same_batches(epoch(ours)[0], epoch(theirs)[0])
