"""Corpus folders and file lists, on generated audio."""

import json
import os
import shlex

import numpy as np
import pytest

from fastio import Corpus, SpeechDataset
from fastio.audio.probe import probe
from fastio.errors import AudioError, CorpusError, FastioWarning
from tests.corpus.helpers import (
    RATE,
    encoded,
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
    with pytest.raises(CorpusError, match="line 1: cannot tell which"):
        Corpus(path)
    path, texts = three_columns(tmp_path, "{text}|Take {n}")
    with pytest.warns(FastioWarning, match="line 1: took 'Take 1' .* not 'Hello there.'"):
        Corpus(path)
    assert Corpus(path, format="ljspeech")[0].text == "Take 1"
    assert Corpus(path, columns={"path": 0, "text": 1}).texts == texts


def test_format_settles_a_third_column(tmp_path):
    write_clip(tmp_path / "wavs/a.wav")
    write(tmp_path / "metadata.csv", "a|7|seven\n")
    assert summary(Corpus(tmp_path, format="ljspeech")) == [("a", "seven", None)]
    assert summary(Corpus(tmp_path, format="piper")) == [("a", "seven", "7")]
    assert summary(Corpus(tmp_path, format="folder", columns={"text": None})) == [("a", "", None)]


def test_librispeech_and_libritts(tmp_path):
    write(tmp_path / "SPEAKERS.TXT", "19 | F | dev | 25.19 | Ann\n20 | F | dev | 30.07 | Bo\n")
    write(tmp_path / "dev/19/1/19-1.trans.txt", "19-1-0001 B B\n19-1-0000 A\n")
    write(tmp_path / "dev/20/2/20_2.trans.tsv", "20_2_0_1\tIn 1\tIn one\n")
    write(tmp_path / "dev/21/3/21_3_0_1.normalized.txt", "Alone")
    for name in (
        "19/1/19-1-0000.flac",
        "19/1/19-1-0001.wav",
        "20/2/20_2_0_1.wav",
        "21/3/21_3_0_1.wav",
    ):
        write_clip(tmp_path / "dev" / name)
    assert summary(Corpus(tmp_path)) == [
        ("19-1-0001", "B B", "19"),
        ("19-1-0000", "A", "19"),
        ("20_2_0_1", "In one", "20"),
        ("21_3_0_1", "Alone", "21"),
    ]
    write_clip(tmp_path / "dev/19/1/19-1-0002.flac")
    with pytest.warns(FastioWarning, match="left out 1 audio files.*19-1-0002"):
        assert len(Corpus(tmp_path)) == 4


def test_vctk_takes_one_microphone_and_reports_what_has_no_text(tmp_path):
    write(tmp_path / "txt/p225/p225_001.txt", "Please call.\n")
    for name in ("p225/p225_001_mic1", "p225/p225_001_mic2", "p315/p315_001_mic1"):
        write_clip(tmp_path / f"wav48_silence_trimmed/{name}.flac")
    with pytest.warns(FastioWarning, match="left out 1 audio files.*p315"):
        corpus = Corpus(tmp_path)
    assert summary(corpus) == [("p225_001", "Please call.", "p225")]
    assert corpus[0].path.endswith("mic1.flac")


def test_common_voice(tmp_path):
    write(tmp_path / "clips/a.mp3", "never opened")
    rows = 'client_id\tpath\tsentence\tlocale\tsegment\nx\ta\t"Say ""hi""."\tcy\n'
    write(tmp_path / "validated.tsv", rows)
    write(tmp_path / "clip_durations.tsv", "clip\tduration[ms]\nb.mp3\t1\na.mp3\t4320\n")
    corpus = Corpus(tmp_path)
    assert summary(corpus) == [("a", 'Say "hi".', "x")]
    assert (corpus.durations.tolist(), corpus.languages) == ([4.32], ["cy"])
    write(tmp_path / "train.tsv", rows)
    with pytest.warns(FastioWarning, match="includes the dev and test splits"):
        Corpus(tmp_path)


def test_plain_folder(tmp_path):
    for name in ("b/1.WAV", "a/1.wav", "._junk.wav", os.fsdecode(b"caf\xe9.wav")):
        write_clip(tmp_path / name)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    write(tmp_path / "a/1.lab", "first\r\n")
    write(tmp_path / "settings.json", '{"audio": {"rate": 1}, "path": "/runs"}')
    with pytest.warns(FastioWarning, match="2 of 3 rows have no transcript"):
        corpus = Corpus(tmp_path)
    assert summary(corpus) == [("caf\udce9", "", None), ("a/1", "first", None), ("b/1", "", None)]


def test_transcripts_that_were_not_understood_are_mentioned(tmp_path):
    write_clip(tmp_path / "audio/1/1_2.flac")
    write(tmp_path / "transcripts.txt", "1_2\tsome words\n")
    with pytest.warns(FastioWarning, match="without transcripts.*transcripts.txt"):
        Corpus(tmp_path)


def test_several_manifests_need_a_choice(tmp_path):
    write_clip(tmp_path / "a.wav")
    paths = [write(tmp_path / f"part{n}.csv", f"path,text\na.wav,{n}\n") for n in (9, 10)]
    with pytest.raises(CorpusError, match=r"'part10\.csv', 'part9\.csv'"):
        Corpus(tmp_path)
    for source in (paths, tmp_path / "part*.csv", tmp_path / "part{9..10}.csv"):
        assert Corpus(source).texts == ["9", "10"]
    with pytest.raises(CorpusError, match=r"part11\.csv does not exist"):
        Corpus(tmp_path / "part_OP_9..11_CL_.csv")


def test_splits_are_not_joined_silently(tmp_path):
    for split in ("train", "test"):
        write_clip(tmp_path / split / "a.wav")
        write_lines(tmp_path / split / "metadata.jsonl", [{"file_name": "a.wav", "text": split}])
    with pytest.warns(FastioWarning, match="training and test splits together"):
        assert summary(Corpus(tmp_path)) == [("test/a", "test", None), ("train/a", "train", None)]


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
        probe(corpus.rows([2]).sources[0])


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
