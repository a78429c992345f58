"""Real corpora, against a plain reading of each file by the standard library."""

import csv
import gzip
import json
import os

import pytest
import soundfile

from fastio import Corpus
from fastio.errors import CorpusError
from tests.corpus.helpers import without_audio


def lines(path):
    return path.read_text("utf-8").rstrip("\n").split("\n")


def dicts(path, **dialect):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **dialect))


def test_ljspeech(data):
    corpus = Corpus(data / "ljspeech")
    rows = [line.split("|") for line in lines(data / "ljspeech/metadata.csv")]
    assert [(row.id, row.text, row.speaker) for row in corpus] == [(r[0], r[2], None) for r in rows]
    assert corpus.durations.tolist() == [soundfile.info(row.path).duration for row in corpus]


def test_librispeech(data):
    files = sorted(data.glob("librispeech/*/*/*/*.trans.txt"))
    expected = [(*line.split(" ", 1), file.parts[-3]) for file in files for line in lines(file)]
    corpus = Corpus(data / "librispeech")
    assert [(row.id, row.text, row.speaker) for row in corpus] == expected
    assert corpus.durations.tolist() == [soundfile.info(row.path).duration for row in corpus]


def test_vctk(data):
    files = sorted(data.glob("manifests/vctk/txt/*/*.txt"))
    expected = [(file.stem, lines(file)[0], file.parent.name) for file in files]
    assert [(row.id, row.text, row.speaker) for row in Corpus(data / "manifests/vctk")] == expected


def test_common_voice_with_doubled_quotes(data):
    files = sorted(data.glob("commonvoice/*/validated.tsv"))
    expected = [
        (str(file.parent / "clips" / row["path"]), row["sentence"], row["client_id"], row["locale"])
        for file in files
        for row in dicts(file, delimiter="\t")
    ]
    corpus = Corpus(data / "commonvoice")
    assert [(row.path, row.text, row.speaker, row.language) for row in corpus] == expected
    assert corpus.durations.min() > 1

    files = sorted(data.glob("text/commonvoice_tsv/*.tsv"))
    with without_audio():
        corpus = Corpus(files)
    assert corpus.texts == [
        row["sentence"] for file in files for row in dicts(file, delimiter="\t")
    ]


CV = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}


@pytest.mark.parametrize(
    ("name", "dialect", "text", "speaker"),
    [
        ("commonvoice_new_columns/validated.tsv", CV, "sentence", "client_id"),
        ("coqui_tts/common_voice.tsv", CV, "sentence", "client_id"),
        ("coqui_tts/metadata_wav.csv", {"delimiter": "|"}, "text", "speaker_name"),
        ("speechbrain/dev-clean.csv", {}, "wrd", "spk_id"),
    ],
)
def test_tables_without_audio(data, name, dialect, text, speaker):
    with without_audio():
        corpus = Corpus(data / "manifests" / name)
    expected = [(row[text], row[speaker]) for row in dicts(data / "manifests" / name, **dialect)]
    assert [(row.text, row.speaker) for row in corpus] == expected


@pytest.mark.parametrize(
    ("name", "text"), [("coqui_stt", "transcript"), ("audiofolder_assembled", "transcription")]
)
def test_tables_with_audio(data, name, text):
    [table] = (data / "manifests" / name).glob("*.csv")
    corpus = Corpus(table.parent)
    assert corpus.texts == [row[text] for row in dicts(table)]
    assert corpus.durations.min() > 1


def test_vits_file_lists(data):
    files = sorted(data.glob("text/vits/*"))
    assert len(files) > 1
    for file in files:
        with without_audio():
            corpus = Corpus(file)
        rows = [line.split("|") for line in lines(file)]
        assert corpus.texts == [row[-1] for row in rows]
        assert corpus.speakers == ([row[1] for row in rows] if "vctk" in file.name else None)


def test_nemo_from_another_machine(data):
    folder = data / "manifests/nemo"
    with without_audio():
        Corpus(folder / "val_manifest.json")
    corpus = Corpus(folder / "val_manifest.json", audio_root=folder)
    rows = map(json.loads, lines(folder / "val_manifest.json"))
    assert [(row.text, row.duration) for row in corpus] == [
        (r["text"], r["duration"]) for r in rows
    ]
    present = corpus.filter(lambda row: os.path.isfile(row.path))
    assert set(present) == set(Corpus(folder / "val_local.json"))


@pytest.mark.parametrize("name", ["mini_librispeech", "mini_librispeech2"])
def test_kaldi_and_its_lhotse_twin(data, name):
    kaldi, lhotse = data / "manifests/kaldi" / name, data / "manifests/lhotse/test/fixtures" / name
    for folder in (kaldi, lhotse / "lhotse"):
        with pytest.raises(CorpusError, match="allow_commands"):
            Corpus(folder)
    with gzip.open(lhotse / "lhotse/supervisions.jsonl.gz") as file:
        entries = [json.loads(line) for line in file]
    for folder in (kaldi, lhotse / "lhotse"):
        corpus = Corpus(folder, allow_commands=True)  # No row is loaded, so nothing runs.
        expected = [(e["id"], e["text"], e["speaker"], e["start"]) for e in entries]
        assert [(row.id, row.text, row.speaker, row.offset) for row in corpus] == expected
        assert corpus.durations == pytest.approx([e["duration"] for e in entries], abs=0.03)


@pytest.mark.parametrize(
    ("name", "first_row"),
    [
        ("libri/cuts.json", ("EXAMPLE OF TEXT", "libri-spk1", 0.0, 10.0)),
        ("libri/cuts_no_feats.json", ("", None, 0.0, 10.0)),
        ("libri/audio.json", ("", None, None, 16.04)),
        ("ljspeech", ("IN EIGHTEEN THIRTEEN", None, 0.0, 33949 / 22050)),
    ],
)
def test_lhotse(data, name, first_row):
    row = Corpus(data / "manifests/lhotse/test/fixtures" / name)[0]
    assert (row.text, row.speaker, row.offset, row.duration) == first_row


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("audio.json", "channels"),
        ("libri/cuts_no_recording.json", "no recording"),
        ("lsmix", "no recording"),
        ("mix_cut_test/overlayed_audio_cut_manifest.json", "MixedCut"),
    ],
)
def test_lhotse_refusals(data, name, reason):
    with pytest.raises(CorpusError, match=reason):
        Corpus(data / "manifests/lhotse/test/fixtures" / name)
