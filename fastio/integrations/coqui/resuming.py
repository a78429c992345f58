"""Tells the loader its epoch, and makes a continued run go on after its last step.

Coqui's Trainer does neither. Its checkpoints hold an epoch and a total of steps, but the total
gains one whenever a run is continued from a best model or an interrupt, so it cannot give the place
in the epoch. That is saved beside the first optimizer's state, where plain Coqui ignores it.
Version 1, under the key `fastio`:

    version      1
    epoch        the latest that has begun
    steps        how many of the epoch's steps are done
    epoch_steps  how many it has
    is_closed    whether the Trainer has also ended the epoch, and stepped its schedulers
"""

import math
import sys
import weakref
from typing import Any

from fastio.errors import SettingError
from fastio.integrations._versions import require_hooks
from fastio.integrations.coqui.datasets import coqui_module

_KEY, _VERSION = "fastio", 1


class Progress:
    """Follows the Trainer through the model's hooks."""

    def __init__(self) -> None:
        self._trainer: Any = lambda: None
        self._whole_loader: Any = None
        self._epoch = self._steps = self._epoch_steps = 0
        self._is_in_step = self._is_closed = self._owes_scheduler_step = False

    def __reduce__(self) -> Any:
        return Progress, ()  # A copy of the model belongs to no Trainer.

    def on_train_epoch_start(self, trainer: Any) -> None:
        self._put_loader_back(trainer)
        loader = trainer.train_loader
        # Not isinstance, since it may be inside a monitor.
        if not hasattr(loader, "after_steps"):
            return
        self._epoch = trainer.epochs_done
        loader.set_epoch(self._epoch)
        self._steps, self._epoch_steps, self._is_closed = 0, len(loader), False
        if self._trainer() is trainer:
            return
        require_hooks("coqui-tts-trainer", trainer, "continue_run", "total_steps_done")
        self._trainer = weakref.ref(trainer)
        optimizer = trainer.optimizer[0]
        getattr(optimizer, "optimizer", optimizer).register_state_dict_post_hook(self._save)
        if trainer.continue_run:
            self._steps, was_closed = self._saved_place(trainer)
            self._owes_scheduler_step = self._steps == self._epoch_steps and not was_closed
            # After an interrupt in an epoch's first step, Coqui would fail to compare with None.
            if trainer.best_loss["train_loss"] is None:
                trainer.best_loss["train_loss"] = math.inf
        if self._steps:
            is_over = self._steps == self._epoch_steps
            self._whole_loader = loader
            trainer.train_loader = [] if is_over else loader.after_steps(self._steps)

    def on_train_step_start(self, trainer: Any) -> None:
        self._is_in_step = True

    def on_train_step_end(self, trainer: Any) -> None:
        self._is_in_step = False
        self._steps += 1

    def on_train_epoch_end(self, trainer: Any) -> None:
        self._put_loader_back(trainer)
        self._is_closed = True
        # The Trainer steps only the schedulers of optimizers that have stepped in this process.
        if self._owes_scheduler_step and trainer.config.scheduler_after_epoch:
            for scheduler in filter(None, trainer.scheduler):
                scheduler.step()
        self._owes_scheduler_step = False

    def _put_loader_back(self, trainer: Any) -> None:
        if self._whole_loader is not None:
            trainer.train_loader, self._whole_loader = self._whole_loader, None

    def _save(self, optimizer: Any, state: dict[str, Any]) -> None:
        # A regular checkpoint is written at the end of a step. An interrupt's cuts the step short.
        ends_step = self._is_in_step and not isinstance(sys.exc_info()[1], KeyboardInterrupt)
        state[_KEY] = {
            "version": _VERSION,
            "epoch": self._epoch,
            "steps": self._steps + ends_step,
            "epoch_steps": self._epoch_steps,
            "is_closed": self._is_closed,
        }

    def _saved_place(self, trainer: Any) -> tuple[int, bool]:
        """How many of this epoch's steps are done, and whether the epoch was ended."""
        load = coqui_module("trainer.io").load_fsspec
        states = load(trainer.args.restore_path, map_location="cpu").get("optimizer") or [{}]
        saved = (states[0] if isinstance(states, list) else states).get(_KEY)
        count = self._epoch_steps
        if saved is None:  # The total is right in a run that was never continued.
            steps = trainer.total_steps_done - trainer.epochs_done * count
            return (min(steps, count) if 0 < steps <= count + 1 else 0), steps > count
        if saved["version"] > _VERSION:
            raise SettingError(f"{trainer.args.restore_path} was saved by a newer fastio; upgrade")
        if saved["epoch"] != trainer.epochs_done:  # It was interrupted as this epoch began.
            return 0, False
        if saved["steps"] == saved["epoch_steps"]:
            return count, saved["is_closed"]
        # With other rows or batch sizes, a number of steps no longer says which rows are done.
        return (saved["steps"] if saved["epoch_steps"] == count else 0), False
