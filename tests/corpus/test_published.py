"""Public corpora as they lie on a disk, against Lhotse's recipes wherever it has one."""

import gzip
import json
import shutil
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from lhotse import CutSet, MonoCut, Recording, SupervisionSegment
from lhotse.recipes import (
    aishell,
    emilia,
    fleurs,
    gigaspeech,
    libritts,
    mls,
    peoples_speech,
    tedlium,
    voxpopuli,
    wenet_speech,
)

from fastio import Corpus, SpeechDataset
from fastio.errors import CorpusError, FastioWarning
from tests.corpus.folder_helpers import summary
from tests.corpus.helpers import (
    encoded,
    heard,
    samples,
    write,
    write_clip,
    write_lines,
    write_tar,
)

pytestmark = pytest.mark.usefixtures("cache")


def speech(path, seconds=0.5, seed=0):
    """A clip at the 16 kHz that the recipes expect."""
    path.parent.mkdir(parents=True, exist_ok=True)
    format = {".sph": "NIST", ".flac": "FLAC"}.get(path.suffix, "WAV")
    soundfile.write(path, samples(2 * seconds, seed), 16000, "PCM_16", format=format)
    return path


def agrees(corpus, recordings, supervisions, text=str, fields=("speaker",)):
    """Each supervision is one row, with its audio, text and `fields`."""
    rows = {text(row.text): number for number, row in enumerate(corpus)}
    assert len(corpus) == len(rows) == len(supervisions) > 0
    for entry in supervisions:
        row = rows[entry.text]
        audio = recordings[entry.recording_id].load_audio(0, entry.start, entry.duration)
        np.testing.assert_array_equal(heard(corpus, row), audio[0])
        assert corpus[row].duration == pytest.approx(entry.duration)
        assert [getattr(corpus[row], name) for name in fields] == [
            getattr(entry, n) for n in fields
        ]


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
    write(tmp_path / "test.tsv", rows)
    with pytest.raises(CorpusError, match=r"several splits.*'train\.tsv'"):
        Corpus(tmp_path)


def test_libritts_r(tmp_path):
    chapter = tmp_path / "dev-clean/84/121123"
    names = ["84_121123_000007_000001", "84_121123_000008_000000"]
    write(chapter / "84_121123.trans.tsv", "".join(f"{n}\tMr. {n}\tmister {n}\n" for n in names))
    write(chapter / "84_121123.book.tsv", "".join(f"{n}\ta\tb\tTrue\t0\t1\t9.5\n" for n in names))
    for seed, name in enumerate(names):
        speech(chapter / f"{name}.wav", seed=seed)
        write(chapter / f"{name}.original.txt", "Mr.")
    write(tmp_path / "speakers.tsv", "READER\tGENDER\tSUBSET\tNAME\n84\tF\tdev-clean\tAnn\n")
    agrees(Corpus(tmp_path), **libritts.prepare_libritts(tmp_path, "dev-clean")["dev-clean"])


def test_mls(tmp_path):
    root = tmp_path / "mls_german"
    write(root / "metainfo.txt", " SPEAKER | GENDER | PARTITION\n 10 | F | train\n 7 | M | dev\n")
    for split in ("train", "dev", "test"):
        names = ["10_55_000000", "7_9_000003"]
        write(root / split / "transcripts.txt", "".join(f"{n}\tgrüße {split} {n}\n" for n in names))
        segments = "".join(f"{n}\thttp://example.org/a.mp3\t401.76\t402.26\n" for n in names)
        write(root / split / "segments.txt", segments)
        for seed, name in enumerate(names):
            speech(root.joinpath(split, "audio", *name.split("_")[:2], f"{name}.flac"), seed=seed)
    write(root / "train/limited_supervision/9hr/handles.txt", "10_55_000000\n")
    expected = mls.prepare_mls(tmp_path, opus=False)["german"]["train"]
    for source in (root / "train", root / "train/transcripts.txt"):
        agrees(Corpus(source), **expected, fields=("id", "speaker", "language"))
    with pytest.raises(CorpusError, match="several splits"):
        Corpus(root)
    for clip in root.glob("dev/audio/*/*/*"):
        clip.rename(clip.with_suffix(".opus"))
        write(clip.with_suffix(".opus"), "never opened")
    corpus = Corpus(root / "dev")
    assert (summary(corpus)[1][0], corpus.durations.tolist()) == ("7_9_000003", [0.5, 0.5])


