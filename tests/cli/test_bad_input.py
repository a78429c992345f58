"""Bad input gets one message, a failing exit status and no traceback."""

import json
import os
import random
import shlex
import signal
import subprocess
import sys

import pytest

import fastio
from fastio.cli import main
from tests.loading.helpers import write_clips

COMMAND = [sys.executable, "-m", "fastio"]
READERS = ["inspect", "bench", "precompute --out out"]
CORPUS_CASES = {
    "missing": "missing does not exist",
    "empty": "neither audio files nor a manifest",
    "junk.json": "junk.json is in no format",
    "junk.json/inner": "does not exist",
    "blank": "blank is empty",
    "run.jsonl": "(on the command line: --column ROLE=COLUMN)",
    "~no-such-user/clips": "~no-such-user/clips: ",
    "loop": "loop",
    "''": "is empty; is a shell variable unset?",
    "good.jsonl --audio-root=": "after --audio-root= is empty",
    "good.jsonl --audio-root missing": "missing' is not a folder",
    "good.jsonl --format mp4": "got 'mp4'",
    "good.jsonl --format parquet": "cannot be read as Parquet",
    "good.jsonl --encoding idna": "not a text encoding",
    "good.jsonl --column text": "NAME=VALUE",
    "good.jsonl --column text=words": "no column 'words'",
    "good.jsonl --limit max_channels=two": "takes a number",
    "good.jsonl --limit max_line_bytes=1": "(on the command line: --limit NAME=VALUE)",
}
CACHE_CASES = {
    "missing": "not a fastio cache",
    "empty": "not a fastio cache",
    "junk.json": "not a fastio cache",
    "damaged": "damaged, or fastio did not write it",
    "''": "is empty",
}
PRECOMPUTE_CASES = {
    "--out junk.json": "cannot write",
    "--out junk.json/inner": "Not a directory",
    "--out loop": "loop",
    "--out good.jsonl": "the source itself",
    "--out ''": "after --out is empty",
    "--out out --features vits": "no preset 'vits'",
    "--out out --features nemo --features kaldi": "KEY=NAME",
    "--out out --features nemo --sample-rate 8000": "the rate of no output",
    "--out out --pitch": "(on the command line: --features NAME)",
    "--out out --sample-rate 0": "got 0",
    "--out out --sample-rate 20000 --limit max_sample_rate=16000": "over the limit of 16000",
    "--out out --min-duration nan": "got nan",
    "--out out --max-duration 0.01": "no row is left",
    "--out out --max-skipped-fraction 2": "got 2",
    "--out out --jobs 0": "got 0",
    "--out out --shard 2/2": "part I of N",
    f"--out out --shard 0/{'9' * 5000}": "--shard is I/N",
    "--out out --store both": "got 'both'",
    "--out out --extra pitch": "no extra column",
    "--out out --phonemes elvish": "no language 'elvish'",
    "--out out --phonemes en-us --tokenizer characters": "give one",
    "--out out --tokenizer junk.json": "not valid JSON",
    "--out out --tokenizer other.json": "not a tokenizer that fastio saved",
    "--out out --tokenizer blank": "from blank: it is not one",
    "--out out --tokenizer missing": "from missing: No such file",
}
CASES = {
    **{f"{name} {rest}": part for name in READERS for rest, part in CORPUS_CASES.items()},
    **{
        f"cache {name} {rest}": part
        for name in ("info", "verify", "prune")
        for rest, part in CACHE_CASES.items()
    },
    **{f"precompute good.jsonl {rest}": part for rest, part in PRECOMPUTE_CASES.items()},
    "precompute damaged --out out": "give the corpus that it was made from",
    "precompute broken --out out --features nemo": "(on the command line: --max-skipped-fraction)",
    "inspect good.jsonl --max-batch-seconds -1": "got -1",
    "inspect '\x1b[2Jmissing'": "\\x1b[2Jmissing",
    "bench broken": "a.wav: it is not audio",
    "bench --task music": "tts or asr",
    "bench --format csv": "need a SOURCE",
    "report missing": "missing: No such file",
    "report empty": "empty: Is a directory",
    "report junk.json": "not a log",
    "report run.jsonl --run 2": "no run 2",
    "report run.jsonl --html empty": "fastio: empty: Is a directory",
    "report run.jsonl --html missing/page.html": "fastio: missing/page.html: No such file",
    "report run.jsonl --html junk.json": "not a fastio report",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    records = write_clips(folder, 3, rate=16000, seconds=(0.2, 0.3))
    junk = random.Random(0).randbytes(2000)
    contents = {
        "good.jsonl": "".join(f"{json.dumps(record)}\n" for record in records).encode(),
        "stale.jsonl": b'{"path": "gone.wav", "text": "a", "duration": 1}\n',
        "odd.txt": "".join(f"{each['path']};café;-\n" for each in records).encode("cp1252"),
        "other.json": b'{"model": {}}',
        "blank": b"",
        **dict.fromkeys(["junk.json", "broken/a.wav", "damaged/fastio-cache"], junk),
    }
    for name, content in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "empty").mkdir()
    (folder / "loop").symlink_to("loop")
    list(fastio.monitor(range(10), log=folder / "run.jsonl"))
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it.

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fastio", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize("line", CASES, ids=lambda line: line[:80])
def test_bad_input_is_one_line(line, run):
    message, before = run(line)  # Python prints an exit code that is text, and exits with 1.
    assert message.startswith("fastio: ") and message.isprintable()
    assert CASES[line] in message
    assert before == ""


