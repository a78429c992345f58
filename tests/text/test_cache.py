import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import fastio
from fastio.errors import FastioWarning
from fastio.text import table as table_module
from fastio.text.cache import TokenCache
from fastio.text.espeak import pool
from fastio.text.espeak.installation import find_espeak
from tests.text.samples import rows_of, tokenize

pytestmark = pytest.mark.filterwarnings("error::fastio.errors.FastioWarning")

TEXTS = ["Water, Mr. Smith.", "", "and, 1984 times", "le football", "Water, Mr. Smith."]


def ids(cache, texts=TEXTS, language="en-us", languages=None, **options):
    tokenizer = fastio.Phonemes(language, cache=cache, **options)
    return rows_of(tokenize(tokenizer, texts, languages=languages))


def segments(folder):
    return sorted(folder.rglob("*.tokens"))


def start_python(code, folder):
    prelude = "import sys, pathlib, os; from fastio.text.cache import TokenCache\n"
    prelude += "root = pathlib.Path(sys.argv[1])\n"
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-c", prelude + code, folder],
        cwd=Path(fastio.__file__).parents[1],
    )


def test_it_is_on_by_default_and_a_warm_run_starts_no_espeak(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path))
    expected = ids(False)
    assert not list(tmp_path.iterdir())
    assert ids(True) == expected
    assert len(segments(tmp_path / "tokens")) == 1
    pool.stop_idle_helpers()
    assert ids(True) == expected
    assert not pool._alive


def test_phonemize_shares_the_cache(tmp_path, sent_to_espeak):
    texts = [str(number) for number in range(100)]
    tokenizer = fastio.Phonemes("en-us", cache=tmp_path)
    assert tokenizer.phonemize(texts) == [tokenizer.decode(row) for row in ids(tmp_path, texts)]
    assert sent_to_espeak == texts


def test_editing_a_transcript_recomputes_one_row(tmp_path, sent_to_espeak, monkeypatch):
    monkeypatch.setattr(table_module, "ROWS_PER_CHUNK", 2)
    ids(tmp_path)
    assert sent_to_espeak == TEXTS[:4]
    edited = [*TEXTS[:2], "changed", *TEXTS[3:]][::-1]
    result = ids(tmp_path, edited)
    assert sent_to_espeak[4:] == ["changed"]
    assert result == ids(False, edited)


@pytest.mark.parametrize(
    "change",
    [
        {"language": "fr-fr"},
        {"languages": ["de", "en", "de", "en", "en"]},
        {"mode": "coqui"},
        {"stress": False},
        {"punctuation": False},
        {"cleaner": "english"},
        {"cleaner": lambda text: text[::-1]},
        {"add_blank": True},
        {"vocabulary": [chr(code) for code in range(0x2000)]},
    ],
)
def test_no_stale_entry_is_served_after_a_setting_changes(change, tmp_path):
    before = ids(tmp_path)
    assert before != ids(tmp_path, **change) == ids(False, **change)


def test_each_version_of_espeak_has_its_own_entries(tmp_path, sent_to_espeak):
    for source in ("loader", "piper", "loader", "piper"):
        ids(tmp_path, ["hello"], espeak=source)
    assert sent_to_espeak == ["hello"] * 2


def test_no_stale_entry_is_served_when_only_the_cleaners_input_or_code_changes(tmp_path):
    options = {"cleaner": "coqui:english_cleaners"}
    untagged = ids(tmp_path, **options)
    tagged = ids(tmp_path, languages=["en"] * 5, **options)
    assert untagged != tagged == ids(False, languages=["en"] * 5, **options)
    assert ids(tmp_path, cleaner=lambda _: "one") != ids(tmp_path, cleaner=lambda _: "two")


def test_no_stale_entry_is_served_after_espeak_changes_in_place(tmp_path, sent_to_espeak):
    real = find_espeak("loader", None)
    library = Path(shutil.copy(real.library, tmp_path))
    data = tmp_path / "espeak-ng-data"
    shutil.copytree(real.data, data, ignore=shutil.ignore_patterns("[!e]*_dict", "voices"))
    tokenizer = fastio.Phonemes("en-us", espeak=library, cache=tmp_path / "cache")
    american = rows_of(tokenize(tokenizer, ["water"]))
    shutil.copy(data / "lang/gmw/en", data / "lang/gmw/en-US")
    assert american != rows_of(tokenize(tokenizer, ["water"]))
    pool.stop_idle_helpers()
    library.write_bytes(library.read_bytes() + b"another build")
    tokenize(tokenizer, ["water"])
    assert sent_to_espeak == ["water"] * 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:-1] + b"x",
        lambda content: content[:8] + b"\2" + content[9:],
        lambda content: content[:15] + b"\xff" + content[16:],
        lambda content: content + b"x",
    ],
)
def test_a_damaged_file_is_reported_and_only_its_rows_recomputed(damage, tmp_path, sent_to_espeak):
    ids(tmp_path, ["hello"])
    (path,) = segments(tmp_path)
    expected = ids(tmp_path, ["hello", "world"])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(FastioWarning, match=path.name):
        assert ids(tmp_path, ["hello", "world"]) == expected
    assert ids(tmp_path, ["hello", "world"]) == expected
    assert sent_to_espeak == ["hello", "world", "hello"]


