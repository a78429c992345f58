"""Control and bidirectional characters in users' paths and text never come out raw."""

import pickle
import subprocess
import sys
import traceback
import warnings

import pytest
from torch.utils.data import DataLoader

import fastio
from fastio.errors import AudioError, CorpusError, FastioWarning

NAME = "a\x1b[2J\n\r\x9b\u202e\u2066\u2028b"
ESCAPED = r"a\x1b[2J\n\r\x9b\u202e\u2066\u2028b"


def test_an_error_keeps_its_own_lines_and_words():
    error = pickle.loads(pickle.dumps(CorpusError(f"{NAME} می\u200cرود:", "  a second line")))
    assert str(error) == f"{ESCAPED} می\u200cرود:\n  a second line"


def test_the_traceback_of_a_quoted_cause():
    with pytest.raises(CorpusError) as caught:
        try:
            raise ValueError(NAME)
        except ValueError as error:
            raise CorpusError(f"cannot read it: {error}") from error
    assert "".join(traceback.format_exception(caught.value)).count(ESCAPED) == 2


def test_a_warning():
    with pytest.warns(FastioWarning) as caught:
        warnings.warn(NAME, FastioWarning, stacklevel=1)
    assert str(caught[0].message) == ESCAPED


@pytest.mark.filterwarnings("ignore::fastio.errors.FastioWarning")
def test_a_bad_row_in_the_log_and_from_a_worker(tmp_path, caplog):
    (tmp_path / f"{NAME}.wav").touch()
    corpus = fastio.Corpus.from_records([{"path": str(tmp_path / f"{NAME}.wav")}])
    with pytest.raises(fastio.FastioError):
        fastio.SpeechDataset(corpus, sample_rate=8000, on_error="skip")[0]
    assert ESCAPED in caplog.text and "\x1b" not in caplog.text
    with pytest.raises(AudioError) as caught:
        list(DataLoader(fastio.SpeechDataset(corpus, sample_rate=8000), num_workers=1))
    assert ESCAPED in str(caught.value) and "\nOriginal Traceback" in str(caught.value)


@pytest.mark.parametrize(
    "arguments", [["cache", "info", NAME], ["cache", "info", "a", NAME], ["cache", f"--{NAME}"]]
)
def test_the_command_line(arguments):
    code = "from fastio.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert done.returncode and rb"\x9b\u202e\u2066\u2028b" in done.stderr
    assert done.stderr.decode().replace("\n", "").isprintable()
