"""Corpora as people really lay them out open whole."""

import io
import json
import subprocess
import warnings

import av
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fastio import Corpus, Loader, SpeechDataset
from fastio.errors import CorpusError, FastioWarning, SettingError
from tests.corpus.helpers import (
    RATE,
    encoded,
    heard,
    samples,
    write,
    write_clip,
    write_lines,
    write_tar,
)

TEXTS = ['He said, "Go on."', "Then: nothing (at all)", "It is 9 o'clock"]


def check(corpus, texts=TEXTS):
    assert corpus.texts == texts
    for row in range(len(texts)):
        np.testing.assert_array_equal(heard(corpus, row), samples(0.25, row))
    return corpus


def clips(folder, pattern="wav/a{}.wav"):
    return [write_clip(folder / pattern.format(n), seed=n) for n in range(3)]


def lines(form, texts=TEXTS):
    escaped = [text.replace('"', '\\"') for text in texts]
    rows = enumerate(zip(texts, escaped, strict=True))
    return "".join(form.format(n=n, text=text, escaped=other) + "\n" for n, (text, other) in rows)


LISTS = {
    "VIVOS": ("prompts.txt", "a{n} {text}", "waves/SPK{0}/a{0}.wav"),
    "VoxForge": ("etc/PROMPTS", "ann-20100101-xyz/mfc/a{n} {text}", "flac/a{}.flac"),
    "ARCTIC": ("etc/txt.done.data", '( a{n} "{escaped}" )', "wav/a{}.wav"),
    "ESD": ("0011.txt", "0011_00{n}\t{text}\tAngry", "Angry/0011_00{}.wav"),
    "AISHELL-3": ("content.txt", "a{n}.wav\t{text}", "wav/SSB{0}/a{0}.wav"),
    "Sphinx": ("etc/an4.transcription", "<s> {text} </s> (a{n})", "wav/ann/a{}.wav"),
    "NIST": ("all.trn", "{text} (a{n})", "a{}.wav"),
    "colon": ("notes", "a{n}:{text}", "a{}.wav"),
    "colon and space": ("notes.md", "a{n}.wav: {text}", "a{}.wav"),
    "equals": ("lines.ini", "a{n}={text}", "a{}.wav"),
    "quoted": ("list.dat", '"a{n}.wav" "{escaped}"', "a{}.wav"),
    "pipes": ("transcripts/all.txt", "a{n}|{text}", "audio/x/y/a{}.flac"),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_that_names_the_clips_is_read(tmp_path, name):
    file, form, pattern = LISTS[name]
    clips(tmp_path, pattern)
    write(tmp_path / "README", "Listen to a0.wav first.\nIt was recorded in 2010.\n")
    write(tmp_path / "genders.txt", "SPK0 f\nSPK1 m\nSPK2 m\n")
    path = write(tmp_path / file, lines(form))
    assert check(Corpus(tmp_path)).speakers is None
    check(Corpus(path))
    check(
        Corpus(
            write(tmp_path.with_name(f"{tmp_path.name}-list") / "l", path.read_text()),
            audio_root=tmp_path,
        )
    )
    assert Corpus(tmp_path, columns={"text": None}).texts == [""] * 3


def test_a_list_beats_phone_labels_and_a_list_of_speakers(tmp_path):
    clips(tmp_path)
    for n in range(3):
        write(tmp_path / f"lab/a{n}.lab", "#\n0.1 125 pau\n0.2 125 hh\n")
    write(tmp_path / "etc/who", "a0 ann\na1 ann\na2 bob\n")
    write(tmp_path / "etc/txt.done.data", lines('( a{n} "{escaped}" )'))
    check(Corpus(tmp_path))


def test_submissions_whose_clips_share_their_names(tmp_path):
    for user in ("ann", "bob"):
        clips(tmp_path / user)
        write(tmp_path / user / "etc/PROMPTS", lines(user + "/mfc/a{n} {text}"))
    corpus = Corpus(tmp_path)
    assert corpus.texts == TEXTS * 2
    assert [row.path for row in corpus][2:4] == [
        f"{tmp_path}/ann/wav/a2.wav",
        f"{tmp_path}/bob/wav/a0.wav",
    ]


def test_a_line_of_another_form_is_named(tmp_path):
    path = write(tmp_path / "list", lines('( a{n} "{escaped}" )') + "( a3 open\n")
    with pytest.raises(CorpusError, match="line 4: expected a line like those before"):
        Corpus(path)


def test_thchs30(tmp_path):
    for n in range(3):
        write(tmp_path / f"data/a{n}.wav.trn", f"绿 是 {n}\nlv4 shi4\nl v4 sh ix4\n")
        write(tmp_path / f"train/a{n}.wav.trn", f"../data/a{n}.wav.trn\n")
    for folder in ("data", "train"):
        clips(tmp_path / folder, "a{}.wav")
        corpus = check(Corpus(tmp_path / folder), [f"绿 是 {n}" for n in range(3)])
        assert corpus[0]["pinyin"] == "lv4 shi4"


def test_ids_are_matched_whatever_their_extensions(tmp_path):
    for n, suffix in enumerate(["wav", "flac", "WAV"]):
        write_clip(tmp_path / f"wavs/a{n}.{suffix}", seed=n)
    check(Corpus(write(tmp_path / "metadata.csv", lines("a{n}|{text}"))))


def test_ids_of_tables_and_json_are_matched_too(tmp_path):
    clips(tmp_path, "wav/S{0}/a{0}.flac")
    check(Corpus(write(tmp_path / "m.tsv", "id\ttext\n" + lines("a{n}\t{text}"))))
    rows = [{"utt": f"a{n}", "text": text} for n, text in enumerate(TEXTS)]
    check(Corpus(write_lines(tmp_path / "m.json", rows), columns={"path": "utt"}))


def test_a_missing_clip_is_not_replaced_by_a_namesake(tmp_path):
    clips(tmp_path, "wavs/a{}.wav")[1].unlink()
    write_clip(tmp_path / "backup/a1.wav")
    corpus = Corpus(write(tmp_path / "list.txt", lines("a{n}|{text}")))
    assert corpus[1].path == f"{tmp_path}/wavs/a1.wav"
    with pytest.warns(FastioWarning, match="the audio is not at"):
        Corpus(write(tmp_path / "list.txt", "test/a1.wav|Some words\n"))


def test_every_fourth_file_missing_is_not_all_missing(tmp_path):
    rows = [{"path": f"{n}.wav", "text": "a"} for n in range(400)]
    for n in range(400):
        if n % 4:
            write_clip(tmp_path / f"{n}.wav")
    corpus = Corpus(write_lines(tmp_path / "m.json", rows))
    assert not corpus.table.provenance.audio_is_missing
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FastioWarning)
        loader = Loader(SpeechDataset(corpus, on_error="skip"), batch_size=100)
        assert sum(len(batch["audio"]) for batch in loader) == 300