def recording(aid, segments, text_key="text_tn"):
    entries = [
        {"sid": f"{aid}_S{n}", "speaker": "N/A", "begin_time": n / 4, "end_time": n / 4 + 0.2}
        | {text_key: text, "subsets": subsets}
        for n, (text, subsets) in enumerate(segments)
    ]
    details = {"duration": 1.0, "sample_rate": 16000, "channels": 1, "segments": entries}
    return {"title": 'A "quoted" ] title', "aid": aid, "path": f"audio/P1/{aid}.wav", **details}


@pytest.mark.parametrize("indent", [None, 2])
def test_gigaspeech(tmp_path, indent):
    audios = [
        recording("POD1", [("WELL <COMMA> HI <PERIOD>", ["{XL}", "{S}"]), ("MORE", ["{XL}"])]),
        recording("YOU2", [("<MUSIC>", ["{DEV}"]), ("WHY <QUESTIONMARK>", ["{DEV}"])]),
    ]
    for seed, audio in enumerate(audios):
        speech(tmp_path / audio["path"], 1, seed)
    document = {"dataset": "GigaSpeech", "audios": audios, "version": "v1.0.0"}
    path = write(tmp_path / "GigaSpeech.json", json.dumps(document, indent=indent))
    for source in (tmp_path, path):
        with pytest.raises(CorpusError, match="splits 'XL', 'DEV'; choose one with subset='XL'"):
            Corpus(source)
        corpus = Corpus(source, subset=["S", "DEV"])
        assert summary(corpus) == [("POD1_S0", "WELL, HI.", None), ("YOU2_S1", "WHY?", None)]
    whole, segments = gigaspeech.parse_utterance(audios[0], tmp_path)
    corpus = Corpus(path, subset="XL", columns={"text": "text_tn"})
    agrees(corpus, {"POD1": whole}, segments, fields=("id",))


def test_wenetspeech(tmp_path):
    audio = recording("Y1", [("你好", ["L", "M"]), ("弱", []), ("再见", ["TEST_NET"])], "text")
    speech(tmp_path / audio["path"], 1)
    write(tmp_path / "WenetSpeech.json", json.dumps({"audios": [audio]}, ensure_ascii=False))
    whole, segments = wenet_speech.parse_utterance(audio, tmp_path, ["M", "TEST_NET"])
    for subset, expected in segments.items():
        agrees(Corpus(tmp_path, subset=subset), {"Y1": whole}, expected, fields=("id",))


