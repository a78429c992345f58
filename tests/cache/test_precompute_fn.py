"""`precompute(fn=)`: a model's outputs, in a folder that needs no audio."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset

import fastio
from fastio.cache import upkeep
from fastio.diagnose.inspection.summary import inspect_corpus
from fastio.errors import CacheError, CorpusError, FastioWarning, SettingError
from tests.cache.helpers import manifest_of
from tests.loading.helpers import write_clips

FIXTURE = Path(__file__).parent / "fixtures" / "outputs_v1"
HOP = 160


class Codec:
    """Two codebooks, from the first two samples of each frame, and a vector for the voice."""

    def __init__(self, levels=100):
        self.levels, self.rows = levels, 0

    def __call__(self, batch):
        audio = batch["audio"]
        self.rows += len(audio)
        frames = audio[:, : audio.shape[1] // HOP * HOP].unflatten(1, (-1, HOP))
        codes = (frames[:, :, :2].mT.abs() * self.levels).short()
        return {"codes": codes, "codes_lens": batch["audio_lens"] // HOP, "voice": audio[:, :3]}


def codes_of(path):
    audio = np.abs(
        soundfile.read(path, dtype="float32")[0][: soundfile.info(path).frames // HOP * HOP]
    )
    return (np.stack([audio[::HOP], audio[1::HOP]]) * 100).astype(np.int16)


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    return write_clips(tmp_path / "clips", 12, rate=16000, seconds=(0.1, 0.4))


def encode(clips, folder, **options):
    usual = {"fn": Codec(), "key": "codec", "reads": ["audio"], "drop": ["audio"]}
    corpus = fastio.Corpus.from_records(clips)
    return fastio.precompute(corpus, folder, progress=False, **usual | options)


def assert_has_codes(dataset, expected):
    assert len(dataset) == len(expected)
    for row, codes in enumerate(expected):
        assert dataset[row]["codes"].dtype == torch.int16
        np.testing.assert_array_equal(dataset[row]["codes"], codes)


def all_codes(clips):
    return [codes_of(clip["path"]) for clip in clips]


def test_the_folder_moves_and_needs_no_audio(clips, tmp_path):
    expected, seconds = all_codes(clips), [soundfile.info(c["path"]).duration for c in clips]
    result = encode(clips, tmp_path / "made", tokenizer=fastio.Characters())
    assert (result["computed"], result["reused"]) == (12, 0)
    assert result["audio_seconds"] == pytest.approx(sum(seconds))
    assert not list((tmp_path / "made").glob("audio-*"))
    shutil.rmtree(tmp_path / "clips")
    folder = (tmp_path / "made").rename(tmp_path / "moved")

    dataset = fastio.SpeechDataset(folder)
    assert_has_codes(dataset, expected)
    np.testing.assert_allclose(dataset.corpus.durations, seconds)
    for batch in fastio.Loader(dataset, max_batch_seconds=1, shuffle=True):
        assert "audio" not in batch and batch["voice"].shape[1:] == (3,) and "tokens" in batch
        assert batch["codes_lens"].tolist() == [expected[row].shape[1] for row in batch["index"]]
        assert len(batch["index"]) * batch["codes"].shape[2] <= 100
    assert upkeep.describe(folder)["corpus"]["outputs"] == ["tokens", "codes", "voice"]
    assert upkeep.verify(folder) == (12, [])
    with pytest.raises(SettingError, match="nor audio"):
        fastio.SpeechDataset(folder, features="nemo")


def test_the_outputs_follow_their_rows(clips, tmp_path):
    expected = all_codes(clips)
    encode(clips[:7], tmp_path / "a")
    encode(clips[7:], tmp_path / "b")
    first, second = fastio.Corpus(tmp_path / "a"), fastio.Corpus(tmp_path / "b")
    assert_has_codes(fastio.SpeechDataset(first.filter(np.arange(7) % 2 == 1)), expected[1:7:2])
    assert_has_codes(fastio.SpeechDataset(first + second, audio=False, extra="codes"), expected)
    again = fastio.cached(fastio.SpeechDataset(first), tmp_path / "again", key="rows")
    assert_has_codes(again, expected[:7])
    both = ConcatDataset([fastio.SpeechDataset(first), fastio.SpeechDataset(second)])
    [batch] = fastio.Loader(both, 12)
    assert batch["codes_lens"].tolist() == [each.shape[1] for each in expected]


def test_a_second_run_computes_only_what_changed(clips, tmp_path):
    encode(clips, tmp_path / "out")
    soundfile.write(clips[3]["path"], np.full(999, 0.25), 16000)
    clips[5]["text"] = "edited"
    result = encode(clips[::-1], tmp_path / "out", fn=(codec := Codec()))
    assert (result["computed"], result["reused"]) == (1, 11) and codec.rows < 5
    assert upkeep.prune(tmp_path / "out", unused=True)[0] == 1
    dataset = fastio.SpeechDataset(tmp_path / "out")
    assert_has_codes(dataset, all_codes(clips[::-1]))
    assert dataset[6]["text"] == "edited"
    assert encode(clips, tmp_path / "out", fn=None, reads=None)["reused"] == 12


def test_a_run_that_failed_goes_on(clips, tmp_path):
    codec = Codec()

    def failing(batch):
        if codec.rows > 7:
            raise MemoryError
        return codec(batch)

    with pytest.raises(MemoryError):
        encode(clips, tmp_path / "out", fn=failing, batch_size=1)
    assert 4 < encode(clips, tmp_path / "out")["reused"] < 12
    assert_has_codes(fastio.SpeechDataset(tmp_path / "out"), all_codes(clips))


@pytest.mark.parametrize("reads", [None, ["audio"]])
def test_cached_shares_the_entries(clips, tmp_path, reads):
    dataset = fastio.SpeechDataset(fastio.Corpus.from_records(clips))
    options = {"key": "codec", "drop": ["audio"]}
    encode(clips, tmp_path / "a", reads=reads)
    assert_has_codes(fastio.cached(dataset, tmp_path / "a", **options), all_codes(clips))
    fastio.cached(dataset, tmp_path / "b", fn=Codec(), reads=reads, **options)
    assert encode(clips, tmp_path / "b")["reused"] == 12
    assert_has_codes(fastio.SpeechDataset(tmp_path / "b"), all_codes(clips))


@pytest.mark.parametrize("count", [3, 20])
def test_shards_give_one_folder_and_skip_bad_rows(clips, tmp_path, count):
    expected, folder = all_codes(clips), tmp_path / "out"
    Path(clips[0]["path"]).write_bytes(b"not audio")
    clips.insert(6, {"path": "/no/such.wav", "text": "gone", "speaker": "a"})
    results = [encode(clips, folder, shard=(0, count), reads=None)]
    with pytest.raises(CacheError, match="a shard has not run yet"):
        fastio.Corpus(folder)
    results += [encode(clips, folder, shard=(n, count), reads=None) for n in range(1, count)]
    assert sum(len(each["skipped"]) for each in results) == 2
    with pytest.warns(FastioWarning, match="leaves out 2 of 13"):
        assert_has_codes(fastio.SpeechDataset(folder), expected[1:])


def test_other_outputs_are_kept_beside_them(clips, tmp_path):
    options = {"features": "nemo", "audio": {"audio": 16000, "low": 8000}}
    encode(clips, tmp_path / "out", drop=["audio", "low", "voice"], **options)
    [stored] = fastio.Loader(fastio.SpeechDataset(tmp_path / "out"), 12)
    [direct] = fastio.Loader(fastio.SpeechDataset(manifest_of(clips, tmp_path), **options), 12)
    assert torch.equal(stored["features"], direct["features"]) and "codes" in stored
    assert not {"audio", "low", "voice"} & stored.keys()


def test_an_encoders_output_stands_in_for_its_input(clips, tmp_path):
    def encoder(batch):
        return batch["features"][:, :4, ::2].mT.bfloat16(), (batch["features_lens"] + 1) // 2

    encode(clips, tmp_path / "out", fn=encoder, features="nemo", reads="features", drop=())
    assert not list((tmp_path / "out").glob("features-*"))
    [batch] = fastio.Loader(fastio.SpeechDataset(tmp_path / "out"), 12)
    direct = fastio.SpeechDataset(manifest_of(clips, tmp_path), features="nemo")
    for row, (values, length) in enumerate(
        zip(batch["features"], batch["features_lens"], strict=True)
    ):
        item = direct[row]
        expected = item["features"][:4, : item["features_lens"] : 2].T.bfloat16().float()
        assert torch.equal(values[:length], expected)


def test_a_damaged_entry_is_reported_and_repaired(clips, tmp_path):
    encode(clips, folder := tmp_path / "out")
    shard = next(folder.glob("outputs-*/*.shard"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(CorpusError, match="is lost from"):
        list(fastio.Loader(fastio.SpeechDataset(folder), 4))
    upkeep.prune(folder)
    assert encode(clips, folder)["computed"] == 1
    assert_has_codes(fastio.SpeechDataset(folder), all_codes(clips))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None}, "key must be a text"),
        ({"fn": None, "key": None}, "are for fn"),
        ({"fn": None, "reads": None, "key": "other"}, "so pass fn"),
        ({"fn": Codec(levels=50)}, "change key"),
        ({"drop": ["text"]}, "drop names 'text'"),
        ({"reads": ["wave"], "key": "other"}, "reads names 'wave'"),
        ({"float16": True}, "none are kept"),
        ({"fn": lambda batch: {"text": batch["audio_lens"]}, "key": "other"}, "rename one"),
        ({"augment": fastio.augment.Gain()}, "never stored"),
        ({"features": "nemo", "audio": True, "energy": True, "drop": "features"}, "drop it too"),
    ],
)
def test_refusals_leave_the_folder_whole(clips, tmp_path, options, message):
    encode(clips, tmp_path / "out")
    with pytest.raises(SettingError, match=message):
        encode(clips, tmp_path / "out", **options)
    assert_has_codes(fastio.SpeechDataset(tmp_path / "out"), all_codes(clips))


def test_a_wrong_drop_is_refused_before_the_long_part(clips, tmp_path):
    with pytest.raises(SettingError, match="drop names 'wave'"):
        encode(clips, tmp_path / "out", fn=(codec := Codec()), drop="wave")
    assert codec.rows <= 2


def write_fixture(scratch):
    """How it was made. Never write it again."""
    for row in range(3):
        soundfile.write(scratch / f"{row}.wav", np.arange(HOP * (row + 1)) / 1024, 16000)
    encode([{"path": str(scratch / f"{row}.wav"), "text": "ab"} for row in range(3)], FIXTURE)


def test_a_folder_of_version_1_opens():
    dataset = fastio.SpeechDataset(FIXTURE)
    assert dataset.corpus.durations.tolist() == [0.01, 0.02, 0.03]
    assert dataset[2]["codes"].tolist() == [[0, 15, 31], [0, 15, 31]]
    assert (1024 * dataset[0]["voice"]).tolist() == [0, 1, 2]


def test_inspect_finds_no_fault_in_audio_that_was_dropped(clips, tmp_path):
    encode(clips, tmp_path / "codes")
    options = {"batch_size": 4, "max_batch_seconds": None, "limits": fastio.Limits(), "threads": 1}
    found = inspect_corpus(corpus := fastio.Corpus(tmp_path / "codes"), **options)
    assert found["readable_rows"] == 12 and not found["fault_counts"]["unreadable"]
    seconds = sum(soundfile.info(clip["path"]).duration for clip in clips)
    assert found["hours"] * 3600 == pytest.approx(seconds)
    with pytest.raises(SettingError, match="keeps no audio"):
        inspect_corpus(corpus, features="kaldi", **options)