def transcoded(container, codec):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples(0.5)[None], "fltp", "mono")
        frame.rate = RATE
        output.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def test_every_file_that_decodes_is_a_row(tmp_path):
    files = {
        "a.3gp": transcoded("3gp", "aac"),
        "b.mkv": transcoded("matroska", "aac"),
        "c.mov": transcoded("mov", "aac"),
        "d.wv": transcoded("wv", "wavpack"),
        "e.ulaw": transcoded("mulaw", "pcm_mulaw"),
        "f.take1": encoded(0.5),
        "g": encoded(0.5),
    }
    for name, content in files.items():
        write(tmp_path / name, content)
        write(tmp_path / f"{name[0]}.txt", f"Clip {name[0]}")
    write(tmp_path / "model.bin", bytes(range(256)))
    corpus = Corpus(tmp_path)
    assert corpus.texts == [f"Clip {name[0]}" for name in files]
    np.testing.assert_allclose(corpus.durations, 0.5, atol=0.2)
    assert Corpus(tmp_path / "f.take1").texts == ["Clip f"]

    write(tmp_path / "model.txt", "Words")
    with pytest.raises(CorpusError, match=r"model\.bin has a transcript, but is no audio"):
        Corpus(tmp_path)


@pytest.mark.parametrize("first", [{}, {"offset": None}])
def test_a_first_segment_without_an_offset(tmp_path, first):
    write_clip(tmp_path / "talk.wav", 3)
    write_clip(tmp_path / "other.wav", 2)
    rows = [
        {"path": "talk.wav", "text": "a", "duration": 1} | first,
        {"path": "other.wav", "text": "b", "duration": 1.9},
        {"path": "talk.wav", "text": "c", "duration": 2, "offset": 1},
        {"path": "talk.wav", "text": "a c", "duration": 3},
    ]
    corpus = Corpus(write_lines(tmp_path / "m.json", rows))
    assert [row.offset for row in corpus] == [0, None, 1, None]
    np.testing.assert_array_equal(heard(corpus, 0), samples(3)[:RATE])
    table = "path,text,offset,duration\ntalk.wav,a,,1\ntalk.wav,b,1,2\n"
    assert Corpus(write(tmp_path / "m.csv", table))[0].offset == 0

    for unclear in ({"duration": 0.5}, {"duration": 2}, {}):
        more = {"path": "talk.wav", "text": "d"} | unclear
        with pytest.raises(CorpusError, match="has no offset, but other rows are segments"):
            Corpus(write_lines(tmp_path / "m.json", [*rows, more]))


