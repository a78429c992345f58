import os
import signal
import subprocess
import sys
import textwrap
import traceback
from contextlib import contextmanager, suppress

import psutil

HANG_SECONDS = 60


def planned(loader, epoch):
    return [list(rows) for rows in loader.batch_sampler.plan(epoch)]


def run_forked(function):
    """Fails if `function` does in a forked child, or hangs there."""
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(HANG_SECONDS)
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


@contextmanager
def running(program, *arguments):
    """A Python process that leads a process group, as a terminal's job does."""
    # A shell makes its background jobs ignore SIGINT, and this suite may be one.
    start = "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    start += f"signal.alarm({2 * HANG_SECONDS})\n"
    command = [sys.executable, "-u", "-c", start + textwrap.dedent(program), *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def expect(process, line):
    said = process.stdout.readline()
    assert said == f"{line}\n", said or process.stderr.read()


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
