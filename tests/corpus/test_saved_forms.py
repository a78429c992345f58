"""Each format, saved as people save files, gives the same corpus or says where and why not."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastio import Corpus, Limits
from fastio.corpus.parse.chunks import Options
from fastio.corpus.parse.text import read_blocks
from fastio.errors import CorpusError, FastioWarning
from tests.corpus.helpers import write, write_clip, write_lines

TEXTS = ["Héllo, “you”; there", "2024-01-02", 'He said "no" \u2028 twice', "NA"]
pytestmark = pytest.mark.usefixtures("either_size")

NAMES = [f"c{n}" for n in range(4)]


def table(header, row, separator, quoted=False):
    rows = [header.split()] if header else []
    rows += [[cell.format(name) for cell in row.split()] for name in NAMES]
    for cells, text in zip(rows[-4:], TEXTS, strict=True):
        cells[:] = [text if cell == "TEXT" else cell for cell in cells]
    if not quoted:
        return "".join(separator.join(cells) + "\n" for cells in rows)
    file = io.StringIO()
    quoting = csv.QUOTE_ALL if quoted == "all" else csv.QUOTE_MINIMAL
    csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting).writerows(rows)
    return file.getvalue()


TABLES = {
    "ljspeech": ("", "{} TEXT TEXT", "|"),
    "two columns": ("", "{} TEXT", "|"),
    "vits": ("", "wavs/{}.wav 7 TEXT", "|"),
    "coqui": ("audio_file text speaker_name", "wavs/{}.wav TEXT ann", "|"),
    "commonvoice": ("client_id path sentence_id sentence", "ann {}.wav f00 TEXT", "\t"),
    "deepspeech": ("wav_filename wav_filesize transcript", "wavs/{}.wav 0 TEXT", ",", True),
    "speechbrain": ("ID duration wav wrd", "{} 0.25 $data_root/wavs/{}.wav TEXT", ",", True),
    "audiofolder": ("file_name transcription", "wavs/{}.wav TEXT", ",", True),
}
ROWS = [{"audio_filepath": f"wavs/{n}.wav", "text": t} for n, t in zip(NAMES, TEXTS, strict=True)]
MANIFESTS = {name: table(*shape) for name, shape in TABLES.items()} | {
    "nemo": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "json": json.dumps(ROWS, indent=1, ensure_ascii=False),
}
SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last line end": lambda text: text.rstrip("\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    for name in NAMES:
        write_clip(root / "wavs" / f"{name}.wav")
    (root / "clips").symlink_to("wavs")
    return root


def check(root, content, **options):
    corpus = Corpus(write(root / "manifest", content), **options)
    assert (corpus.ids, corpus.texts) == (NAMES, TEXTS)
    assert all((root / "wavs" / f"{row.id}.wav").samefile(row.path) for row in corpus)
    return corpus


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("format", MANIFESTS)
def test_encodings_and_line_ends(root, format, form):
    check(root, SAVED[form](MANIFESTS[format]))


@pytest.mark.parametrize("quoted", [True, "all"])
@pytest.mark.parametrize("separator", "|\t;,")
@pytest.mark.parametrize("format", TABLES)
def test_separators_and_quoting(root, format, separator, quoted):
    check(root, table(*TABLES[format][:2], separator, quoted))


@pytest.mark.parametrize("format", [name for name, shape in TABLES.items() if shape[0]])
def test_titles_case_empty_rows_and_backslashes(root, format):
    header, row, separator, *_ = TABLES[format]
    body = table(header.swapcase(), row.replace("/", "\\"), separator, True)
    check(
        root,
        f"sep={separator}\nAudio, for Ann{separator}\n{separator * 2}\n{body}{separator * 2}\n",
    )


def test_a_title_without_a_header_is_reported(root):
    with pytest.warns(FastioWarning, match="line 1: took 'My voice, take 2' for a title"):
        check(root, "My voice, take 2\n" + MANIFESTS["ljspeech"])


def test_spaces_after_separators(root):
    assert check(root, table(*TABLES["vits"][:2], " | ")).speaker_map == {"7": 7}


def test_files_joined_with_cat(root):
    path = write(root / "manifest", MANIFESTS["deepspeech"].encode("utf-8-sig") * 2)
    assert Corpus(path).texts == TEXTS * 2


@pytest.mark.parametrize("shape", [TABLES["ljspeech"], TABLES["coqui"], TABLES["commonvoice"]])
def test_quotes_that_belong_to_the_transcript_stay(root, shape):
    texts = ['"Opens and never closes', 'closes here"', '"Whole line."', '"A," he said, "b"']
    content = table(*shape)
    for old, new in zip(TEXTS, texts, strict=True):
        content = content.replace(old, new)
    assert Corpus(write(root / "manifest", content)).texts == texts


def test_decimal_commas_and_clock_times(root):
    content = "file;start;end;text\nc0.wav;0,5;1,25;a\nc1.wav;1:00:02,5;60:03;b\n"
    rows = Corpus(write(root / "manifest", content)).rows([0, 1])
    assert [part[1:3] for [part] in rows.parts] == [(0.5, 0.75), (3602.5, 0.5)]


def test_a_legacy_encoding_is_never_guessed(root):
    path = write(root / "manifest", "c0|fine\r\nc1|café\r\n".encode("cp1252"))
    with pytest.raises(CorpusError, match=r"line 2: byte 0xe9.*encoding="):
        Corpus(path)
    assert Corpus(path, encoding="cp1252").texts == ["fine", "café"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("c0|a b\nc1|c d\nc2|e|f\n", r"line 3: expected 2 cells.*found 3"),
        ("c0|a b\nc1|c d\nc2\n", r"line 3: expected 2 cells.*found 1"),
        ("c0|1|a b\nc1|2|c d\nc2|e f\n", r"line 3: expected 3 cells"),
        ("c0|a|b|c|d\nc1|e|f|g|h\n", r"line 1: cannot tell.*columns="),
        ("path,text\nc0.wav,a\nc1.wav,b, c\n", r"line 3: .*is there a ','"),
        ('path,text\nc0.wav,"open\nc1.wav,b\n', r"line 2: a quoted cell"),
        ('path,text\nc0.wav,"open\nc1.wav,shut"\n', r"line 2: .*runs on into the next row"),
        ('path,text\nc0.wav,"two\nlines"\n,b\n', r"line 4: 'path' names no audio"),
        ("path,text,text\nc0.wav,a,b\n", r"line 1: 2 columns are 'text'"),
        ("path,duration\nc0.wav,1\nTotal,1\n", r"line 3: .*'Total'.*not the name of a clip"),
        ("path;duration\nc0.wav;1.200,5\n", r"line 2: 'duration' is '1.200,5'"),
        ("path,start,end\nc0.wav,,2\n", r"line 2: 'start' is ''"),
        ("take,text\nc0,a\n", r"line 2: no column names the audio.*'take', 'text'"),
        ("path,text\n", "has no rows"),
        ("\n", "is empty"),
        ("Some prose\nand more of it\n", "no format that fastio knows"),
        (b"PK\x03\x04...", "save it as CSV"),
        (gzip.compress(b"c0|a\n" * 99, mtime=0)[:-9], "cut off"),
        ('{"path": "c0.wav"}\n\n{"path": "c1.wav",}\n', r"line 3: not valid JSON"),
        ('{"path": "c0.wav"}\nnull\n', r"line 2: a row must be a JSON object"),
        ('{"path": "c0.wav"}\n{"path": "a", "path": "b"}\n', r"line 2: the key 'path' comes twice"),
        ('{"path": "c0.wav"}\n{"path": ' + "[" * 100_000 + "\n", r"line 2"),
        ('// note\n{"path": "c0.wav"}\n', r"line 1: not valid JSON"),
        ('{"a": {"wav": "c0.wav"},\n "a": {"wav": "c1.wav"}}', r"'a' comes twice"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_faults_are_placed(root, content, message):
    with pytest.raises(CorpusError, match=rf"(?s)manifest.*{message}"):
        Corpus(write(root / "manifest", content))


def test_column_maps(root):
    check(
        root, table("take note says", "{} x TEXT", "\t"), columns={"path": "take", "text": "Says"}
    )
    check(root, table("", "a b TEXT c {}.wav", "|"), columns={"path": 4, "text": 2})
    rows = [row | {"text": "question", "answer": row["text"]} for row in ROWS]
    path = write_lines(root / "manifest", rows)
    corpus = Corpus(path, columns={"text": "answer"})
    assert (corpus.texts, corpus[0]["text"]) == (TEXTS, "question")
    with pytest.raises(CorpusError, match=r"no column 'reply'.*'answer'"):
        Corpus(path, columns={"text": "reply"})
    with pytest.warns(FastioWarning, match="no transcripts found.*'says'"):
        Corpus(write(root / "manifest", "path,says\nc0.wav,a\n"))


def test_json_lines_may_change_types_and_keys_at_any_row(root):
    rows = [{"path": "wavs/c0.wav", "duration": 1, "text": "2024-01-02"} for _ in range(80_000)]
    rows[30_000] |= {"duration": 1.5, "speaker": 12}
    rows[60_000] |= {"duration": "2,5", "text": 42, "tags": ["a"], "big": 2**60 + 1}
    corpus = Corpus(write_lines(root / "manifest", rows))
    assert (len(corpus), corpus.durations.sum()) == (80_000, 80_002)
    assert set(corpus.texts) == {"2024-01-02", "42"}
    assert [corpus[row].speaker for row in (0, 30_000, -1)] == [None, "12", None]
    assert corpus.extra_values("tags", [0, 60_000, -1]) == [None, ["a"], None]
    assert corpus[60_000]["big"] == 2**60 + 1

    rows[25_000]["duration"] = -1
    with pytest.raises(CorpusError, match="line 25001: 'duration' is -1"):
        Corpus(write_lines(root / "manifest", rows))


def test_limits_refuse_and_can_be_raised(root):
    path = write(root / "manifest", gzip.compress(b"c0|a\nc1|" + b"a" * 200_000 + b"\n"))
    with pytest.raises(CorpusError, match=r"line 2: .*max_line_bytes"):
        Corpus(path, limits=Limits(max_line_bytes=200_002))
    with pytest.raises(CorpusError, match="max_decompressed_bytes"):
        Corpus(path, limits=Limits(max_decompressed_bytes=100_000))
    assert len(Corpus(path, limits=Limits(max_line_bytes=200_003))[1].text) == 200_000


@settings(deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("aé𝄞\r\n"), st.sampled_from(["utf-8", "utf-16", "utf-32"]), st.integers(4, 9))
def test_blocks_split_anywhere_give_pythons_lines(root, text, encoding, size):
    path = write(root / "text", f"a{text}a".encode(encoding))
    lines = {}
    for first, block in read_blocks(path, Options(), size):
        lines.update(enumerate(block.decode().split("\n")[:-1], first))
    assert lines == dict(enumerate(path.read_text(encoding).split("\n"), 1))


def test_tabs_and_line_breaks_in_the_quoted_cells_of_a_tab_table(root):
    table = "client_id\tpath\tsentence\tlocale\tsegment\nann\tc0.wav\t{}\ten\t\n"
    [row] = Corpus(write(root / "all.tsv", table.format('"One\ttwo"')))
    assert (row.text, row.language) == ("One\ttwo", "en")
    [row] = Corpus(write(root / "all.tsv", table.format('"One\ntwo"')))
    assert (row.text, row.language) == ("One\ntwo", "en")
    with pytest.raises(CorpusError, match=r"line 2: .* runs on into the next row"):
        Corpus(write(root / "all.tsv", table.format('"One\nbob\tc1.wav\ttwo"')))