def test_a_whole_recording_beside_its_segments(tmp_path):
    write_clip(tmp_path / "talk.wav", 3)
    parts = [
        {"path": "talk.wav", "text": "Go on,", "offset": 0, "duration": 1},
        {"path": "talk.wav", "text": "He said.", "offset": 1, "duration": 2},
    ]

    def beside(**row):
        return Corpus(write_lines(tmp_path / "m.json", [{"path": "talk.wav"} | row, *parts]))

    np.testing.assert_array_equal(heard(beside(text="Go on, he said"), 0), samples(3))
    with pytest.raises(CorpusError, match="or an offset of 0 alone if it is the whole file"):
        beside(text="Go on")
    np.testing.assert_array_equal(heard(beside(text="Go on", offset=0), 0), samples(3))


ANNOTATIONS = {
    "TextGrid": '"ooTextFile" "TextGrid" 0 1 <exists> 1 "IntervalTier" "phones" 0 1 1 0 1 "a"',
    "rttm": "SPEAKER a{n} 1 0.00 0.25 <NA> <NA> ann <NA> <NA>\n",
}


@pytest.mark.parametrize("ending", ANNOTATIONS)
@pytest.mark.parametrize("folder", ["wav", "aligned"])
def test_annotations_are_no_transcripts(tmp_path, ending, folder):
    clips(tmp_path)
    for n in range(3):
        write(tmp_path / folder / f"a{n}.{ending}", ANNOTATIONS[ending].format(n=n))
    check(corpus := Corpus(tmp_path, columns={"text": None}), [""] * 3)
    assert all(row.intervals(*corpus.tracks) for row in corpus)

    for n, suffix in enumerate(["lab", "txt", "lab"]):
        write(tmp_path / f"wav/a{n}.{suffix}", TEXTS[n])
    check(Corpus(tmp_path))


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("all.rttm", ANNOTATIONS["rttm"].strip()),
        ("utt2spk", "a{n} ann"),
        ("MD5SUMS", "d41d8cd98f00b204e9800998ecf8427{n}  a{n}.wav"),
        ("convert.sh", "sox a{n}.mp3 -r 8000 a{n}.wav"),
        ("ffmpeg.log", "Converted a{n}.wav without errors"),
        ("index.html", '<a href="a{n}.wav">a{n}.wav</a> 4 KB today'),
        ("a0.wav.md5", "d41d8cd98f00b204e9800998ecf8427e  a0.wav"),
    ],
)
def test_other_files_that_name_the_clips_hold_no_transcripts(tmp_path, name, form):
    clips(tmp_path, "a{}.wav")
    write(tmp_path / name, lines(form))
    check(Corpus(tmp_path), [""] * 3)


