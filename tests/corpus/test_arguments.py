"""Every argument of `Corpus`, with every kind of source, takes effect or is refused."""

import inspect
import json
import shutil

import datasets
import lhotse
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fastio import Corpus, Limits, precompute
from fastio.cli import app
from fastio.errors import CorpusError, SettingError
from tests.corpus.helpers import RATE, encoded, write, write_clip, write_lines, write_tar

AUDIO = [encoded(0.25, n, channels=2) for n in range(2)]
# `split=` needs a choice, but one that nothing else is refused for.
FIELDS = [
    {"text": "Caf\xe9 one", "speaker": "ann", "language": "en", "split": "train", "subset": "a"},
    {"text": "Caf\xe9 two", "speaker": "bob", "language": "de", "split": "train2", "subset": "b"},
]
ROWS = [{"path": f"a{n}.wav", **fields} for n, fields in enumerate(FIELDS)]
EMBEDDED = [{"audio": audio, **fields} for audio, fields in zip(AUDIO, FIELDS, strict=True)]


def cut_set(root):
    cuts = []
    for n, row in enumerate(ROWS):
        labels = {name: row[name] for name in ("text", "speaker", "language")}
        said = lhotse.SupervisionSegment(f"s{n}", f"a{n}", 0, 0.25, [0, 1], **labels)
        cut = lhotse.Recording.from_file(root / row["path"]).to_cut()
        cut.supervisions, cut.custom = [said], {name: row[name] for name in ("split", "subset")}
        cuts.append(cut)
    return lhotse.CutSet(cuts)


def sidecars(root):
    for n, fields in enumerate(FIELDS):
        write(root / f"a{n}.json", json.dumps(fields, ensure_ascii=False))
    return root


def kaldi(root):
    for name, key in {"text": "text", "utt2spk": "speaker", "utt2lang": "language"}.items():
        write(root / name, "".join(f"a{n} {row[key]}\n" for n, row in enumerate(ROWS)))
    return write(root / "wav.scp", "a0 a0.wav\na1 a1.wav\n")


def table(root, name, rows, save=pq.write_table):
    save(pa.Table.from_pylist(rows), root / name)
    return root / name


def shard(root):
    members = {f"a{n}.wav": audio for n, audio in enumerate(AUDIO)}
    members |= {f"a{n}.json": json.dumps(f, ensure_ascii=False) for n, f in enumerate(FIELDS)}
    return write_tar(root / "s.tar", members)


def indexed(root):
    manifest = write_lines(root / "m.json", ROWS)
    assert (
        CliRunner().invoke(app, ["index", str(manifest), "--out", str(root / "i")]).exit_code == 0
    )
    return root / "i"


def precomputed(root):
    precompute(write_lines(root / "m.json", ROWS), root / "p", sample_rate=RATE, progress=False)
    return root / "p"


def csv(root, rows):
    return write(root / "m.csv", "".join("|".join(cells) + "\n" for cells in rows))


def absolute(root):
    return [row | {"path": str(root / row["path"])} for row in ROWS]


SOURCES = {
    "json": lambda root: write_lines(root / "m.json", ROWS),
    "table": lambda root: csv(root, [ROWS[0], *(row.values() for row in ROWS)]),
    "list": lambda root: csv(
        root, ([r[k] for k in ("path", "speaker", "language", "text")] for r in ROWS)
    ),
    "kaldi": kaldi,
    "cuts": lambda root: cut_set(root).to_file(root / "cuts.jsonl") or root / "cuts.jsonl",
    "folder": sidecars,
    "audio files": lambda root: sorted(sidecars(root).glob("*.wav")),
    "tar": shard,
    "parquet of paths": lambda root: table(root, "m.parquet", ROWS),
    "parquet of audio": lambda root: table(root, "m.parquet", EMBEDDED),
    "arrow": lambda root: table(root, "m.arrow", ROWS, pyarrow.feather.write_feather),
    "dataset of paths": lambda root: datasets.Dataset.from_list(absolute(root)),
    "dataset of audio": lambda root: datasets.Dataset.from_list(EMBEDDED),
    "cut set": cut_set,
    "records": absolute,
    "index": indexed,
    "precomputed": precomputed,
}
STORED = {"index", "precomputed"}
OBJECTS = {"dataset of paths", "dataset of audio", "cut set", "records"}
EMBEDDING = {"tar", "parquet of audio", "dataset of audio"}
BINARY = {"parquet of paths", "parquet of audio", "arrow"}

# The value, whether it has taken effect, and the sources that refuse it.
ARGUMENTS = {
    "format": ("stm", None, set(SOURCES)),
    "audio_root": (
        "ELSEWHERE",
        lambda corpus: all("elsewhere" in row.path for row in corpus),
        {*STORED, *EMBEDDING, "audio files"},
    ),
    "columns": ({"speaker": None}, lambda corpus: corpus.speakers is None, STORED),
    "speaker_map": (
        {"ann": 5, "bob": 3},
        lambda c: c.rows([0, 1]).speaker_numbers == [5, 3],
        set(),
    ),
    "language_map": (
        {"en": 5, "de": 3},
        lambda c: c.rows([0, 1]).language_numbers == [5, 3],
        set(),
    ),
    "split": ("train2", lambda corpus: corpus.speakers == ["bob"], {*STORED, "list", "kaldi"}),
    "subset": ("b", lambda corpus: corpus.speakers == ["bob"], {*STORED, "list", "kaldi"}),
    "channel": (1, lambda corpus: [row.channel for row in corpus] == [1, 1], STORED),
    "encoding": ("cp1252", lambda c: c[0].text == "CafÃ© one", {*STORED, *OBJECTS, *BINARY}),
}
# Those that test_kaldi.py, test_lhotse.py, test_timed_files.py and the test below try.
APPLY_WHERE_NEEDED = {"allow_commands", "limits", "timed"}


def test_every_argument_is_listed():
    assert set(inspect.signature(Corpus).parameters) == {"source", *ARGUMENTS, *APPLY_WHERE_NEEDED}


@pytest.fixture(scope="module", params=SOURCES)
def source(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    for n in range(2):
        write_clip(root / f"a{n}.wav", seed=n, channels=2)
    elsewhere = shutil.copytree(root, tmp_path_factory.mktemp("elsewhere"), dirs_exist_ok=True)
    made = SOURCES[request.param](root)
    opener = Corpus.from_records if request.param == "records" else Corpus
    assert opener(made).texts == [fields["text"] for fields in FIELDS]
    return request.param, lambda **options: opener(made, **options), elsewhere


@pytest.mark.parametrize("argument", ARGUMENTS)
def test_it_takes_effect_or_is_refused(source, argument):
    kind, opened, elsewhere = source
    value, has_effect, refusing = ARGUMENTS[argument]
    options = {argument: elsewhere if value == "ELSEWHERE" else value}
    if kind in refusing:
        with pytest.raises(
            (SettingError, CorpusError), match=None if argument == "format" else argument
        ):
            opened(**options)
    else:
        assert has_effect(opened(**options))
        assert argument == "columns" or not has_effect(opened())


def test_limits_apply_to_the_headers(source):
    kind, opened, _ = source
    if kind in (
        *STORED,
        "cuts",
        "cut set",
        "tar",
        "parquet of audio",
    ):  # Stated, or scanned before.
        assert opened(limits=Limits(max_channels=1)).durations.tolist() == [0.25, 0.25]
    else:
        assert str(opened(limits=Limits(max_channels=1)).durations) == "[nan nan]"
