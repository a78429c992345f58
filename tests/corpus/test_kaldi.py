"""Kaldi data folders."""

import shlex

import numpy as np
import pytest

from fastio import Corpus
from fastio.audio.probe import probe
from fastio.errors import AudioError, CorpusError
from tests.corpus.folder_helpers import summary
from tests.corpus.helpers import encoded, heard, samples, write, write_clip

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def kaldi(tmp_path):
    write(tmp_path / "wav.ark", b"r2 " + encoded(1, seed=2) + b"r3 " + encoded(1, seed=3))
    write(tmp_path / "wav.scp", f"r1 {write_clip(tmp_path / 'a b.wav', 1)}\nr2 wav.ark:3\n")
    write(tmp_path / "segments", "u2 r2 0.5 -1\nu1 r1 0.1 0.3\n")
    write(tmp_path / "text", "u1 one  two\nu2\n")
    write(tmp_path / "utt2spk", "u1 ann\nu2\tbo\n")
    return tmp_path


def test_kaldi(kaldi):
    corpus = Corpus(kaldi)
    assert summary(corpus) == [("u2", "", "bo"), ("u1", "one  two", "ann")]
    assert corpus.durations.tolist() == [0.5, 0.2]
    np.testing.assert_array_equal(heard(corpus, 0), samples(1, seed=2)[4000:])
    np.testing.assert_array_equal(heard(corpus, 1), samples(1)[800:2400])
    (kaldi / "segments").unlink()
    write(kaldi / "text", "r1 a\nr2 b\n")
    write(kaldi / "utt2dur", "r1 0.9\n")
    assert Corpus(kaldi / "wav.scp").durations.tolist() == [0.9, 1.0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("segments", "u1 r9 0 1\n", "segments, line 1: wav.scp lacks the recording 'r9'"),
        ("segments", "u1 r1 0\n", "segments, line 1: expected"),
        ("text", "u1 a\nu3 b\n", "text, line 2: segments lacks 'u3'"),
        ("text", "u1 a\nu1 b\n", "text, line 2: 'u1' is on line 1 too"),
    ],
)
def test_kaldi_files_must_agree(kaldi, name, content, message):
    write(kaldi / name, content)
    with pytest.raises(CorpusError, match=message):
        Corpus(kaldi)


def test_commands_run_only_on_request(tmp_path):
    clip, mark = shlex.quote(str(write_clip(tmp_path / "a.wav"))), tmp_path / "ran"
    lines = [
        "u0 a.wav",
        f"u1 touch {shlex.quote(str(mark))}; cat {clip} |",
        "u2 echo oops >&2; exit 3 |",
    ]
    write(tmp_path / "wav.scp", "\n".join(lines))
    with pytest.raises(CorpusError, match=r"wav\.scp, line 2: .*allow_commands=True"):
        Corpus(tmp_path)
    corpus = Corpus(tmp_path, allow_commands=True)
    assert not mark.exists()
    np.testing.assert_array_equal(heard(corpus, 1), samples(0.25))
    np.testing.assert_array_equal(corpus.durations, [0.25, 0.25, np.nan])
    with pytest.raises(AudioError, match="exit 3: 'oops'"):
        probe(corpus.table.source(2))


@pytest.mark.parametrize(
    ("script", "text", "speakers"),
    [
        ("train_wav.scp", "train_text.txt", "train_utt2spk"),
        ("wav.train.scp", "text.train", "utt2spk.train"),
        ("train.scp", "train.txt", "train.utt2spk"),
        ("wav.scp", "text.txt", "utt2spk"),
        ("wav.scp", "trans.txt", "utt2spk.txt"),
        ("wav_16k.scp", "text", "utt2spk"),
    ],
)
def test_lists_named_otherwise(tmp_path, script, text, speakers):
    write_clip(tmp_path / "audio/a.wav")
    write(tmp_path / script, "u1 audio/a.wav\n")
    write(tmp_path / text, "u1 some words\n")
    write(tmp_path / speakers, "u1 ann\n")
    write(tmp_path / "feats.scp", "u1 feats.ark:3\n")
    for name in ("", script, text):
        assert summary(Corpus(tmp_path / name)) == [("u1", "some words", "ann")]


def test_each_split_takes_its_own_text(tmp_path):
    for split in ("train", "val"):
        write(tmp_path / f"{split}_wav.scp", f"u1 {write_clip(tmp_path / f'{split}.wav')}\n")
        write(tmp_path / f"{split}_text.txt", f"u1 for {split}\n")
    assert Corpus(tmp_path / "train_wav.scp").texts == ["for train"]
    assert Corpus(tmp_path / "val_text.txt").texts == ["for val"]
    with pytest.raises(CorpusError, match=r"'train_wav\.scp', 'val_wav\.scp'"):
        Corpus(tmp_path)


def test_the_first_channel_unless_a_segment_names_another(tmp_path):
    write_clip(tmp_path / "both.wav", channels=2)
    for channel in range(2):
        write_clip(tmp_path / f"ch{channel}.wav", seed=5 + channel)
    write(tmp_path / "wav.scp", "r1 both.wav\nr2 ch0.wav ch1.wav\n")
    both = samples(0.25, channels=2)
    corpus = Corpus(tmp_path / "wav.scp")
    np.testing.assert_array_equal(heard(corpus, 0), both[:, 0])
    np.testing.assert_array_equal(heard(corpus, 1), samples(0.25, 5))
    mixed = Corpus(tmp_path / "wav.scp", columns={"channel": None})
    np.testing.assert_array_equal(heard(mixed, 0), both.mean(axis=1))
    assert mixed.fingerprint() == corpus.fingerprint()  # As in saved loader states.

    write(tmp_path / "segments", "u1 r1 0 -1 1\nu2 r2 0 -1 1\nu3 r1 0 -1\nu4 r2 0 -1\n")
    corpus = Corpus(tmp_path)
    for row, expected in enumerate([both[:, 1], samples(0.25, 6), both[:, 0], samples(0.25, 5)]):
        np.testing.assert_array_equal(heard(corpus, row), expected)
    write(tmp_path / "segments", "u2 r2 0 -1 2\n")
    with pytest.raises(CorpusError, match="line 1: there are 2 channels"):
        Corpus(tmp_path)


def test_lists_that_all_end_in_scp(tmp_path):
    write(tmp_path / "wav.scp", f"u1 {write_clip(tmp_path / 'a.wav')}\n")
    write(tmp_path / "text.scp", "u1 some words\n")
    write(tmp_path / "utt2spk.scp", "u1 ann\n")
    assert summary(Corpus(tmp_path)) == [("u1", "some words", "ann")]