def test_a_list_of_labels_does_not_replace_the_clips_own_transcripts(tmp_path):
    clips(tmp_path, "a{}.wav")
    write(tmp_path / "who", lines("a{n} ann"))
    for n in range(2):
        write(tmp_path / f"a{n}.txt", TEXTS[n])
    with pytest.warns(FastioWarning, match="1 of 3 rows have no transcript"):
        check(Corpus(tmp_path), [*TEXTS[:2], ""])


@pytest.mark.parametrize("name", ["tokenizer.model", "README.odt"])
def test_a_model_or_document_beside_its_text_is_no_clip(tmp_path, name):
    clips(tmp_path, "wavs/a{}.wav")
    write(tmp_path / "metadata.csv", lines("a{n}|{text}"))
    write(write(tmp_path / name, bytes(range(256))).with_suffix(".txt"), "Some words")
    check(Corpus(tmp_path))


def test_a_column_of_text_files(tmp_path):
    clips(tmp_path, "u {}.wav")
    for n, text in enumerate(TEXTS):
        write(tmp_path / f"u{n}.txt", text)
        write(tmp_path / f"u {n}.lab", text)
    path = write(tmp_path / "list.csv", lines("u {n}.wav,u{n}.txt"))
    check(Corpus(path))
    check(Corpus(path, columns={"path": 0, "text": 1}))
    rows = [{"path": f"u {n}.wav", "label": f"u {n}.lab"} for n in range(3)]
    check(Corpus(write_lines(tmp_path / "m.json", rows), columns={"text": "label"}))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "m.parquet")
    check(Corpus(tmp_path / "m.parquet", columns={"text": "label"}))


@pytest.mark.parametrize("form", ["a{0}.wav|{1}|{2}", "a{0}.wav|{2}|{1}"])
@pytest.mark.parametrize(
    "labels", ["angry sad angry", "male female male", "clean noisy clean", "Happy Sad Contempt"]
)
def test_a_label_is_no_speaker(tmp_path, form, labels):
    clips(tmp_path)
    rows = zip(range(3), TEXTS, labels.split(), strict=True)
    corpus = check(
        Corpus(write(tmp_path / "list.txt", "\n".join(form.format(*row) for row in rows)))
    )
    assert corpus.speakers is None
    assert corpus.extra_values(corpus.extra_columns[0], [0, 1, 2]) == labels.split()


def test_a_last_column_is_a_speaker_on_evidence(tmp_path):
    clips(tmp_path)

    def listed(*labels):
        rows = (f"a{n}.wav|{TEXTS[n]}|{label}\n" for n, label in enumerate(labels))
        return write(tmp_path / "list.txt", "".join(rows))

    assert Corpus(listed("p225", "p226", "p225")).speakers == ["p225", "p226", "p225"]
    with pytest.raises(CorpusError, match="cannot tell which"):
        Corpus(listed("news", "sport", "news"))
    with pytest.raises(CorpusError, match="choose one with split='train'"):
        Corpus(listed("train", "test", "train"))
    assert Corpus(tmp_path / "list.txt", split="test").ids == ["a1"]


def test_wenet_spans_in_a_script(tmp_path):
    write_clip(tmp_path / "talk.wav", 3)
    write(tmp_path / "wav.scp", "u0 talk.wav,0.5,2\nu1 talk.wav,2,3\n")
    write(tmp_path / "text", "u0 One\nu1 Two\n")
    corpus = Corpus(tmp_path)
    assert [(row.id, row.offset, row.duration) for row in corpus] == [
        ("u0", 0.5, 1.5),
        ("u1", 2, 1),
    ]


