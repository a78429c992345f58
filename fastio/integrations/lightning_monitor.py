"""`fastio.monitor` as a Lightning callback, which leaves the trainer's loader as it is."""

import importlib.util
import os
import weakref
from typing import TYPE_CHECKING, Any

from fastio._util.system import import_optional
from fastio.diagnose.recording.recorder import EpochRecorder, Sizes
from fastio.diagnose.recording.session import Session
from fastio.diagnose.verdicts import Verdict


def _callback_classes() -> tuple[type, ...]:
    """Lightning comes under two names, and each trainer accepts only its own `Callback`."""
    names = [
        name
        for name in ("lightning.pytorch", "pytorch_lightning")
        if importlib.util.find_spec(name.partition(".")[0])
    ]
    return tuple(
        import_optional(name, package="lightning", purpose="MonitorCallback").Callback
        for name in names or ["lightning.pytorch"]
    )


_Callback = object if TYPE_CHECKING else type("_Callback", _callback_classes(), {})


class MonitorCallback(_Callback):  # type: ignore[misc, valid-type]
    """Records the training loop, and sends its scalars to the trainer's loggers.

    The arguments are those of `fastio.monitor`. Validation counts as neither waiting nor the step.

    Example:
        >>> trainer = lightning.Trainer(callbacks=[MonitorCallback(log="run.jsonl")])
    """

    def __init__(
        self,
        *,
        log: str | os.PathLike[str] | None = None,
        sizes: Sizes | None = None,
        memory_limit_bytes: int | None = None,
        reset_peak_memory: bool = False,
    ) -> None:
        # Not `self.log`, which Lightning overwrites.
        self._options: dict[str, Any] = {
            "log": log,
            "sizes": sizes,
            "memory_limit_bytes": memory_limit_bytes,
            "reset_peak_memory": reset_peak_memory,
        }
        self._session: Session | None = None
        self._recorder: EpochRecorder | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options, "_session": None, "_recorder": None}

    def verdict(self) -> Verdict:
        """What limits the run so far."""
        return (self._session or self._start_session(None)).verdict()

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self._start_session(trainer)

    def on_train_epoch_start(self, trainer: Any, *_: Any) -> None:
        assert self._session is not None
        self._end_epoch()
        self._recorder = self._session.begin_epoch(trainer.train_dataloader)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        if self._recorder is None:  # A run that resumes within an epoch does not announce it.
            self.on_train_epoch_start(trainer)
        assert self._recorder is not None
        self._recorder.batch_arrived(batch)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if self._recorder:
            self._recorder.step_done()
        if trainer.is_last_batch:  # Before validation, which then counts as between epochs.
            self._end_epoch()

    def on_validation_start(self, *_: Any) -> None:
        self._forget_wait()

    def on_save_checkpoint(self, *_: Any) -> None:
        self._forget_wait()

    def on_train_epoch_end(self, *_: Any) -> None:
        self._end_epoch()

    def on_exception(self, *_: Any) -> None:
        self._end_epoch()

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        self._end_epoch()
        if self._options["log"] is None and trainer.is_global_zero:
            trainer.print(self.verdict())

    def _start_session(self, trainer: Any) -> Session:
        trainer = trainer and weakref.proxy(trainer)

        def send(scalars: dict[str, float], steps: int) -> None:
            for logger in trainer.loggers:
                logger.log_metrics(scalars, step=trainer.global_step)

        every_steps = max(trainer.log_every_n_steps, 1) if trainer else 1
        self._session = Session(callback=send, callback_steps=every_steps, **self._options)
        weakref.finalize(self, self._session.finish)
        return self._session

    def _forget_wait(self) -> None:
        if self._recorder:
            self._recorder.forget_wait()

    def _end_epoch(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.end(is_exhausted=False)
