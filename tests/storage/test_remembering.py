"""What the user's cache folder remembers: never stale, never felt in a batch, and bounded."""

import gc
import json
import os
import shutil
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import fastio
from fastio.augment import TrimSilence, trimming
from fastio.corpus import reading
from fastio.corpus.store import columns, opening
from fastio.errors import AudioError, FastioWarning, SettingError
from fastio.loader import windowed
from fastio.storage import durations, user_cache
from fastio.storage.memo import Memo, row_keys
from tests.storage import layouts
from tests.storage.test_index import row_of

STATES = Path(__file__).parent / "fixtures" / "states-of-filtered-rows.json"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    """Every source counts as slow."""
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(opening, "MIN_SECONDS", -1)
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 4)
    return folder


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


@pytest.fixture
def reads(monkeypatch):
    return calls_of(monkeypatch, reading, "read_source")


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(layouts.encoded(0) if content is None else content.encode())


@pytest.fixture
def manifest(tmp_path):
    lines = "\n".join(json.dumps(row_of(n)) for n in range(60))
    write(tmp_path / "set", {"a.flac": None, "train.jsonl": lines})
    return tmp_path / "set/train.jsonl"


def indexes(cache):
    return [p for p in cache.glob("index-v2/*") if p.read_bytes().endswith(b"fastio index")]


def test_batches_and_states_do_not_depend_on_being_remembered(manifest, monkeypatch, reads):
    def run():
        tokenizer = fastio.Characters("abowr é")
        dataset = fastio.SpeechDataset(manifest, tokenizer=tokenizer, max_duration=0.08)
        loader = fastio.Loader(dataset, max_batch_seconds=0.5, shuffle=True, seed=1)
        assert type(dataset.corpus.table.texts).__name__ == "Strings"
        return [(b["ids"], b["tokens"].tolist()) for b in loader], loader.state_dict()

    with monkeypatch.context() as patch:
        patch.setattr(opening, "MIN_SECONDS", 60)
        quick = run()
        assert run() == quick and len(reads) == 2
    assert run() == run() == quick and len(reads) == 3


CLIPS = {"a.flac": None, "a.txt": "A."}
LIST = {"list.csv": "path,text\na.flac,A."}
SPEAKERS = "path,speaker\na.flac,{}"


@pytest.mark.parametrize("scheme", ["", "s3://"])
@pytest.mark.parametrize(
    ("source", "files", "change"),
    [
        ("", CLIPS, {"deep/er/b.flac": None, "deep/er/b.txt": "B."}),
        ("", CLIPS, {"a.txt": "Other."}),
        ("list.csv", {"list.csv": "path,text\na.flac,a.txt"} | CLIPS, {"a.txt": "Other."}),
        ("l/list.csv", {"l/list.csv": LIST["list.csv"], "a.flac": None}, {"l/a.flac": None}),
        ("list.csv", LIST, {"wavs/a.flac": None}),
        ("*.csv", LIST | {"a.flac": None}, {"more.csv": "path,text\nb.flac,B."}),
        ("wav.scp", {"wav.scp": "a a.flac", "text": "a A.", "a.flac": None}, {"utt2spk": "a ann"}),
        (
            "dev.csv",
            {"dev.csv": SPEAKERS.format("bob"), "a.flac": None},
            {"train.csv": SPEAKERS.format("ann")},
        ),
        (
            "dev.csv",
            {
                "dev.csv": SPEAKERS.format("bob"),
                "train.csv": SPEAKERS.format("bob"),
                "a.flac": None,
            },
            {"train.csv": SPEAKERS.format("ann")},
        ),
    ],
)
def test_whatever_decided_the_rows_is_checked(server, reads, scheme, source, files, change):
    def facts():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FastioWarning)
            corpus = fastio.Corpus(f"{scheme or f'{server.root}/'}bucket/set/{source}")
        return [(row.path, row.text) for row in corpus], corpus.speaker_map

    write(server.root / "bucket/set", files)
    before, count = facts(), len(reads)
    write(server.root / "bucket/set", {"slurm-1.out": "A job's log."})
    assert facts() == before and len(reads) == count
    write(server.root / "bucket/set", change)
    after = facts()
    shutil.rmtree(os.environ["FASTIO_CACHE_DIR"])
    assert before != after == facts()


def test_paths_from_the_working_folder_follow_it(tmp_path, monkeypatch):
    write(tmp_path, {"lists/list.csv": LIST["list.csv"], "one/a.flac": None, "two/a.flac": None})
    for name in ("one", "two"):
        monkeypatch.chdir(tmp_path / name)
        assert fastio.Corpus(tmp_path / "lists/list.csv")[0].path == f"{tmp_path}/{name}/a.flac"


def test_warnings_are_repeated(tmp_path, reads):
    write(tmp_path, CLIPS | {"b.flac": None})
    for _ in range(2):
        with pytest.warns(FastioWarning, match="1 of 2 rows have no transcript"):
            fastio.Corpus(tmp_path)
    assert len(reads) == 1


def test_other_code_builds_the_index_again_and_drops_the_old(manifest, monkeypatch, reads, cache):
    fastio.Corpus(manifest)
    monkeypatch.setattr(opening, "_used", set())
    monkeypatch.setattr(opening, "_readers", lambda: "mended")
    fastio.Corpus(manifest)
    assert len(reads) == 2 and len(indexes(cache)) == 1


