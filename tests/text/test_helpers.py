"""The helper processes: their faults, and the places from which they are started."""

import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

import fastio
from fastio.errors import SettingError, TextError
from fastio.text.espeak import pool
from fastio.text.espeak.installation import find_espeak
from tests.text.samples import rows_of, tokenize

# The real espeak-ng, but for three words.
FAULTY_LIBRARY = """
#include <dlfcn.h>
#include <unistd.h>
#include <cstdlib>
#include <cstring>
static void* real(const char* name) {
  static void* library = dlopen(REAL_LIBRARY, RTLD_NOW);
  return dlsym(library, name);
}
#define FORWARD(name) \\
  extern "C" long name(long a, long b, long c, long d, long e, long f, long g, long h) { \\
    return ((decltype(&name))real(#name))(a, b, c, d, e, f, g, h); \\
  }
FORWARD(espeak_Initialize) FORWARD(espeak_Info) FORWARD(espeak_SetVoiceByName)
FORWARD(espeak_SetPhonemeCallback) FORWARD(espeak_SetSynthCallback)
FORWARD(espeak_SetPhonemeTrace) FORWARD(espeak_Synth)
extern "C" const char* espeak_TextToPhonemes(const char** text, int encoding, int mode) {
  if (strstr(*text, "crash")) abort();
  if (strstr(*text, "exit")) exit(3);
  while (strstr(*text, "hang")) sleep(1);
  return ((decltype(&espeak_TextToPhonemes))real("espeak_TextToPhonemes"))(text, encoding, mode);
}
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    real, library = find_espeak("loader", None), tmp_path_factory.mktemp("faulty") / "faulty.so"
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    options = ["-shared", "-fPIC", f'-DREAL_LIBRARY="{real.library}"', "-xc++", "-", "-ldl"]
    subprocess.run([*compiler, *options, "-o", library], input=FAULTY_LIBRARY.encode(), check=True)
    return fastio.Phonemes("en-us", espeak=library, espeak_data=real.data)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(pool, "_TIMEOUT_SECONDS", 1.0)


@pytest.mark.parametrize(
    ("word", "cause"),
    [("crash", "crashed"), ("exit", "exited with status 3"), ("hang", "no answer")],
)
def test_the_text_that_breaks_a_helper_is_named_and_the_rest_survive(
    word, cause, faulty, impatient
):
    texts = [f"{cause[0]} {row}" for row in range(150)]
    expected = rows_of(tokenize(fastio.Phonemes("en-us", espeak="loader"), texts))
    texts[70] = texts[71] = f"now {word}"
    expected[70] = expected[71] = []
    table = tokenize(faulty, texts, on_error="skip")
    assert rows_of(table) == expected
    assert list(table.errors) == [70, 71]
    assert table.errors[70].startswith(f"line 71: cannot tokenize 'now {word}': espeak-ng")
    assert cause in table.errors[70]


def test_a_failure_is_not_cached_as_a_result(faulty):
    for _ in range(2):
        with pytest.raises(TextError, match=r"line 2.*crashed"):
            tokenize(faulty, ["fine", "crash"])


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_helper_hit_from_outside_is_replaced_without_blame(blow, impatient):
    tokenizer = fastio.Phonemes("en-us")
    before = tokenizer("hello")
    for helper in pool._idle:
        helper.process.send_signal(blow)
    assert tokenizer("hello") == before


def test_a_library_that_does_not_load_is_reported(tmp_path):
    (tmp_path / "lib.so").write_text("not a library")
    data = find_espeak("loader", None).data
    with pytest.raises(SettingError, match=r"cannot start .*lib\.so"):
        fastio.Phonemes("en-us", espeak=tmp_path / "lib.so", espeak_data=data)("hello")
    assert pool._alive == set(pool._idle)


def test_an_interrupted_call_leaves_no_answer_for_the_next(monkeypatch):
    def interrupt(helpers):
        raise KeyboardInterrupt

    tokenizer = fastio.Phonemes("en-us")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pool, "_next_to_answer", interrupt)
        tokenizer("world")
    assert tokenizer.phonemize(["hello"]) == ["həlˈoʊ"]


def test_thousands_of_calls_use_one_helper_and_flat_memory():
    pool.stop_idle_helpers()
    fastio.Phonemes("en-us")("warm up")
    (helper,) = pool._alive
    processes = [psutil.Process(), psutil.Process(helper.process.pid)]
    before = [process.memory_info().rss for process in processes], processes[0].num_fds()
    tokenizers = [fastio.Phonemes("en-us"), fastio.Phonemes("es")]
    for call in range(3000):
        tokenizers[call % 2].phonemize([f"call {call}"])
    assert pool._alive == {helper}
    assert processes[0].num_fds() <= before[1]
    for process, rss in zip(processes, before[0], strict=True):
        assert process.memory_info().rss - rss < 10 << 20


def test_threads_and_languages_do_not_mix():
    tokenizers = {code: fastio.Phonemes(code) for code in ("en-us", "es")}
    jobs = [(code, f"real {number}") for number in range(100) for code in ("en-us", "es", "en-us")]
    one_at_a_time = [tokenizers[code](text) for code, text in jobs]
    assert one_at_a_time[0] == one_at_a_time[2] != one_at_a_time[1]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda job: tokenizers[job[0]](job[1]), jobs)) == one_at_a_time


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_forked_dataloader_workers_start_their_own_helpers():
    tokenizer, texts = fastio.Phonemes("en-us"), [f"row {row}" for row in range(200)]
    expected = [tokenizer(text) for text in texts]
    helpers = list(pool._idle)
    loader = torch.utils.data.DataLoader(
        texts, batch_size=None, collate_fn=tokenizer, num_workers=2, multiprocessing_context="fork"
    )
    assert list(loader) == expected
    assert all(helper.process.poll() is None for helper in helpers)


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_script_needs_no_main_guard_and_leaves_nothing_behind(ending, tmp_path):
    (tmp_path / "script.py").write_text(
        "import locale, os, pathlib, fastio\n"
        "from fastio.text.espeak import pool\n"
        "before = locale.setlocale(locale.LC_ALL)\n"
        "assert len(fastio.Phonemes('en-us').phonemize([str(n) for n in range(99)])) == 99\n"
        "assert locale.setlocale(locale.LC_ALL) == before\n"
        "assert 'libespeak' not in pathlib.Path('/proc/self/maps').read_text()\n"
        "print(*(helper.process.pid for helper in pool._alive), flush=True)\n" + ending
    )
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(fastio.__path__[0]), "LC_ALL": "C"}
    command = [sys.executable, "-W", "error", tmp_path / "script.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    pids, deadline = list(map(int, result.stdout.split())), time.monotonic() + 10
    assert pids
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
