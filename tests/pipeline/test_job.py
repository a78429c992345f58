"""The native job's limits, its call-outs to Python, and what it writes."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
import soundfile
import torch

import fastio
from fastio import augment
from fastio.errors import AudioError, SettingError
from tests.augment.helpers import read, waveforms_of, write
from tests.loading.helpers import dataset_of, vits_dataset, write_clips


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


def test_a_file_far_longer_than_listed_is_a_bad_row(records, tmp_path):
    hour = tmp_path / "hour.flac"
    soundfile.write(hour, np.zeros(3500 * 8000, np.int16), 8000)
    code = """
import resource, sys, fastio
rows = [{"path": sys.argv[2], "duration": 1.0}] * 63 + [{"path": sys.argv[1], "duration": 1.0}]
corpus = fastio.Corpus.from_records(rows)
dataset = fastio.SpeechDataset(corpus, sample_rate=22050, on_error="skip")
unlisted = fastio.Corpus.from_records([{"path": row["path"]} for row in rows])
unlisted = fastio.SpeechDataset(unlisted, sample_rate=22050)
loaders = [fastio.Loader(d, 64, num_workers=0) for d in (dataset, unlisted)]
dataset[0]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (3 << 30),) * 2)
print(len(next(iter(loaders[0]))["ids"]), dataset.skipped_rows[63])
try:
    next(iter(loaders[1]))
except MemoryError as error:
    print(error)
"""
    result = run_python(code, hour, records[0]["path"])
    listed, unlisted = result.stdout.splitlines()
    assert listed.startswith(f"63 {hour}: it is listed as 1 s but lasts 3500 s")
    assert f"{hour}, lasts 3500 s" in unlisted and "max_duration" in unlisted


def test_a_duration_that_is_merely_wrong_cuts_nothing(records):
    for listed in (0.01, 9.0):
        item = dataset_of([{**records[0], "duration": listed}])[0]
        assert np.array_equal(item["audio"], read(records[0]))


def test_a_file_that_states_no_length_must_be_about_as_long_as_listed(tmp_path):
    soundfile.write(path := tmp_path / "piped.wav", np.zeros(5 * 8000, np.int16), 8000)
    content = bytearray(path.read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4  # As a program writes to a pipe.
    path.write_bytes(content)
    assert dataset_of([{"path": str(path), "duration": 5.3}])[0]["audio_lens"] == 40000
    with pytest.raises(AudioError, match=r"piped\.wav: it is listed as 10 s but ends after 5 s"):
        dataset_of([{"path": str(path), "duration": 10.0}])[0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("features", ["vits-mel", "kaldi", "whisper"])
def test_half_precision_is_rounded_as_by_torch(records, simd_level, features, dtype):
    dataset = dataset_of(records[:4], features=features, audio=True, augment=augment.SpecAugment())
    pad_values = {} if features == "whisper" else {"features": -11.513}
    [wide], [narrow] = (
        fastio.Loader(dataset, 4, seed=0, pad_values=pad_values, feature_dtype=each)
        for each in (None, dtype)
    )
    assert torch.equal(narrow["features"], wide["features"].to(dtype))
    assert narrow["audio"].dtype == torch.float32


def test_no_worker_starts_a_team_of_threads(records):
    options = {"feature_dtype": torch.bfloat16, "pad_to_seconds": 4, "pad_to_tokens": 64}
    loader = fastio.Loader(vits_dataset(records * 8), 8, num_workers=8, **options)
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        before = psutil.Process().num_threads()
        assert max(psutil.Process().num_threads() for _ in loader) <= before + 8
    finally:
        torch.set_num_threads(threads)
        loader.close()


def test_a_transform_may_load_other_rows(records):
    others = dataset_of(records, augment=augment.Speed())

    def after_loading_another(samples, random):
        others[5]
        return samples

    transforms = [augment.Gain(db=0), augment.OnWaveform(after_loading_another)]
    for ours, record in zip(
        waveforms_of(dataset_of(records, augment=transforms)), records, strict=True
    ):
        assert np.array_equal(ours, read(record))


@pytest.mark.parametrize("kind", [ZeroDivisionError, RuntimeError, KeyboardInterrupt])
def test_an_exception_in_a_transform_passes_through_the_job(records, kind):
    def failing(samples, random):
        raise kind("mine")

    dataset = dataset_of(records, augment=augment.OnWaveform(failing), on_error="skip")
    files = len(os.listdir("/proc/self/fd"))
    with pytest.raises(kind, match="mine"):
        dataset.__getitems__(range(12))
    assert len(os.listdir("/proc/self/fd")) <= files


def test_the_process_exits_cleanly_while_a_worker_is_in_a_transform(records):
    code = """
import sys, time, fastio
def slow(samples, random):
    for _ in range(20):
        time.sleep(0.005)
    return samples
corpus = fastio.Corpus.from_records([{"path": sys.argv[1]}] * 400)
dataset = fastio.SpeechDataset(corpus, augment=fastio.augment.OnWaveform(slow))
batches = iter(fastio.Loader(dataset, 1, num_workers=4, prefetch_factor=50))
next(batches)
"""
    result = run_python(code, records[0]["path"])
    assert (result.returncode, result.stderr) == (0, "")


def test_a_batch_of_more_files_than_stay_open(tmp_path):
    records = write_clips(tmp_path, 2, seconds=(0.01, 0.02)) * 300
    [batch] = fastio.Loader(dataset_of(records), 600)
    assert torch.equal(batch["audio"][:2], batch["audio"][-2:]) and batch["audio"].any()


@pytest.mark.parametrize("transform", [augment.Speed(), augment.TrimSilence()])
def test_transforms_that_would_make_timestamps_false_are_refused(records, transform):
    timed = [{**record, "text": "<|0.00|> Hello.<|0.38|>"} for record in records]
    with pytest.raises(SettingError, match=r"timestamps such as <\|0\.00\|>"):
        dataset_of(timed, augment=transform)
    assert dataset_of(timed, augment=augment.Gain())[0]["text"] == timed[0]["text"]


def test_the_dataset_takes_the_options_of_its_corpus(tmp_path):
    write(tmp_path / "a.wav", np.zeros(100))
    (manifest := tmp_path / "list.csv").write_text("file,words,who\na.wav,Hello there.,ann\n")
    options = {"columns": {"text": "words", "speaker": "who"}, "speaker_map": {"ann": 88}}
    item = fastio.SpeechDataset(manifest, **options)[0]
    assert (item["text"], item["speaker"]) == ("Hello there.", 88)
    with pytest.raises(SettingError, match="pass speaker_map= where"):
        fastio.SpeechDataset(fastio.Corpus(manifest, **options), speaker_map={"ann": 1})
    with pytest.raises(TypeError, match="'feature'"):
        fastio.SpeechDataset(manifest, feature="nemo")


def test_a_setting_cannot_be_changed_afterwards(records):
    with pytest.raises(SettingError, match="augment cannot be changed"):
        dataset_of(records).augment = (augment.Gain(),)
