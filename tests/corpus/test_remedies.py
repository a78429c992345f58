"""Whatever a refusal tells the user to do works."""

import ast
import bz2
import gzip
import json
import os
import re
import shutil
import subprocess
import tarfile
import warnings
import zipfile
from pathlib import Path

import datasets
import lhotse
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fastio import Corpus, Limits
from fastio.errors import FastioError, FastioWarning
from tests.corpus.helpers import encoded, write, write_clip, write_lines, write_tar

CLIP = encoded(3)
ONE, TWO = ["One two"], ["One two", "Three four"]


@pytest.fixture(autouse=True)
def in_a_folder_of_clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a0.wav", "a1.wav"):
        write(Path(name), CLIP)


def files(**contents):
    """A double underscore is a slash, and a single one a dot. Gives the first."""
    paths = [Path(name.replace("__", "/").replace("_", ".")) for name in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        write(path, content)
    return paths[0]


def lines(*rows):
    return write_lines(Path("m.json"), rows)


def parquet(*rows):
    pq.write_table(pa.Table.from_pylist(list(rows)), "m.parquet", compression="zstd")
    return "m.parquet"


def tar(mode="w", **members):
    return write_tar(Path("s.tar"), {k.replace("_", "."): v for k, v in members.items()}, mode)


def row(**fields):
    return {"path": "a0.wav", "text": "One two"} | fields


def refusal(source, **options):
    with pytest.raises((FastioError, FastioWarning)) as caught:
        Corpus(source, **options)
    return str(caught.value)


def offered(message, blank):
    """The arguments in a message. `blank` is what the user would put for NAME or FOLDER."""
    message = re.sub(r"\b(NAME|FOLDER|ENDING)\b", lambda _: repr(blank), message)
    for found in re.findall(r"(?:columns=| or )(\{.*?\})", message):
        yield {"columns": ast.literal_eval(found)}
    for name, value in re.findall(
        r"\b(split|subset|audio_root|encoding|allow_commands)=('.*?'|True)", message
    ):
        yield {name: ast.literal_eval(value)}
    if "timed=False" in message:
        yield {"timed": False}
    for names in re.findall(r"limits=Limits\((.*?)\)", message):
        yield {"limits": Limits(**dict.fromkeys(re.findall(r"(\w+)=", names), 1 << 30))}


def case(name, make, texts=ONE, blank=None, **options):
    return pytest.param(make, options, blank, texts, id=name)


@pytest.mark.parametrize(
    ("make", "options", "blank", "texts"),
    [
        case(
            "two readings", lambda: files(m_txt="a0.wav|One two|news\na1.wav|Three four|sport"), TWO
        ),
        case("no layout", lambda: files(m_txt="a0.wav|One two|b c d.|e|f g h!")),
        case(
            "times", lambda: files(m_txt="a0.wav|0.5|1.5|One two\na0.wav|1.5|1.7|Three four"), TWO
        ),
        case("spaces", lambda: files(m_txt="a0 0.5 1.5 One two")),
        case(
            "a later sentence",
            lambda: files(m_txt="a0.wav|7|One two\n" * 9000 + "a0.wav|So, then.|One two"),
            ONE * 9001,
        ),
        case("no path", lambda: files(m_csv="take,text\na0,One two"), blank="take"),
        case("no path in JSON", lambda: lines({"n": "a0", "text": "One two"}), blank="n"),
        case("no text", lambda: files(m_csv="path,says\na0.wav,One two"), blank="says"),
        case("no audio", lambda: files(x__m_txt="old/b.wav|One two", y__b_wav=CLIP), blank="y"),
        case(
            "namesakes", lambda: files(x__m_txt="b0|One two", x__p__b0_wav=CLIP, x__q__b0_wav=CLIP)
        ),
        case("splits", lambda: lines(row(split="train"), row(split="test"))),
        case("subsets", lambda: lines(row(subset="XL"), row(subset="DEV"))),
        case("blank split", lambda: lines(row(split=""), row(split="dev"))),
        case("not a number", lambda: lines(row(duration="long"))),
        case("not a start", lambda: lines(row(start="2021-03-04"))),
        case("not a channel", lambda: lines(row(channel=99999))),
        case("a side", lambda: lines(row(channel="left"))),
        case("frames", lambda: lines(row(start_frame=1, end_frame=9))),
        case("disputed", lambda: lines(row(start=1, end=2, duration=1.5))),
        case(
            "two starts",
            lambda: lines({"audio": {"path": "a0.wav", "start": 1}, "start": 2, "text": "One two"}),
        ),
        case(
            "other names", lambda: lines(row(a=0.5, b=1), row(a=1, b=1.5, text="Three four")), TWO
        ),
        case(
            "cut or not",
            lambda: lines(
                row(start=1, end=2), row(path="a1.wav", start=5, end=8, text="Three four")
            ),
            TWO,
        ),
        case(
            "a translation",
            lambda: files(m_tsv="audio\tn_frames\tsrc_text\ttgt_text\na0.wav\t9\tOne two\tEins"),
        ),
        case("a command", lambda: files(wav_scp="a cat a0.wav |", text="a One two")),
        case("cp1252", lambda: files(m_txt="a0.wav|Café".encode("cp1252")), ["Café"]),
        case("cp1252 in a shard", lambda: tar(a_wav=CLIP, a_txt="Café".encode("cp1252")), ["Café"]),
        case(
            "two audio columns",
            lambda: parquet({"x": CLIP, "y": CLIP, "text": "One two"}),
            blank="y",
        ),
        case(
            "embedded span",
            lambda: parquet({"audio": CLIP, "start": 1, "end": 2, "text": "One two"}),
        ),
        case("an odd ending", lambda: tar(a_dat=b"not audio yet", a_txt="One two"), blank="dat"),
        case("two clips", lambda: tar(a_x_wav=CLIP, a_y_wav=CLIP, a_txt="One two")),
        case(
            "an unknown sidecar", lambda: files(a0_ort="One two", a1_ort="Three four").parent, TWO
        ),
        case("subtitles", lambda: files(a0_srt="1\n0:01 --> 0:02\nOne\n\n2").parent, ["", ""]),
        case("timed labels", lambda: files(a0_lab="0.0 1.0 a\n1.0 2.0 b").parent, ["", ""]),
        case("a stray table", lambda: files(notes_csv="x,y\n1,2").parent, ["", ""]),
        case(
            "an unknown list",
            lambda: files(notes="the first, a0 ; it is\nthen, a1 ; so").parent,
            ["", ""],
        ),
        case("a long line", lambda: lines(row()), limits=Limits(max_line_bytes=20)),
        case(
            "a long member",
            lambda: tar(a_wav=CLIP, a_txt="One two"),
            limits=Limits(max_line_bytes=4),
        ),
        case(
            "gzip",
            lambda: files(m_gz=gzip.compress(b"a0.wav|One two")),
            limits=Limits(max_decompressed_bytes=9),
        ),
        case(
            "tar.gz",
            lambda: tar("w:gz", a_wav=CLIP, a_txt="One two"),
            limits=Limits(max_decompressed_bytes=9999),
        ),
        case(
            "parquet",
            lambda: parquet(row(x="x" * 99999)),
            limits=Limits(max_decompressed_bytes=9999),
        ),
        case(
            "many keys",
            lambda: lines(*(row(**{f"k{n}": 1}) for n in range(9))),
            ONE * 9,
            limits=Limits(max_optional_keys=4),
        ),
    ],
)
def test_every_argument_that_is_offered(make, options, blank, texts):
    message = refusal(source := make(), **options)
    results = []
    for remedy in offered(message, blank):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*no transcripts found")
            results.append(Corpus(source, **options | remedy).texts)
    assert texts in results, message


def test_what_to_pass_in_place_of_a_folder():
    files(x__a_txt="../a0.wav|One two", x__b_txt="../a1.wav|Three four")
    assert "a list of them to join them" in refusal("x")
    assert Corpus(["x/a.txt", "x/b.txt"]).texts == Corpus("x/*.txt").texts == TWO

    files(y__p__m_txt="../../a0.wav|One two", y__q__m_txt="../../a0.wav|One two")
    assert "pass the one that you want" in refusal("y")
    assert Corpus("y/p").texts == ONE

    files(z__m_txt="b.wav|One two", z__b_wav=CLIP, z__more__c_wav=CLIP, z__more__c_txt="Three four")
    first = re.search(r"pass '(.*?)' to read only that, or a list", refusal("z"))[1]
    assert (Corpus(first).texts, Corpus([first, "z/more"]).texts) == (ONE, TWO)

    files(w__train__a_wav=CLIP, w__test__a_wav=CLIP)
    assert "several splits" in refusal("w")
    assert "pass the split's own folder" in refusal("w", split="train")
    assert "a pattern for the one that you want, or a list" in refusal("w/*")
    assert (len(Corpus("w/tr*")), len(Corpus(["w/train", "w/test"]))) == (1, 2)

    files(v__list_dat="../a0.wav|One two")
    assert "pass the file" in refusal("v", format="vits")
    assert Corpus("v/list.dat", format="vits").texts == ONE
    assert "format='filelist'" in refusal("v/list.dat", format="csv")
    assert Corpus("v/list.dat", format="filelist").texts == ONE


@pytest.mark.parametrize(
    "document",
    [
        {"talks": {"t1": {"media": ["a0.wav"], "turns": [{"said": "One two"}]}}},
        [{"path": "a0.wav", "text": {"en": "One two"}}],
        [{"path": "a0.wav", "labels": {"said": "One two"}}],
        {"a0": "One two", "a1": "Three four"},
        {"version": 2, "data": {"items": [{"path": "a0.wav"}]}},
    ],
)
def test_json_that_no_reader_knows_points_to_records(document):
    message = refusal(files(m_json=json.dumps(document)))
    assert "Corpus.from_records" in message
    assert "columns={'path'" not in message
    assert Corpus.from_records([row()]).texts == ONE


def test_objects_that_are_no_source():
    assert "use Corpus.from_records" in refusal([row()])
    frame = pd.DataFrame([row()])
    assert "Corpus.from_records(frame.to_dict('records'))" in refusal(frame)
    assert Corpus.from_records(frame.to_dict("records")).texts == ONE

    dataset = datasets.Dataset.from_list([row()])
    both = datasets.DatasetDict(train=dataset, test=dataset)
    assert "dataset['train']" in refusal(both)
    changed = dataset.with_transform(dict)
    assert "with_format(None)" in refusal(changed)
    dataset.save_to_disk("saved")
    assert "datasets.load_from_disk" in refusal("saved")
    stream = datasets.load_dataset("parquet", data_files=parquet(row()), streaming=True)["train"]
    pattern = re.search(r"pass '(.*?)' in its place", refusal(stream))[1]
    for source in (
        both["train"],
        changed.with_format(None),
        datasets.load_from_disk("saved"),
        pattern,
    ):
        assert Corpus(source).texts == ONE


@pytest.mark.parametrize(
    ("bad", "advice", "mended"),
    [
        (
            'path,text\na0.wav,"Yes," he said',
            '"""Yes,"" he said"',
            'path,text\na0.wav,"""Yes,"" he said"',
        ),
        (
            "path;text;start_ms\na0.wav;a;1.500",
            "write plain digits",
            "path;text;start_ms\na0.wav;a;1500",
        ),
        ("a0.wav|a|b|c|d", "add a header", "path|x|text|y|z\na0.wav|a|b|c|d"),
        (
            "path,text,offset\na0.wav,a,\na0.wav,b,1",
            "an offset of 0 alone",
            "path,text,offset\na0.wav,a,0\na0.wav,b,1",
        ),
        (bz2.compress(b"a0.wav|One two"), "unpack it", "a0.wav|One two"),
    ],
)
def test_a_file_that_is_to_be_edited(bad, advice, mended):
    assert advice in refusal(files(m=bad))
    assert Corpus(files(m=mended))[0].path == os.path.abspath("a0.wav")


def test_files_that_are_to_be_moved_or_converted():
    with zipfile.ZipFile("m.zip", "w") as archive:
        archive.writestr("m.txt", "a0.wav|One two")
    assert "unpack it" in refusal("m.zip")
    shutil.unpack_archive("m.zip")
    assert Corpus("m.txt").texts == ONE

    os.mkfifo("pipe")
    assert "save the manifest to one first" in refusal("pipe")

    files(x__a_txt="One two", x__a_enc=bytes(range(256)))
    assert "convert it to WAV" in refusal("x")
    write(Path("x/a.wav"), CLIP)
    assert Corpus("x").texts == ONE

    rows = [{"audio": CLIP, "text": "One two"}]
    pyarrow.feather.write_feather(pa.Table.from_pylist(rows), "m.feather")
    assert "save it as Parquet" in refusal("m.feather")
    assert "leave it out" in refusal(parquet(*rows), audio_root=".")
    assert Corpus(parquet(*rows)).texts == ONE

    files(k__wav_scp="r ../a0.wav,1,2", k__segments="u r 0 1", k__text="u One two")
    assert "remove one" in refusal("k")
    files(k__wav_scp="r ../a0.wav")
    assert Corpus("k").texts == ONE

    files(p__q__m_txt="/old/a/b.wav|One two\n/old/c/b.wav|Three four", new__b_wav=CLIP)
    assert "the folder that holds the folders of both" in refusal("p/q/m.txt", audio_root="new")
    files(both__a__b_wav=CLIP, both__c__b_wav=CLIP)
    assert Corpus("p/q/m.txt", audio_root="both").texts == TWO


def test_shards_that_are_to_be_made_again():
    files(in__a_txt="One two")
    os.symlink("../a0.wav", "in/a.wav")
    subprocess.run(["tar", "-cf", "s.tar", "in"], check=True)
    assert "tar --dereference" in refusal("s.tar")
    subprocess.run(["tar", "--dereference", "-cf", "s.tar", "in"], check=True)
    assert Corpus("s.tar").texts == ONE

    for n in range(2):
        write_tar(write(Path(f"t/audio_{n}.tar"), ""), {"b.wav": CLIP})
    entry = {"audio_filepath": "b.wav", "text": "One two"}
    assert "give each row the shard_id" in refusal(write_lines(Path("t/tarred.json"), [entry]))
    assert Corpus(write_lines(Path("t/tarred.json"), [entry | {"shard_id": 1}])).texts == ONE


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_shard_that_is_to_be_fetched_again_or_left_out(mode):
    first = write_tar(Path("s0.tar"), {"a.wav": CLIP, "a.txt": "One two"}, mode)
    second = write_tar(Path("s1.tar"), {"b.wav": CLIP, "b.txt": "Three four"}, mode)
    whole = second.read_bytes()
    for broken in (whole[:9999], whole[:9999] + bytes(2 << 20)):
        write(second, broken)
        assert re.search(r"s1\.tar is damaged.*fetch it again, or leave it out", refusal("s?.tar"))
        assert Corpus(first).texts == ONE
        write(second, whole)
        assert Corpus("s?.tar").texts == TWO


def test_a_member_that_is_there_twice():
    tar(a_wav=CLIP, a_txt="Won too")
    with tarfile.open("s.tar", "a") as archive:
        archive.add(files(a_txt="One two"))
    assert "holds 'a.txt' twice for one clip; remove one" in refusal("s.tar")
    assert Corpus(tar(a_wav=CLIP, a_txt="One two")).texts == ONE


def cuts(channels=1, start=0.0):
    recording = lhotse.Recording.from_file(
        write_clip(Path("r.wav").absolute(), 3, channels=channels)
    )
    cut = recording.to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("s", "r", start, 2, cut.channel, text="One two")]
    return lhotse.CutSet([cut])