def test_parquet_files_named_tar(tmp_path, cache):
    for n, text in enumerate(TEXTS):
        row = {"utt": f"u{n}", "wav": "/gone.wav", "audio_data": encoded(0.25, n), "text": text}
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / f"parquet_00000000{n}.tar")
        write(tmp_path / f"utt2parquet_00000000{n}.json", json.dumps({f"u{n}": "parquet.tar"}))
    write(tmp_path / "data.list", lines("parquet_00000000{n}.tar"))
    check(Corpus(tmp_path / "parquet_000000000.tar"), TEXTS[:1])
    for source in (tmp_path, tmp_path / "data.list", f"{tmp_path}/*.tar"):
        check(Corpus(source))
    with pytest.raises(CorpusError, match="not a tar"):
        Corpus(tmp_path / "parquet_000000000.tar", format="webdataset")


def test_arrow_files(tmp_path):
    from datasets import Dataset
    from datasets.arrow_writer import ArrowWriter

    def save(texts):
        with ArrowWriter(path=str(tmp_path / "f5/raw.arrow"), writer_batch_size=2) as writer:
            for path, text in zip(clips(tmp_path), texts, strict=True):
                writer.write({"audio_path": str(path), "text": text, "duration": 0.25})
            writer.finalize()
        return tmp_path / "f5/raw.arrow"

    write(tmp_path / "f5/duration.json", '{"duration": [0.25, 0.25, 0.25]}')
    write(tmp_path / "f5/vocab.txt", " \na\nb\n")
    check(Corpus(save(TEXTS)))
    check(Corpus(save(list(map(list, TEXTS))).parent))
    with pytest.raises(CorpusError, match="such as pinyin"):
        Corpus(save([[" ", "ni3"]] * 3))
    with pytest.raises(CorpusError, match="cannot be read as Arrow"):
        Corpus(write(tmp_path / "cut.arrow", save(TEXTS).read_bytes()[:-60]))

    table = pa.table({"path": list(map(str, clips(tmp_path))), "text": TEXTS})
    pyarrow.feather.write_feather(table, tmp_path / "m.feather")
    check(Corpus(tmp_path / "m.feather"))
    audio = [encoded(0.25, n) for n in range(3)]
    Dataset.from_dict({"audio": audio, "text": TEXTS}).save_to_disk(tmp_path / "saved")
    check(Corpus(f"{tmp_path}/saved/*.arrow"))


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.large_list(pa.uint8())])
def test_audio_as_a_list_of_bytes(tmp_path, kind):
    audio = [np.frombuffer(encoded(0.25, n), kind.value_type.to_pandas_dtype()) for n in range(3)]
    codes = pa.array([[1, 2]] * 3, kind)
    table = pa.table({"text": TEXTS, "audio_bytes": pa.array(audio, kind), "codes": codes})
    pq.write_table(table, tmp_path / "part-0.parquet")
    corpus = check(Corpus(tmp_path))
    assert (corpus.durations.tolist(), corpus[0]["codes"].tolist()) == ([0.25] * 3, [1, 2])


def test_nemo_shards_in_another_codec(tmp_path):
    write_tar(
        tmp_path / "audio_0.tar", {f"x.{n}.flac": encoded(0.25, n, format="FLAC") for n in range(3)}
    )
    rows = [{"audio_filepath": f"x.{n}.wav", "text": t, "shard_id": 0} for n, t in enumerate(TEXTS)]
    check(Corpus(write_lines(tmp_path / "tarred_audio_manifest.json", rows)))


