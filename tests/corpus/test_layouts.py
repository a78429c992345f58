"""Corpus folders and file lists, on generated audio."""

import json
import os

import numpy as np
import pytest

from fastio import Corpus, SpeechDataset
from fastio.errors import AudioError, CorpusError
from tests.corpus.helpers import (
    RATE,
    heard,
    samples,
    without_audio,
    write,
    write_clip,
    write_lines,
)


def summary(corpus):
    assert all(os.path.isfile(row.path) for row in corpus)
    return [(row.id, row.text, row.speaker) for row in corpus]


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.txt", "Metadata.CSV", "list.txt"])
@pytest.mark.parametrize(
    "content",
    [
        "a1|In 1 go|In one go\nb2|Two words|Two words\n",
        "a1|In 1 go|In one go\n\nb2|Two words\n",
        "a1|In one go|\nb2|Two words|\n",
        "a1.wav|In one go\nb2.wav|Two words\n",
        "wavs/a1|In one go\nwavs\\b2.wav|Two words\n",
        "a1|In one go\nwavs/b2.wav|Two words\n",
        "id|text\na1|In one go\nb2|Two words\n",
    ],
)
def test_ljspeech_variants(tmp_path, name, content):
    write_clip(tmp_path / "wavs/a1.wav")
    write_clip(tmp_path / "wavs/b2.wav")
    write(tmp_path / "README.txt", "Recorded in May, at home.\nFree to use, with credit.\n")
    write(tmp_path / name, content)
    for root in (None, tmp_path):
        corpus = Corpus(tmp_path, audio_root=root)
        assert summary(corpus) == [("a1", "In one go", None), ("b2", "Two words", None)]


@pytest.mark.parametrize(
    ("line", "speaker", "language"),
    [
        ("{0}.flac|3|{1}", "3", None),
        ("{0}|Ann Lee|{1}", "Ann Lee", None),
        ("{0}.flac|{1}|3", "3", None),
        ("{1}|{0}.flac", None, None),
        ("{0}.flac|ann|ZH|{1}", "ann", "ZH"),
        ("{0}|{1}。|{1}", None, None),
    ],
)
def test_what_the_columns_of_a_file_list_mean(tmp_path, line, speaker, language):
    texts = ["你好", "再见", "谢谢你", "早"]
    for number in range(4):
        write_clip(tmp_path / f"wav/c{number}.flac")
    lines = [line.format(f"c{number}", text) for number, text in enumerate(texts)]
    corpus = Corpus(write(tmp_path / "train.txt", "\n".join(lines)))
    assert summary(corpus) == [(f"c{n}", text, speaker) for n, text in enumerate(texts)]
    assert corpus[0].language == language


def three_columns(folder, line):
    texts = ["Hello there.", "How are you?", "Fine, thanks.", "Good bye now"]
    for number in range(4):
        write_clip(folder / f"c{number}.wav")
    lines = [f"c{n}.wav|" + line.format(n=n + 1, text=text) for n, text in enumerate(texts)]
    return write(folder / "train.txt", "\n".join(lines)), texts


@pytest.mark.parametrize("speaker", ["{n}.00E+02", "{n},10e2", "{n}E+00", "{n}.00"])
@pytest.mark.parametrize("line", ["%s|{text}", "{text}|%s"])
def test_speaker_numbers_as_a_spreadsheet_writes_them(tmp_path, speaker, line):
    path, texts = three_columns(tmp_path, line % speaker)
    corpus = Corpus(path)
    assert corpus.texts == texts
    assert corpus.speakers == [speaker.format(n=n) for n in (1, 2, 3, 4)]


def test_a_third_column_never_replaces_the_transcript_silently(tmp_path):
    path, texts = three_columns(tmp_path, "{text}|{n}.25")
    assert (Corpus(path).texts, Corpus(path).speakers) == (texts, None)
    path, texts = three_columns(tmp_path, "{text}|That was take {n}.")
    with pytest.raises(CorpusError, match="line 1: cannot tell which"):
        Corpus(path)
    assert Corpus(path, format="ljspeech")[0].text == "That was take 1."
    assert Corpus(path, columns={"path": 0, "text": 1}).texts == texts