@pytest.mark.parametrize(
    "make",
    [
        lambda: lhotse.CutSet([cuts()[0].mix(cuts()[0].drop_supervisions(), snr=10)]),
        lambda: cuts().reverb_rir(),
        lambda: lhotse.CutSet([cuts()[0].move_to_memory()]),
    ],
)
def test_cuts_whose_audio_is_to_be_saved(make):
    assert "CutSet.save_audios()" in refusal(made := make())
    assert Corpus(made.save_audios(os.path.abspath("saved"), progress_bar=False)).texts == ONE


def test_other_cuts():
    partial = lhotse.CutSet([cuts(start=0.5)[0].truncate(duration=1)])
    assert "CutSet.trim_to_supervisions()" in refusal(partial)
    assert Corpus(cuts(start=0.5).trim_to_supervisions()).texts == ONE

    some = cuts(channels=3)[0].with_channels([0, 1])
    assert "MultiCut.to_mono()" in refusal(lhotse.CutSet([some]))
    assert [
        each.channel for each in Corpus(lhotse.CutSet(some.to_mono()), columns={"text": None})
    ] == [0, 1]

    recordings, supervisions, _ = cuts().decompose()
    supervisions.to_file(write(Path("l/x_supervisions.jsonl"), ""))
    assert "'recordings' in place of 'supervisions'" in refusal("l/x_supervisions.jsonl")
    recordings.to_file("l/x_recordings.jsonl")
    assert Corpus("l/x_supervisions.jsonl").texts == ONE


