"""`monitor`."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar

from fastio._util.first_use import announce_use
from fastio.diagnose.recording.recorder import EpochRecorder, Sizes
from fastio.diagnose.recording.scalars import Callback
from fastio.diagnose.recording.session import Session
from fastio.diagnose.verdicts import Verdict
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
    announce_use()
    return Monitor(loader, session)


def unmonitored(value: Any) -> Any:
    """The loader inside a monitor, or else the value itself."""
    return unmonitored(value._loader) if isinstance(value, Monitor) else value


def monitored_like(given: Any, loader: Any) -> Any:
    """`loader`, which a trainer has made out of `given`, in the monitor that `given` may be."""
    if not isinstance(given, Monitor):
        return loader
    inner = monitored_like(given._loader, loader)
    return given if inner is given._loader else Monitor(inner, given._session, owner=given)


class Monitor(Generic[T]):
    """What `monitor` returns."""

    _loader: Iterable[T]
    _session: Session

    def __init__(self, loader: Iterable[T], session: Session, *, owner: object = None) -> None:
        """The session ends with the monitor, or else with the `owner` that it keeps alive."""
        vars(self).update(_loader=loader, _session=session, _owner=owner)
        # From Python 3.12, the check of a protocol passes over `__getattr__`.
        for name in ("state_dict", "load_state_dict"):
            if hasattr(loader, name):
                vars(self)[name] = getattr(loader, name)
        if owner is None:
            weakref.finalize(self, session.finish)

    def __iter__(self) -> Iterator[T]:
        recorder = self._session.begin_epoch(self._loader)
        batches = iter(self._loader)  # At once, as a DataLoader starts its workers here.
        recorder.pause()
        return _Pass(self, batches, recorder)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_loader" not in vars(self):
            raise AttributeError(name)
        value = getattr(self._loader, name)
        return partial(self._after_steps, value) if name == "after_steps" else value

    def _after_steps(self, after_steps: Callable[[int], Iterable[T]], steps: int) -> "Monitor[T]":
        """A trainer that resumes asks a Loader for the rest of an epoch. That is recorded too."""
        return Monitor(after_steps(steps), self._session, owner=self)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._loader, name, value)

    def verdict(self) -> Verdict:
        """What limits the run so far. It reads the whole log, so call it between epochs."""
        return self._session.verdict()


class _Pass(Iterator[T]):
    """Not a generator, which an error would end, losing the rest of the epoch."""

    def __init__(self, owner: Monitor[T], batches: Iterator[T], recorder: EpochRecorder) -> None:
        self._owner = owner  # Its log must outlast this pass.
        self._batches = batches
        self._recorder = recorder
        self._is_in_step = False

    def __next__(self) -> T:
        recorder = self._recorder
        if self._is_in_step:
            self._is_in_step = False
            recorder.step_done()
        else:
            recorder.resume()
        try:
            batch = next(self._batches)
        except StopIteration:
            recorder.end(is_exhausted=True)
            self.close()
            raise
        except BaseException:
            recorder.pause()
            recorder.flush()
            raise
        recorder.batch_arrived(batch)
        self._is_in_step = True
        return batch

    def close(self) -> None:
        self._recorder.end(is_exhausted=False)
        self._batches, self._is_in_step = iter(()), False

    __del__ = close