def test_a_killed_writer_spoils_nothing(tmp_path):
    TokenCache(tmp_path, "").add({"a": "1"})
    code = "os.fsync = lambda _: os.kill(os.getpid(), 9); TokenCache(root, '').add({'b': '2'})"
    assert start_python(code, tmp_path).wait() == -signal.SIGKILL
    assert TokenCache(tmp_path, "").get(["a", "b"]) == {0: "1"}
    (abandoned,) = tmp_path.rglob("*.partial")
    os.utime(abandoned, (0, 0))
    TokenCache(tmp_path, "").add({"b": "2"})
    assert not abandoned.exists()


def test_a_full_disk_is_reported_and_spoils_nothing(tmp_path):
    TokenCache(tmp_path, "").add({"a": "1"})
    code = (
        "import resource, warnings; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
        "with warnings.catch_warnings(record=True) as caught:\n"
        "    warnings.simplefilter('always'); TokenCache(root, '').add({'b': '2' * 1000})\n"
        "assert 'cannot write the token cache' in str(caught[0].message)"
    )
    assert start_python(code, tmp_path).wait() == 0
    assert TokenCache(tmp_path, "").get(["a", "b"]) == {0: "1"}
    assert not list(tmp_path.rglob("*.partial"))


def test_an_unusable_folder_costs_only_a_warning(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(FastioWarning, match="cannot write the token cache"):
        assert ids(tmp_path / "file") == ids(False)


def test_writers_at_once_lose_nothing_and_leave_few_files(tmp_path):
    code = (
        "for step in range(40):\n"
        "    cache, key = TokenCache(root, ''), f'{os.getpid()} {step}'\n"
        "    assert cache.get(['shared']) in ({}, {0: 'é'})\n"
        "    cache.add({key: key.upper(), 'shared': 'é'})"
    )
    writers = [start_python(code, tmp_path) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    keys = [f"{writer.pid} {step}" for writer in writers for step in range(40)]
    assert TokenCache(tmp_path, "").get(keys) == dict(enumerate(keys))
    assert len(segments(tmp_path)) <= 8 * len(writers)


def test_keys_that_hash_to_trailing_zero_bytes_are_found(tmp_path):
    keys = [str(number) for number in range(5000)]
    TokenCache(tmp_path, "").add({key: key for key in keys[::2]})
    assert TokenCache(tmp_path, "").get(keys) == {row: str(row) for row in range(0, 5000, 2)}


def test_other_entries_values_stay_on_disk(tmp_path):
    TokenCache(tmp_path, "").add({str(number): f"{number:10000}" for number in range(3000)})
    tracemalloc.start()
    try:
        found = TokenCache(tmp_path, "").get(["7", "2999", "7"])
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()
    assert [int(found[place]) for place in range(3)] == [7, 2999, 7]


def test_entries_are_found_after_another_process_has_merged_their_file(tmp_path):
    (cache := TokenCache(tmp_path, "")).add({"a": "1"})
    (path,) = segments(tmp_path)
    other = TokenCache(tmp_path, "")
    for key in "bcdefghijklmnopqrstuvwxyz":
        other.get([key])
        other.add({key: key})
    assert not path.exists() and cache.get(["a", "z"]) == {0: "1", 1: "z"}


def test_a_later_releases_file_is_left_alone(tmp_path):
    TokenCache(tmp_path, "").add({"a": "1"})
    (path,) = segments(tmp_path)
    header = b"FIOTOKEN\2\0\0\0\1\0\0\0"
    path.write_bytes(header + hashlib.sha256(header).digest())
    assert TokenCache(tmp_path, "").get(["a"]) == {}
    assert path.exists()


def test_version_1_opens(tmp_path):
    shutil.copytree(Path(__file__).parent / "fixtures/token-cache-v1", tmp_path / "cache")
    found = TokenCache(tmp_path / "cache", "fixture").get(["hello", "absent", "", "नमस्ते"])
    assert found == {0: "həlˈoʊ", 2: "", 3: "nəmˈʌsteː"}
