"""What outlasts a pass over a loader: the options, the log and its verdict."""

import os
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from fastio.batching.settings import checked_integer
from fastio.diagnose.log import check_writable
from fastio.diagnose.recording.loaders import describe_loader
from fastio.diagnose.recording.recorder import EpochRecorder, Options, Sizes, run_id
from fastio.diagnose.recording.scalars import Callback, Scalars
from fastio.diagnose.runs import read_log
from fastio.diagnose.verdicts import Verdict, judge
from fastio.errors import SettingError


class Session:
    """The passes that share a log. Without a file of the caller's, it keeps a temporary one."""

    def __init__(
        self,
        *,
        log: str | os.PathLike[str] | None,
        callback: Callback | None,
        callback_steps: int,
        sizes: Sizes | None,
        memory_limit_bytes: int | None,
        reset_peak_memory: bool,
    ) -> None:
        checked_integer("callback_steps", callback_steps, minimum=1)
        if memory_limit_bytes is not None:
            memory_limit_bytes = checked_integer(
                "memory_limit_bytes", memory_limit_bytes, minimum=1
            )
        for name, function in (("callback", callback), ("sizes", sizes)):
            if function is not None and not callable(function):
                raise SettingError(f"{name} must be a function, got {function!r}")
        self._is_temporary = log is None
        self._prints_verdict = log is None and callback is None
        path = Path(tempfile.mkdtemp(prefix="fastio-monitor-"), "run.jsonl") if log is None else log
        self._options = Options(
            log=Path(path).expanduser().absolute(),
            scalars=Scalars(callback, callback_steps) if callback else None,
            sizes=sizes,
            memory_limit_bytes=memory_limit_bytes,
            reset_peak_memory=reset_peak_memory,
        )
        check_writable(self._options.log)
        self._process = os.getpid()
        self._open: weakref.WeakSet[EpochRecorder] = weakref.WeakSet()
        self._run: str | None = None

    def begin_epoch(self, loader: Any) -> EpochRecorder:
        self._run = run_id(describe_loader(loader))
        recorder = EpochRecorder(loader, self._options)
        self._open.add(recorder)
        return recorder

    def verdict(self) -> Verdict:
        for recorder in self._open:
            recorder.flush()
        return judge(read_log(self._options.log, run_id=self._run or ""))

    def end_epochs(self) -> None:
        for recorder in list(self._open):
            recorder.end(is_exhausted=False)

    def finish(self) -> None:
        if os.getpid() != self._process:
            return
        self.end_epochs()
        if self._prints_verdict and (verdict := self.verdict()).totals["steps"]:
            print(verdict, file=sys.stderr)
        if self._is_temporary:
            for path in self._options.log.parent.iterdir():
                path.unlink()
            self._options.log.parent.rmdir()