@pytest.mark.parametrize("blocks", [4096, 10_000])
def test_a_tar_with_large_records(tmp_path, blocks):
    clips(tmp_path / "in", "a{}.wav")
    for n, text in enumerate(TEXTS):
        write(tmp_path / f"in/a{n}.txt", text)
    command = ["tar", "-b", str(blocks), "--sort=name", "-cf", "../s.tar", "."]
    subprocess.run(command, cwd=tmp_path / "in", check=True)
    with pytest.warns(FastioWarning, match="large record size"):
        check(Corpus(tmp_path / "s.tar"))
    write(tmp_path / "s.tar", (tmp_path / "s.tar").read_bytes() + bytes(10240))
    with pytest.raises(CorpusError, match="after the end mark"):
        Corpus(tmp_path / "s.tar")


def test_columns_that_only_share_a_roles_name(tmp_path):
    [path, *_] = clips(tmp_path)
    rows = [{"path": path, "text": "a", "channel": name} for name in (None, "BBC Radio 4", "24")]
    corpus = Corpus.from_records(rows)
    assert [(row.channel, row["channel"]) for row in corpus][1:] == [
        (None, "BBC Radio 4"),
        (None, "24"),
    ]
    with pytest.raises(CorpusError, match="'channel' is 'left'"):
        Corpus.from_records([{"path": path, "text": "a", "channel": "left"}])
    for name in ("durations", "duration", "seconds", "starts", "start"):
        [row] = Corpus.from_records([{"path": path, "text": "a", name: [85, 4]}])
        assert (row[name].tolist(), row.offset, row.duration) == ([85, 4], None, 0.25)


def test_audio_files_as_the_source(tmp_path):
    paths = clips(tmp_path, "s{0}/test_{0}.wav")
    for path, text in zip(paths, TEXTS, strict=True):
        write(path.with_suffix(".txt"), text)
    for source in (paths, set(paths), f"{tmp_path}/*/*.wav", tmp_path.glob("*/*.wav")):
        check(Corpus(source))
    assert Corpus(paths[::-1]).texts == TEXTS[::-1]
    assert len(SpeechDataset(str(paths[0]))[0]["audio"]) == RATE // 4
    with pytest.raises(CorpusError, match="does not exist"):
        Corpus([*paths, tmp_path / "gone.wav"])


def test_a_cut_set_as_the_source(tmp_path):
    from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

    recordings = RecordingSet(list(map(Recording.from_file, clips(tmp_path))))
    said = [SupervisionSegment(f"s{n}", f"a{n}", 0, 0.25, text=t) for n, t in enumerate(TEXTS)]
    cuts = CutSet.from_manifests(recordings, SupervisionSet(said))
    assert check(Corpus(cuts)).ids == list(cuts.ids)
    cuts.to_file(tmp_path / "cuts.jsonl.gz")
    check(Corpus(CutSet.from_jsonl_lazy(tmp_path / "cuts.jsonl.gz").filter(lambda cut: True)))
    assert Corpus(cuts.pad(duration=1)).durations.tolist() == [1] * 3
    check(Corpus(recordings), [""] * 3)
    with pytest.raises(SettingError, match="applies only to files"):
        Corpus(cuts, format="lhotse")


def test_a_range_that_names_nothing(tmp_path):
    for name in ("a-0", "a-1", "b-0", "b-1"):
        write_lines(tmp_path / f"{name}.json", [{"path": str(clips(tmp_path)[0]), "text": "a"}])
    with pytest.raises(CorpusError, match="ranges must name 1 to"):
        Corpus([f"{tmp_path}/a-{{0..1}}.json", f"{tmp_path}/b-{{1..0}}.json"])


def test_durations_that_a_spreadsheet_wrote_in_thousands(tmp_path):
    write(tmp_path / "clip_durations.tsv", "clip\tduration[ms]\na.mp3\t2,500\n")
    with pytest.raises(CorpusError, match=r"line 2: .* may be in thousands"):
        Corpus(write(tmp_path / "train.tsv", "client_id\tpath\tsentence\nann\ta.mp3\tWords\n"))