def test_published_layouts():
    files(v__txt__train__a_txt="One two", v__wav48__train__a_wav=CLIP, v__wav48__test__b_wav=CLIP)
    assert "list their files" in refusal("v")
    assert Corpus(files(v__l_txt="wav48/train/a.wav|One two")).texts == ONE

    write(Path("ai/transcript/aishell_transcript_v0.8.txt"), "b One two")
    files(ai__wav__train__readme="", ai__wav__dev__s__c_wav=CLIP)
    assert "pass the folder of the one that you want" in refusal("ai")
    assert "unpack each speaker's archive there" in refusal("ai/wav/train")
    files(ai__wav__train__s__b_wav=CLIP, ai__wav__train__t__b_wav=CLIP)
    assert "move one of them away" in refusal("ai/wav/train")
    shutil.rmtree("ai/wav/train/t")
    assert Corpus("ai/wav/train").texts == ONE

    lists = {"name": ["b.flac"], "label": ONE, "duration_ms": [3000]}
    assert "pass audio_root=FOLDER" in refusal(path := lines({"training_data": lists}))
    assert Corpus(path, audio_root="ai/wav/train").texts == ONE


def test_an_array_beyond_the_limit():
    np.save("x.npy", np.zeros(9))
    with pytest.raises(FastioError) as caught:
        Corpus(lines(row(x="x.npy")), limits=Limits(max_array_bytes=8))[0]["x"]
    [remedy] = offered(str(caught.value), None)
    assert len(Corpus("m.json", **remedy)[0]["x"]) == 9
