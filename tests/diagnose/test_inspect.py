import json
import subprocess
import sys
import tracemalloc

import librosa
import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from fastio import BucketSampler, Corpus, FastioError, Limits
from fastio.cli import app
from fastio.diagnose.inspection.clips import measure_clips
from tests.audio.signals import voice

RATE = 8000


def run(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)


def inspected(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def kinds(result):
    return sorted((fault["id"], fault["kind"]) for fault in result["faults"])


class Folder:
    def __init__(self, path):
        self.path, self.rows = path, []

    def add(self, name, seconds=2.0, *, samples=None, rate=RATE, **fields):
        samples = voice(int(seconds * rate), rate=rate) if samples is None else samples
        soundfile.write(self.path / f"{name}.wav", samples, rate)
        self.rows.append(
            {"audio_filepath": f"{name}.wav", "text": "word " * round(3 * seconds), **fields}
        )

    def manifest(self):
        path = self.path / "manifest.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
        return path


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    for number in range(24):
        folder.add(f"good{number}", 1 + number / 4, speaker="ab"[number % 3 == 0])
    return folder


def test_totals_of_a_sound_corpus(folder):
    folder.add("stereo", samples=voice(2 * 16000, 2), rate=16000, speaker="b")
    outcome = run(folder.manifest(), "--json")
    result = json.loads(outcome.stdout)
    assert outcome.exit_code == 0
    assert result["faults"] == []
    assert result["hours"] * 3600 == pytest.approx(93 + 2)
    assert result["sample_rates"] == {"8000": 24, "16000": 1}
    assert result["channels"] == {"1": 24, "2": 1}
    assert result["speakers"]["b"] == {"rows": 9, "hours": pytest.approx(31 / 3600)}
    assert [each["rows"] for each in result["durations"]["histogram"]] == [0, 4, 5, 4, 4, 4, 4]
    assert "No faults." in run(folder.manifest()).stdout


def test_each_fault_is_found_and_near_misses_are_not(folder):
    speech = voice(2 * RATE)
    for name in ("gone", "junk"):
        folder.add(name)
    (folder.path / "gone.wav").unlink()
    (folder.path / "junk.wav").write_text("<html>not found</html>")
    folder.add("hum", samples=0.2 + speech * 1e-4)
    folder.add("cancels", samples=np.hstack([speech, -speech]))
    folder.add("loud", samples=np.clip(speech * 6, -1, 1))
    folder.add("loud-left", samples=np.hstack([np.clip(speech * 6, -1, 1), speech]))
    folder.add("stale", duration=9.0)
    folder.add("blank", text=" ... ")
    folder.add("wordy", text="word " * 40)
    folder.add("terse", 20, text="yes")
    folder.add("quiet", samples=speech * 0.01)
    folder.add("normalised", samples=speech / np.abs(speech).max())
    folder.add("one-word", 4, text="no")
    folder.add("rounded", 2.3, duration=2)
    outcome = run(folder.manifest(), "--json")
    assert outcome.exit_code == 3
    assert kinds(json.loads(outcome.stdout)) == [
        ("blank", "empty_transcript"),
        ("cancels", "silent"),
        ("gone", "missing"),
        ("hum", "silent"),
        ("junk", "unreadable"),
        ("loud", "clipped"),
        ("loud-left", "clipped"),
        ("stale", "wrong_duration"),
        ("terse", "implausible_transcript"),
        ("wordy", "implausible_transcript"),
    ]


def test_only_a_rows_own_segment_is_judged(tmp_path):
    folder = Folder(tmp_path)
    samples = np.vstack([voice(2 * RATE), np.zeros((2 * RATE, 1))])
    for name, offset in (("speech", 0), ("pause", 2), ("beyond", 9)):
        folder.add("long", samples=samples, id=name, offset=offset, duration=2)
    assert kinds(inspected(folder.manifest())) == [("beyond", "unreadable"), ("pause", "silent")]


def test_each_language_is_held_to_its_own_rate(tmp_path):
    folder = Folder(tmp_path)
    for number in range(45):
        text, language = ("語" * 6, "zh") if number < 24 else ("word " * 10, "en")
        folder.add(f"clip{number}", text=text, language=language)
    folder.add("mislabelled", text="word " * 10, language="zh")
    assert kinds(inspected(folder.manifest())) == [("mislabelled", "implausible_transcript")]


def test_batching_is_the_samplers(folder):
    seconds = 1 + np.arange(24) / 4
    batching = inspected(folder.manifest(), "--max-batch-seconds", 20)["batching"]
    batches = list(BucketSampler(seconds, max_batch_length=20))
    padded = sum(len(rows) * seconds[rows].max() for rows in batches)
    assert batching["bucketed"]["steps"] == len(batches)
    assert batching["bucketed"]["padding"] == pytest.approx(1 - 93 / padded)
    assert batching["bucketed"]["padding"] < batching["random"]["padding"]
    assert inspected(folder.manifest(), "--batch-size", 5)["batching"]["random"]["steps"] == 5


def test_corpus_options(folder, tmp_path_factory):
    manifest = tmp_path_factory.mktemp("elsewhere") / "list.csv"
    manifest.write_bytes("où,quoi\n/old/good4.wav,très bien merci\n".encode("cp1252"))
    options = [manifest, "--encoding", "cp1252", "--column", "path=où", "--column", "text=quoi"]
    result = inspected(*options, "--audio-root", folder.path)
    assert (result["readable_rows"], result["has_transcripts"]) == (1, True)
    limited = inspected(*options, "--audio-root", folder.path, "--limit", "max_seconds=1.5")
    assert kinds(limited) == [("good4", "unreadable")]
    assert "--audio-root" in run(*options, "--audio-root", manifest.parent).stdout


@pytest.mark.parametrize(
    "flag", ["--limit=size=1", "--limit=max_channels=x", "--column=text", "--max-batch-seconds=0"]
)
def test_bad_options_are_refused(folder, flag):
    with pytest.raises(FastioError, match=flag.split("=")[0]):
        run(folder.manifest(), flag)


def test_audio_without_transcripts_is_not_faulty(folder):
    outcome = run(folder.path)
    assert outcome.exit_code == 0
    assert "Transcripts: none" in outcome.stdout


def test_names_and_transcripts_stay_text(folder):
    folder.add("[red]\x1b[2J{x}", text="\x1b]0;title\x07[/b]\nNo faults." * 9, speaker="\x9b1m")
    output = run(folder.manifest()).stdout
    assert "[red]\\x1b[2J{x}.wav" in output
    assert "[/b]\\nNo faults." in output
    assert not set(output) & set("\x1b\x07\x9b")


def test_memory_does_not_grow_with_the_audio(folder):
    def peak_bytes(rows):
        corpus = Corpus.from_records([{"path": str(folder.path / "good23.wav")}] * rows)
        tracemalloc.start()
        try:
            measure_clips(corpus, Limits(), threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(1000) - peak_bytes(100) < 900 * 100  # Each clip decodes to 216 kB.


def test_torch_is_not_imported(folder):
    command = [sys.executable, "-X", "importtime", "-m", "fastio", "inspect", folder.manifest()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in modules
    assert "torch" not in modules


@pytest.mark.parametrize("name", ["librispeech", "ljspeech"])
def test_curated_corpora_raise_no_alarm(data, name):
    result = inspected(data / name)
    assert result["readable_rows"] == result["rows"] > 0
    assert result["faults"] == []


def test_it_shows_how_the_manifest_was_read(folder):
    path = folder.path / "list.txt"
    path.write_text("good4.wav|Some words here.|Neutral\ngood5.wav|And more of them.|Happy\n")
    output = run(path).stdout
    assert '  1  text      "Some words here."\n  2  extra     "Neutral"\n' in output
    assert f"Audio in: {folder.path}\n" in output
    (folder.path / "map.json").write_text('{"Happy": 4, "Neutral": 9}')
    assert (
        "Happy (number 4,"
        in run(path, "--column", "speaker=2", "--speaker-map", folder.path / "map.json").stdout
    )
    folder.add("unwanted", _skipme=True)
    assert "Left out: 1 row" in run(folder.manifest()).stdout


def test_what_a_tokenizer_would_lose(folder):
    folder.add("russian", text="да нет да нет да нет")
    folder.add("sign", text="word ® word ® word word")
    for flags, refused in (([], 1), (["--on-unknown", "warn"], 0)):
        result = inspected(folder.manifest(), "--tokenizer", "characters", *flags)
        assert kinds(result) == [("russian", "lost_transcript")]
        assert (result["tokens"]["rows_with_losses"], result["tokens"]["refused_rows"]) == (
            2,
            refused,
        )
        assert result["tokens"]["lost_symbols"]["®"] == {"count": 2, "rows": 1}
    assert "(U+0434): 3 times in 1 row" in run(folder.manifest(), "--tokenizer=characters").stdout
    assert "loses nothing" in run(folder.manifest(), "--tokenizer", "corpus").stdout


@pytest.mark.parametrize("preset", ["hifigan", "matcha"])
def test_feature_statistics_are_those_of_matchas_recipe(tmp_path, preset):
    folder, mels = Folder(tmp_path), []
    basis = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=8000)
    for number in range(10):
        folder.add(f"c{number}", 1 + number / 10, rate=22050)
        samples = np.pad(soundfile.read(tmp_path / f"c{number}.wav")[0], 384, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(samples, 1024)[::256]
        powers = abs(np.fft.rfft(frames * np.hanning(1025)[:-1])) ** 2
        mels.append(np.log(np.maximum(np.sqrt(powers + 1e-9) @ basis.T, 1e-5)))
    folder.add("gone")
    (tmp_path / "gone.wav").unlink()
    found, mels = inspected(folder.manifest(), "--features", preset)["features"], np.vstack(mels)
    assert (found["frames"], found["mean"], found["std"]) == pytest.approx(
        (len(mels), mels.mean(), mels.std()), abs=1e-4
    )
    np.testing.assert_allclose(found["bin_means"], mels.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(found["bin_stds"], mels.std(axis=0), atol=1e-3)
    assert f"mean={mels.mean():.2f}"[:-1] in run(folder.manifest(), "--features", preset).stdout


@pytest.mark.parametrize("preset", ["whisper", "wav2vec2", "sensevoice"])
def test_statistics_of_padded_raw_and_stacked_presets(folder, preset):
    found = inspected(folder.manifest(), "--features", preset)["features"]
    seconds_a_frame = {"whisper": 0.01, "wav2vec2": 1 / 16000, "sensevoice": 0.06}[preset]
    assert found["frames"] * seconds_a_frame == pytest.approx(93, rel=0.02)


def test_every_part_of_a_row_is_decoded(folder):
    corpus = Corpus(folder.manifest())[:4].joined(3, gap_seconds=0.25, keep_order=True)
    (folder.path / "good3.wav").unlink()
    clips = measure_clips(corpus, Limits(), threads=1)
    np.testing.assert_array_equal(clips.measures["seconds"], [2.5, 1.5, np.nan])
    assert clips.failures[2].is_missing


def test_a_trainers_config_gives_the_rows_and_the_batch_size(folder):
    section = f"manifest_filepath: {folder.manifest()}, batch_size: 4, max_duration: 2.8"
    (config := folder.path / "asr.yaml").write_text(f"model:\n  train_ds: {{{section}}}\n")
    result = inspected(config)
    assert (result["rows"], result["filtered_rows"], result["batching"]["batch_size"]) == (8, 16, 4)
