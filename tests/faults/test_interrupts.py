"""Ctrl-C, as a real SIGINT."""

import multiprocessing
import os
import signal
import time

import psutil
import pytest

import fastio
from fastio.cache import upkeep
from tests.cache.helpers import entries_of, manifest_of
from tests.faults.helpers import HANG_SECONDS, expect, is_running, planned, press_ctrl_c, running
from tests.loading.helpers import dataset_of, eventually, loader_threads, rows_of
from tests.storage.object_server import ObjectServer


class Interrupter:
    """A transform that holds back one batch, and interrupts the loop while that waits for it."""

    def __init__(self):
        self.rows, self.process = None, os.getpid()
        self.is_asked_for, self.was_caught = multiprocessing.Event(), multiprocessing.Event()

    def __call__(self, batch):
        if batch["index"].tolist() == self.rows and not self.was_caught.is_set():
            assert self.is_asked_for.wait(HANG_SECONDS)
            time.sleep(0.05)
            os.kill(self.process, signal.SIGINT)
            time.sleep(0.2)
        return batch


@pytest.fixture
def interrupter():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield Interrupter()
    signal.signal(signal.SIGINT, before)


def interrupted_pass(loader, interrupter, step, on_interrupt=lambda: None):
    batches = iter(loader)
    delivered = [next(batches) for _ in range(step)]
    with pytest.raises(KeyboardInterrupt):
        interrupter.is_asked_for.set()
        next(batches)
    interrupter.was_caught.set()
    on_interrupt()
    return rows_of([*delivered, *batches])


@pytest.mark.parametrize(
    ("workers", "threads", "step"), [(0, True, 2), (2, True, 0), (2, True, 5), (1, False, 2)]
)
def test_a_caught_interrupt_loses_no_batch(records, interrupter, workers, threads, step):
    options = {"batch_size": 4, "shuffle": True, "seed": 0}
    before, resumed = loader_threads(), fastio.Loader(dataset_of(records), **options)
    loader = fastio.Loader(
        resumed.dataset, num_workers=workers, threads=threads, transform=interrupter, **options
    )
    expected = planned(loader, 0)
    interrupter.rows = expected[step]

    def save():
        resumed.load_state_dict(loader.state_dict())
        assert eventually(lambda: not loader_threads() - before)

    assert interrupted_pass(loader, interrupter, step, save) == expected
    assert rows_of(resumed) == expected[step:]
    assert rows_of(loader) == planned(loader, 1)


def test_nor_does_it_with_the_callers_sampler(records, interrupter):
    expected = [[0, 1], [2, 3], [4, 5], [6, 7]]
    interrupter.rows = expected[1]
    loader = fastio.Loader(
        dataset_of(records), batch_sampler=expected, num_workers=1, transform=interrupter
    )
    assert interrupted_pass(loader, interrupter, 1) == expected


def test_a_program_that_forks_is_interrupted_and_exits(records, tmp_path):
    """In one, since an interpreter is slow to start. A terminal's Ctrl-C reaches workers too."""
    program = """
        import os, time, fastio
        def stall(batch):
            if batch["index"][0] == 8:
                time.sleep(0.1)
                print("waiting")
                time.sleep(1)
            return batch
        dataset = fastio.SpeechDataset(sys.argv[1], cache=sys.argv[2], read_ahead=2)
        batches = iter(fastio.Loader(dataset, 4, num_workers=2))
        first = next(batches)
        if (child := os.fork()) == 0:
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        print([row for batch in [first, *batches] for row in batch["index"].tolist()])

        loader = fastio.Loader(dataset, 4, num_workers=1, threads=False)
        list(loader)
        try:
            print("between epochs")
            time.sleep(100)
        except KeyboardInterrupt:
            pass
        print([row for batch in loader for row in batch["index"].tolist()])
        for batch in fastio.Loader(dataset, 4, num_workers=2, transform=stall):
            pass
        time.sleep(100)
    """
    with running(program, os.path.dirname(records[0]["path"]), tmp_path) as process:
        expect(process, 7)
        expect(process, list(range(24)))
        expect(process, "between epochs")
        press_ctrl_c(process)
        expect(process, list(range(24)))
        expect(process, "waiting")
        workers = psutil.Process(process.pid).children(recursive=True)
        press_ctrl_c(process)
        assert process.wait(HANG_SECONDS) == -signal.SIGINT
        assert not any(map(is_running, workers))
        errors = process.stderr.read()
    assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n"), errors