def test_the_digest_of_the_code_sees_a_mended_reader(tmp_path, monkeypatch):
    write(tmp_path, {"corpus/formats/kaldi.py": "a = 1"})
    monkeypatch.setattr(opening, "__file__", str(tmp_path / "corpus/store/opening.py"))
    before = opening._readers.__wrapped__()
    write(tmp_path, {"corpus/formats/kaldi.py": "a = 2"})
    assert opening._readers.__wrapped__() != before


def test_a_copys_index_replaces_the_originals_unless_that_is_in_use(manifest, monkeypatch, cache):
    def open_copy(name):
        gc.collect()
        monkeypatch.setattr(opening, "_used", set())  # As in another run.
        folder = shutil.copytree(manifest.parent, manifest.parents[1] / name)
        return fastio.Corpus(folder / manifest.name)

    monkeypatch.setattr(opening, "MIN_ROWS", 10)
    for name in ("job-1", "job-2"):
        open_copy(name)
    running = open_copy("job-3")
    assert len(indexes(cache)) == 1
    open_copy("job-4")
    assert len(indexes(cache)) == 2 and running[59].id == "u59"


def test_what_is_long_unused_is_dropped_but_not_in_use_or_the_users(manifest, monkeypatch, cache):
    monkeypatch.setattr(opening, "MIN_ROWS", 10)
    running = fastio.Corpus(manifest)
    unused, used = (Memo.of("durations-v2", name) for name in ("unused", "used"))
    for memo in (unused, used):
        memo.write(b"result")
    own = ["notes/0123456789abcdef", "index-v2/notes.txt"]
    old = ["trims-v1/0123456789abcdef", "seek-tables-v1/ef/0123456789abcdef"]
    write(cache, dict.fromkeys([*own, *old], "content"))
    long_ago = time.time() - user_cache.MAX_UNUSED_SECONDS - 60
    for path in cache.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    assert used.read()
    Memo.of("durations-v2", "new").write(b"")
    assert used.read() and not unused.read() and len(indexes(cache)) == 1 and running[59].id
    assert [(cache / name).exists() for name in (*own, *old)] == [True, True, False, False]


def test_a_memo_keeps_one_record_for_each_row():
    memo, fields = Memo.of("durations-v2", "rows"), [("value", "<f8")]

    def known(rows):
        with memo.rows(row_keys(rows), fields) as (found, is_known):
            before = is_known.tolist()
            found["value"], is_known[:] = 1, True
        return before

    assert known([("a", "1"), ("b", "1"), ("c", None)]) == [False] * 3
    size = memo.path.stat().st_size
    assert known([("b", "2"), ("a", "1"), ("c", None)]) == [False, True, False]
    assert known([("b", "2")]) == [True] and memo.path.stat().st_size == size


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("name", json.loads(STATES.read_bytes()))
def test_earlier_states_of_filtered_rows_resume(manifest, monkeypatch, name, is_indexed):
    """Under either planner, the release that saved them had two fingerprints for these rows."""
    saved = json.loads(STATES.read_bytes())[name]
    monkeypatch.setattr(opening, "MIN_ROWS", 10 if is_indexed or "index" in name else 1 << 20)
    corpus = fastio.Corpus(manifest)
    monkeypatch.setattr(windowed, "MAX_ROWS_AT_ONCE", 10 if "windows" in name else 1 << 20)
    dataset = fastio.SpeechDataset(corpus[5:], sample_rate=16000)
    loader = fastio.Loader(dataset, max_batch_seconds=0.6, shuffle=True, seed=1)
    loader.load_state_dict(saved["state"])
    assert [batch["ids"] for batch in loader] == saved["rest"]


@pytest.mark.parametrize("kind", ["remote clips", "remote tar", "tar.gz"])
def test_trims_and_durations_are_remembered_before_anything_is_fetched(server, monkeypatch, kind):
    (folder := server.root / "bucket").mkdir()
    if kind == "remote clips":
        write(folder, CLIPS | {"b.flac": None, "b.txt": "B."})
    else:
        layouts.emilia(folder, kind.removeprefix("remote "))
    source = "s3://bucket" if "remote" in kind else folder
    measured = calls_of(monkeypatch, trimming, "decode")

    def start():
        corpus = fastio.Corpus(source)
        dataset = fastio.SpeechDataset(corpus, sample_rate=16000, augment=TrimSilence(top_db=1))
        return corpus.durations.tolist(), dataset.corpus.durations.tolist()

    first, count = start(), len(measured)
    server.clear()
    assert start() == first and len(measured) == count > 0 and not server.sent_bytes


def test_durations_of_paths_are_remembered_until_a_file_changes(server, monkeypatch):
    probes = calls_of(monkeypatch, durations, "_header")
    for n in range(3):
        (server.root / f"{n}.flac").write_bytes(layouts.encoded(n))
    monkeypatch.chdir(server.root)
    paths = [server.root / "0.flac", "1.flac", f"{server.url}/2.flac"]
    for _ in range(2):
        assert fastio.durations(iter(paths)).tolist() == [0.2, 0.21, 0.22]
    (server.root / "1.flac").write_bytes(layouts.encoded(9))
    assert fastio.durations(paths).tolist() == [0.2, 0.29, 0.22] and len(probes) == 4
    assert fastio.durations([]).dtype == np.float64
    with pytest.raises(AudioError, match=r"3\.flac"):
        fastio.durations(["0.flac", "3.flac"])
    with pytest.raises(SettingError, match="list of paths"):
        fastio.durations("0.flac")