def test_a_large_document_is_read_in_pieces(tmp_path):
    speech(tmp_path / "audio/P1/A.wav", 1)
    entry = json.dumps(
        recording("A", [("é", ["{XL}"])]) | {"notes": "é" * 200_000}, ensure_ascii=False
    )
    path = write(tmp_path / "big.json", '{"audios": [' + ",\n".join([entry] * 150) + "]}")
    tracemalloc.start()
    corpus = Corpus(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corpus.texts == ["é"] * 150
    assert peak < path.stat().st_size / 2
    write(path, '{"audios": [' + ",\n".join([entry] * 20))
    with pytest.raises(CorpusError, match=r"line 20: not valid JSON .*cut off"):
        Corpus(path)


def test_emilia_in_both_forms(tmp_path):
    folder = tmp_path / "raw/EN"
    (tmp_path / "shards/EN").mkdir(parents=True)
    for batch in ("EN_B00000", "EN_B00001"):
        name = f"{batch}_S00000_W000000"
        row = {"id": name, "wav": f"{batch}/{batch}_S00000/mp3/{name}.mp3", "text": f"In {batch}."}
        row |= {"duration": 0.5, "speaker": f"{batch}_S00000", "language": "en", "dnsmos": 3.2}
        audio = speech(folder / row["wav"], seed=int(batch[-1])).read_bytes()
        write_lines(folder / f"{batch}.jsonl", [row])
        write_tar(folder / f"{batch}.tar.gz", {row["wav"]: audio}, "w:gz")
        members = {f"{name}.json": json.dumps(row), f"{name}.mp3": audio}
        write_tar(tmp_path / f"shards/EN/{batch.replace('_', '-')}.tar", members)
    recordings, supervisions, _ = emilia.prepare_emilia(tmp_path, "en", 1).decompose()
    shutil.copytree(folder, tmp_path / "packed", ignore=shutil.ignore_patterns("EN_B0000?"))
    for form in ("raw", "packed", "shards"):
        agrees(
            Corpus(tmp_path / form), recordings, supervisions, fields=("id", "speaker", "language")
        )


def test_libriheavy(tmp_path):
    clip = speech(tmp_path / "download/librilight/small/100/book/01.flac", 1)
    source = Recording.from_file(clip, relative_path_depth=6)
    custom = {"texts": ["Why, she asked.", "WHY SHE ASKED"], "pre_texts": ["Before.", "BEFORE"]}
    words = SupervisionSegment("s", "01", 0, 0.5, speaker="100", custom=custom)
    cut = MonoCut("small/100/book/01_0", 0.25, 0.5, 0, [words], recording=source)
    CutSet([cut]).to_file(path := tmp_path / "libriheavy_cuts_small.jsonl.gz")
    for corpus in (Corpus(tmp_path), Corpus(path, audio_root=tmp_path / "download/librilight")):
        assert summary(corpus) == [(cut.id, "Why, she asked.", "100")]
        assert corpus[0]["pre_texts"] == custom["pre_texts"]
        np.testing.assert_array_equal(heard(corpus, 0), samples(2)[4000:12000])


def test_fleurs(tmp_path, monkeypatch):
    for split in ("train", "dev", "test"):
        lines = [
            f'{n}\t90{n}.wav\t"Nee," {n}.\tnee {split} {n}\tn e e |\t8000\tMALE\n' for n in (1, 2)
        ]
        for tables, clips in (("metadata/af_za", "af_za"), ("hub/af_za", "hub/af_za/audio")):
            write(tmp_path / tables / f"{split}.tsv", "".join(lines))
            for n in (1, 2):
                speech(tmp_path / clips / split / f"90{n}.wav", seed=n + 2 * len(split))
    monkeypatch.setattr(fleurs, "parallel_map", lambda function, items, **_: map(function, items))
    expected = fleurs.prepare_single_fleurs_language(tmp_path / "af_za", language="af_za")["dev"]
    for tables in ("metadata", "hub"):
        corpus = Corpus(tmp_path / tables / "af_za/dev.tsv")
        agrees(corpus, **expected, fields=("language",))
        assert corpus[0]["raw_transcription"] == '"Nee," 1.'
    with pytest.raises(CorpusError, match="3 manifests"):
        Corpus(tmp_path / "hub/af_za")


def voxpopuli_table(path, rows):
    header = (
        "id_|session_id|start_time|end_time|vad|speaker_id|gender|split|original_text|normed_text"
    )
    lines = [
        f'x_{n}|20180101-PLENARY|{vad[0][0]}|{vad[-1][1]}|{vad}|{n}|male|{split}|"A | {n}."|a {n}'
        for n, (vad, split) in enumerate(rows)
    ]
    return write(path, gzip.compress("\n".join([header, *lines]).encode()))


def test_voxpopuli_sessions(tmp_path):
    speech(tmp_path / "raw_audios/en/2018/20180101-PLENARY_en.ogg", 2)
    splits = ["train", "dev", "test", "invalid", "train"]
    rows = [([[n / 4, n / 4 + 0.5]], split) for n, split in enumerate(splits)]
    path = voxpopuli_table(tmp_path / "transcribed_data/en/asr_en.tsv.gz", rows)
    expected = voxpopuli.prepare_voxpopuli(tmp_path, path.parent)["train"]
    for written in path.parent.glob("voxpopuli-*"):
        written.unlink()
    for source in (path, tmp_path):
        corpus = Corpus(source, subset="train")
        agrees(corpus, **expected, fields=("speaker", "language"))
        assert (corpus.ids[0], corpus[0]["raw_text"]) == ("20180101-PLENARY-x_0", "A | 0.")
    with pytest.raises(CorpusError, match="split='train'"):
        Corpus(path)


def test_voxpopuli_joins_the_stretches_of_speech(tmp_path):
    speech(tmp_path / "raw_audios/original/2018/20180101-PLENARY_original.ogg", 2)
    rows = [([[0.25, 0.5], [1.0, 1.5]], "train"), ([[1.5, 2.0]], "train")]
    voxpopuli_table(tmp_path / "transcribed_data/en/asr_en.tsv.gz", rows)
    dataset, whole = SpeechDataset(tmp_path), samples(4)
    assert dataset.corpus.durations.tolist() == [0.75, 0.5]
    np.testing.assert_array_equal(dataset[0]["audio"], np.r_[whole[4000:8000], whole[16000:24000]])
    np.testing.assert_array_equal(dataset[1]["audio"], whole[24000:])


def test_voxpopuli_clips(tmp_path):
    speech(tmp_path / "de/2018/20180101-PLENARY-x_0.ogg")
    header = "id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender\n"
    row = '20180101-PLENARY-x_0\t"Ja," bitte.\tja bitte\tNone\ttrain\tmale\n'
    corpus = Corpus(write(tmp_path / "de/asr_train.tsv", header + row))
    assert summary(corpus) == [("20180101-PLENARY-x_0", "ja bitte", None)]
    assert (corpus.languages, corpus[0]["raw_text"]) == (["de"], '"Ja," bitte.')


def test_aishell(tmp_path):
    root = tmp_path / "data_aishell"
    clips = {
        "train/S0002": "W0122",
        "train/S0003": "W0121",
        "dev/S0724": "W01",
        "test/S0764": "W02",
    }
    names = {f"BAC009{folder[-5:]}{end}": folder for folder, end in clips.items()}
    for seed, (name, folder) in enumerate(names.items()):
        speech(root / "wav" / folder / f"{name}.wav", seed=seed)
    lines = [f"{name} 而 对 {number}  \n" for number, name in enumerate(names)]
    write(root / "transcript/aishell_transcript_v0.8.txt", "".join(lines))
    expected = aishell.prepare_aishell(tmp_path)["train"]
    agrees(Corpus(root / "wav/train"), **expected, text=lambda text: text.replace(" ", ""))
    assert summary(Corpus(root / "wav/dev/S0724")) == [("BAC009S0724W01", "而 对 2", "S0724")]
    for source in (tmp_path, root / "wav", root / "transcript/aishell_transcript_v0.8.txt"):
        with pytest.raises(CorpusError, match="splits dev/, test/, train/"):
            Corpus(source)
    speech(root / "wav/train/S0002/BAC009S0002W0999.wav")
    with pytest.warns(FastioWarning, match="left out 1 audio files.*W0999"):
        assert len(Corpus(root / "wav/train")) == 2


def test_tedlium(tmp_path):
    for split in ("train", "dev"):
        for seed, talk in enumerate(["AlGore_2009", "Bono_2005"]):
            speech(tmp_path / f"legacy/{split}/sph/{talk}.sph", 1, seed)
            lines = [
                f"{talk} 1 inter_segment_gap 0 0.25 <o,,unknown> ignore_time_segment_in_scoring",
                f"{talk} 1 {talk} 0.25 0.5 <o,f0,male> i 'm {talk}",
                f"{talk} 1 {talk} 0.5 0.875 <NA> <unk> and {talk}",
            ]
            write(tmp_path / f"legacy/{split}/stm/{talk}.stm", "\n".join(lines))
    talks = sorted(tmp_path.glob("legacy/dev/stm/*"))
    # Lhotse needs another program for SPHERE files, so it is given the same samples as WAV.
    copies = {t.stem: speech(tmp_path / f".{t.stem}.wav", 1, seed) for seed, t in enumerate(talks)}
    recordings = {name: Recording.from_file(path) for name, path in copies.items()}
    expected = [entry for talk in talks for entry in tedlium._parse_stm_file(talk)]
    corpus = Corpus(tmp_path / "legacy/dev")
    agrees(corpus, recordings, expected)
    assert corpus.filtered_rows == 2
    with pytest.raises(CorpusError, match="several splits"):
        Corpus(tmp_path)


def test_the_two_sides_of_a_call(tmp_path):
    write_clip(tmp_path / "call.wav", channels=2)
    write(
        tmp_path / "all.stm", ';; LABEL "O"\ncall A ann 0 0.25 hello\ncall B bo 0 0.25 <unk> hi\n'
    )
    corpus = Corpus(tmp_path)
    assert (corpus.texts, corpus.speakers) == (["hello", "<unk> hi"], ["ann", "bo"])
    for row in range(2):
        np.testing.assert_array_equal(heard(corpus, row), samples(0.25, channels=2)[:, row])


def test_peoples_speech(tmp_path):
    names = [f"talk/talk_0000{n}.flac" for n in range(2)]
    lists = {"duration_ms": [500, 500], "label": ["first", "second"], "name": names}
    for form in ("loose", "packed"):
        write_lines(
            tmp_path / form / "train/clean.json", [{"identifier": "talk", "training_data": lists}]
        )
    (tmp_path / "packed/train/clean").mkdir()
    for seed, name in enumerate(names):
        clip = speech(tmp_path / "loose/train/clean" / name, seed=seed)
        write_tar(tmp_path / f"packed/train/clean/clean_00000{seed}.tar", {name: clip.read_bytes()})
    expected = peoples_speech._prepare_subset("train/clean", tmp_path / "loose")
    for source in ("loose", "packed", "packed/train/clean.json"):
        agrees(Corpus(tmp_path / source), *expected, fields=("id",))


@pytest.mark.parametrize("place", ["audio/00000000", "audio", "audio/00000000.tar.gz"])
def test_yodas2(tmp_path, place):
    root = tmp_path / "data/en000"
    ends = {
        "00000-00000025-00000050": "one",
        "00001-00000050-00000050": "",
        "00002-00000075-00000300": "two",
    }
    texts = {f"Y-a_b-{end}": text for end, text in ends.items()}
    write(root / "text/00000000.json", json.dumps([{"audio_id": "Y-a_b", "text": texts}]))
    write(root / "duration/00000000.txt", "Y-a_b 1.0\n")
    (root / "audio").mkdir()
    if place.endswith(".gz"):
        write_tar(root / place, {"./Y-a_b.wav": encoded(1)}, "w:gz")
    else:
        write_clip(root / place / "Y-a_b.wav", 1)
    for source in (tmp_path, root / "text/00000000.json"):
        corpus = Corpus(source)
        assert (corpus.texts, corpus.languages) == (["one", "two"], ["en", "en"])
        np.testing.assert_array_equal(heard(corpus, 0), samples(1)[2000:4000])
        np.testing.assert_array_equal(heard(corpus, 1), samples(1)[6000:])


def test_yodas(tmp_path):
    name = "Y1-00000-00000716-00000741"
    write(tmp_path / "text/00000000.txt", f"{name} some words\n")
    write(tmp_path / "duration/00000000.txt", f"{name} 0.25\n")
    write_clip(tmp_path / f"audio/00000000/{name}.wav")
    corpus = Corpus(tmp_path)
    assert summary(corpus) == [(name, "some words", None)]
    np.testing.assert_array_equal(heard(corpus, 0), samples(0.25))


def test_hifitts2(tmp_path):
    rows = [
        {"audio_filepath": f"1/9/{n}.flac", "speaker": "1", "set": split, "text": split}
        for n, split in enumerate(["train", "test_seen"])
    ]
    write_lines(tmp_path / "manifest_22khz.json", rows)
    cuts = [{"audio_filepath": row["audio_filepath"], "offset": 0, "duration": 1} for row in rows]
    write_lines(
        tmp_path / "chapters_22khz.json", [{"chapter_filepath": "1/9.mp3", "utterances": cuts}]
    )
    for row in rows:
        write_clip(tmp_path / "audio_22khz" / row["audio_filepath"])
    assert summary(Corpus(tmp_path, subset="train")) == [("0", "train", "1")]
    with pytest.raises(CorpusError, match="splits 'train', 'test_seen'"):
        Corpus(tmp_path / "manifest_22khz.json")


def test_granary(tmp_path):
    for seed, task in enumerate(["asr_only", "ast"]):
        row = {"utt_id": task, "audio": {"bytes": encoded(0.25, seed), "path": None}, "lang": "de"}
        row |= {"duration": 0.25, "text": "Ja.", "original_audio_offset": 0.125}
        path = write(tmp_path / f"data/de000/{task}/00000000.parquet", "")
        pq.write_table(pa.Table.from_pylist([row]), path)
    corpus = Corpus(tmp_path)
    assert (corpus.ids, corpus.texts, corpus.languages) == (
        ["asr_only", "ast"],
        ["Ja."] * 2,
        ["de"] * 2,
    )
    np.testing.assert_array_equal(heard(corpus, 1), samples(0.25, 1))