def test_workers_outlive_a_ctrl_c_that_the_loop_catches():
    program = """
        import time, fastio
        for batch in fastio.Loader(range(12), lengths=[1] * 12, num_workers=1, threads=False):
            try:
                print(batch.item())
                time.sleep(100 * (batch.item() == 2))
            except KeyboardInterrupt:
                pass
    """
    with running(program) as process:
        for row in range(12):
            expect(process, row)
            if row == 2:
                press_ctrl_c(process)
        assert process.wait(HANG_SECONDS) == 0


def test_a_read_that_never_returns_holds_up_neither_close_nor_ctrl_c(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    program = """
        import time
        import fastio
        class Stuck:
            def __len__(self):
                return 8
            def __getitem__(self, row):
                return open(sys.argv[1]).read()
        for threads in (True, False):
            options = dict(num_workers=2, threads=threads, timeout=0.1)
            loader = fastio.Loader(Stuck(), lengths=[1] * 8, **options)
            batches = iter(loader)
            try:
                next(batches)
            except RuntimeError as error:
                print(error)
            loader.close()
            batches.close()
        batches = iter(fastio.Loader(Stuck(), num_workers=2, threads=True, timeout=0.1))
        try:
            next(batches)
        except RuntimeError as error:
            cause = str(error)
        print("stuck:", cause, flush=True)
        time.sleep(100)
    """
    with running(program, tmp_path / "fifo") as process:
        for _ in range(2):
            expect(process, "Loader timed out after 0.1 seconds")
        expect(process, "stuck: Loader timed out after 0.1 seconds")
        press_ctrl_c(process)
        assert process.wait(HANG_SECONDS) == -signal.SIGINT
        assert process.stderr.read().count("Traceback") == 1


def test_precompute_stops_without_fetching_what_is_queued_and_resumes(records, tmp_path):
    folder, clips = tmp_path / "cache", records[0]["path"].rpartition("/")[0]
    (tmp_path / "bucket").mkdir()
    for row in range(260):
        (tmp_path / "bucket" / f"{row}.wav").symlink_to(f"{clips}/clip0-0.wav")
    with ObjectServer(tmp_path).running() as server:
        rows = [{"path": f"{server.url}/bucket/{row}.wav", "text": ""} for row in range(260)]
        manifest = manifest_of(rows, tmp_path)
        command = ["precompute", manifest, "--out", folder, "--sample-rate", 16000]
        command += ["--read-ahead", 2, "--jobs", 4, "--no-check-sources"]

        def downloads():
            return sum(method == "GET" for method, _ in list(server.requests))

        with running("from fastio.cli import main; main()", *command) as process:
            assert "rows need about" in process.stderr.readline()
            server.delay_seconds, before = 0.02, downloads()
            assert eventually(lambda: downloads() > before + 4)
            press_ctrl_c(process)
            before = downloads()
            assert process.wait(HANG_SECONDS) == 130
            assert "Traceback" not in process.stderr.read()
        assert downloads() - before <= 4 * 8 + 8  # Those of the four tasks that had begun.
        kept, server.delay_seconds = len(entries_of(folder)), 0
        summary = fastio.precompute(manifest, folder, sample_rate=16000)
    assert (summary["reused"], summary["computed"]) == (kept, 260 - kept) and 0 < kept < 260
    assert upkeep.verify(folder) == (260, [])


def test_phonemizing_stops_its_helpers_and_can_go_on():
    program = """
        import fastio
        phonemes = fastio.Phonemes("en-us", cache=False)
        first = phonemes.phonemize(["hello", "world"])
        texts = [f"{number} is a number that takes long to say" for number in range(10**5)]
        try:
            print("started")
            phonemes.phonemize(texts)
        except KeyboardInterrupt:
            print(phonemes.phonemize(["hello", "world"]) == first)
        phonemes.phonemize(texts)
    """
    with running(program) as process:
        helpers = set()
        for line in ("started", True):
            expect(process, line)
            helper = psutil.Process(process.pid).children()[0]
            idle = helper.cpu_times().user
            assert eventually(lambda: helper.cpu_times().user > idle + 0.05)  # noqa: B023
            helpers |= set(psutil.Process(process.pid).children())
            press_ctrl_c(process)
        assert process.wait(HANG_SECONDS) == -signal.SIGINT
        assert not any(map(is_running, helpers))