def test_format_settles_a_third_column(tmp_path):
    write_clip(tmp_path / "wavs/a.wav")
    write(tmp_path / "metadata.csv", "a|7|seven\n")
    assert summary(Corpus(tmp_path, format="ljspeech")) == [("a", "seven", None)]
    assert summary(Corpus(tmp_path, format="piper")) == [("a", "seven", "7")]
    assert summary(Corpus(tmp_path, format="folder", columns={"text": None})) == [("a", "", None)]


@pytest.mark.parametrize("elsewhere", ["/home/ann/asr/", "C:\\Users\\ann\\", "DUMMY1/", ""])
def test_audio_root_relocates(tmp_path, elsewhere):
    root = tmp_path / "disk/data"
    names = ["gone/1.wav", "s1/1.wav", "s2/1.wav"]
    for name in names[1:]:
        write_clip(root / name)
    path = write_lines(tmp_path / "m.json", [{"audio_filepath": elsewhere + n} for n in names])
    with without_audio():
        Corpus(path)
    corpus = Corpus(path, audio_root=root)
    assert [row.path for row in corpus] == [str(root / name) for name in names]
    with pytest.raises(CorpusError, match="not a folder"):
        Corpus(path, audio_root=root / "typo")


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
@pytest.mark.parametrize("options", [{}, {"sample_rate": RATE, "read_ahead": 2}])
def test_the_error_for_a_missing_folder_suggests_audio_root(tmp_path, name, options):
    for folder, is_suggested in ((tmp_path / "elsewhere", True), (tmp_path, False)):
        with without_audio():
            corpus = Corpus.from_records([{"path": folder / name}])
        with pytest.raises(AudioError, match=f"{name}: .*No such file") as caught:
            SpeechDataset(corpus, **options)[0]
        assert ("audio_root=" in str(caught.value)) == is_suggested


def test_paths_may_start_from_a_parent_of_the_manifest(tmp_path):
    clip = write_clip(tmp_path / "data/a.wav")
    assert Corpus(write(tmp_path / "filelists/train.txt", "data/a.wav|a"))[0].path == str(clip)


def test_nemo_crops_by_offset_alone(tmp_path):
    write_clip(tmp_path / "a.wav", 1)
    row = {"audio_filepath": "a.wav", "duration": 0.5, "text": "a", "start": 70.0, "end": 70.5}
    corpus = Corpus(write_lines(tmp_path / "m.json", [row]))
    np.testing.assert_array_equal(heard(corpus, 0), samples(1))
    corpus = Corpus(write_lines(tmp_path / "m.json", [row | {"offset": 0.25}]))
    np.testing.assert_array_equal(heard(corpus, 0), samples(1)[2000:6000])


@pytest.mark.parametrize(
    "content",
    [
        # The duration of the whole recording, as in the VoxCeleb recipe.
        "ID,duration,wav,start,stop,wrd\nu,1.0,$data_root/a.wav,2000,6000,hi\n",
        "ID,duration,wav,start,stop,wrd\nu,0.5,a.wav,0.25,0.75,hi\n",
        "ID,duration,wav,wav_opts,wrd\nu,0.5,a.wav,start:2000 stop:6000,hi\n",
        json.dumps(
            {"u": {"wav": {"file": "{root}/a.wav", "start": 2000, "stop": 6000}, "words": "hi"}}
        ),
    ],
)
def test_speechbrain_spans(tmp_path, content):
    write_clip(tmp_path / "a.wav", 1)
    corpus = Corpus(path := write(tmp_path / "train", content))
    assert summary(corpus) == [("u", "hi", None)]
    assert (corpus[0].offset, corpus[0].duration) == (2000 / RATE, 4000 / RATE)
    if "2000" in content:
        (tmp_path / "a.wav").unlink()
        with pytest.raises(CorpusError, match=r"counts in samples.*a\.wav"):
            Corpus(path)
