"""`monitor`."""

import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from fastio.batching.settings import checked_integer
from fastio.diagnose.log import check_writable
from fastio.diagnose.recording.loaders import describe_loader
from fastio.diagnose.recording.recorder import EpochRecorder, Options, Sizes, run_id
from fastio.diagnose.recording.scalars import Callback, Scalars
from fastio.diagnose.runs import read_log
from fastio.diagnose.verdicts import Verdict, judge
from fastio.errors import SettingError

T = TypeVar("T")


def monitor(
    loader: Iterable[T],
    *,
    log: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    callback_steps: int = 50,
    sizes: Sizes | None = None,
    memory_limit_bytes: int | None = None,
    reset_peak_memory: bool = False,
) -> "Monitor[T]":
    """Yields what `loader` does, and records where the time goes in the loop around it.

    The result can be iterated again, and forwards `len` and attributes. Its `verdict()` says what
    limits the run so far.

    Args:
        loader: Any iterable, a stock DataLoader included.
        log: A file to append to, for `fastio report`; rank 1 writes `run.rank1.jsonl`. With
            neither a log nor a callback, the verdict is printed when the monitor's life ends.
        callback: Gets a dict of scalars and the number of steps so far.
        callback_steps: How often; it is also called as each epoch ends.
        sizes: Maps a batch to its size without and with padding, if the batch has neither
            lengths nor an `attention_mask` to tell them.
        memory_limit_bytes: What this process may use, if the system does not show that.
        reset_peak_memory: Whether to reset CUDA's peak after each step, to log each step's own.
            This changes what `torch.cuda.max_memory_allocated` tells your code.

    Example:
        >>> for batch in monitor(loader, log="run.jsonl"):
        ...     train_step(batch)
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise SettingError(f"monitor needs a loader to iterate, got {type(loader).__name__}")
    session = Session(
        log=log,
        callback=callback,
        callback_steps=callback_steps,
        sizes=sizes,
        memory_limit_bytes=memory_limit_bytes,
        reset_peak_memory=reset_peak_memory,
    )
    return Monitor(loader, session)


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


class Monitor(Generic[T]):
    """What `monitor` returns."""

    _loader: Iterable[T]
    _session: Session

    def __init__(self, loader: Iterable[T], session: Session) -> None:
        vars(self).update(_loader=loader, _session=session)
        weakref.finalize(self, session.finish)

    def __iter__(self) -> Iterator[T]:
        recorder = self._session.begin_epoch(self._loader)
        batches = iter(self._loader)  # At once, as a DataLoader starts its workers here.
        recorder.pause()
        return self._record(batches, recorder)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_loader" not in vars(self):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._loader, name, value)

    def verdict(self) -> Verdict:
        """What limits the run so far. It reads the whole log, so call it between epochs."""
        return self._session.verdict()

    def _record(self, batches: Iterator[T], recorder: EpochRecorder) -> Iterator[T]:
        is_exhausted = False
        recorder.resume()
        try:
            for batch in batches:
                recorder.batch_arrived(batch)
                # Not kept in a variable, or the batch would outlive the loop's `del`.
                handed_over = [batch]
                del batch
                yield handed_over.pop()
                recorder.step_done()
            is_exhausted = True
        finally:
            recorder.end(is_exhausted=is_exhausted)