@pytest.mark.parametrize(
    "line",
    [
        "train",
        "cache clear",
        "precompute good.jsonl",
        f"precompute good.jsonl --out out --jobs {10**30}",
        "inspect good.jsonl --threads many",
        "bench --clips 0",
        "report run.jsonl --run 0",
    ],
)
def test_a_wrong_flag_gets_the_usage_and_one_error(line, run):
    status, errors = run(line)
    assert status == 2
    assert errors.startswith("Usage: fastio") and errors.count("Error:") == 1


def test_a_warning_is_one_line_without_source_code(run):
    _, warned = run("bench stale.jsonl")
    assert warned.startswith("fastio: warning: ")
    assert warned.endswith("(on the command line: --audio-root FOLDER)\n")
    assert warned.count("\n") == 1


def test_the_advised_flags_make_precompute_work(run, tmp_path):
    line = f"precompute odd.txt --out {tmp_path} --column path=0 --column text=1"
    assert "--encoding NAME" in run(line)[0]
    assert run(f"{line} --encoding cp1252")[0] == 0
    assert [row.text for row in fastio.Corpus(tmp_path)] == ["café"] * 3


@pytest.fixture
def buffered():
    return {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def test_a_closed_pipe_ends_the_command_quietly(buffered):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [*COMMAND, "--version"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=buffered)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_line(buffered):
    with open("/dev/full", "wb") as full:
        command = [*COMMAND, "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=buffered)
    assert (done.returncode, done.stderr) == (1, b"fastio: No space left on device\n")


def test_text_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (tmp_path / "list.jsonl").write_text('{"path": "\\u0939.wav", "text": "a"}\n')
    done = subprocess.run(
        [*COMMAND, "inspect", tmp_path / "list.jsonl"],
        capture_output=True,
        env={**os.environ, "PYTHONIOENCODING": "latin-1"},
    )
    assert (done.returncode, done.stderr) == (3, b"")
    assert b"\\u0939.wav" in done.stdout


def test_ctrl_c_ends_the_command_quietly(tmp_path):
    os.mkfifo(log := tmp_path / "run.jsonl")
    with subprocess.Popen(
        [*COMMAND, "report", log],
        stderr=subprocess.PIPE,
        # A shell's background job, and so its children, would ignore the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        with open(log, "w"):  # Returns once the command has opened the pipe too.
            job.send_signal(signal.SIGINT)
        errors = job.communicate(timeout=60)[1]
    assert (job.returncode, errors.strip()) == (130, b"")
