"""Resuming under NeMo, where Lightning loads the loader's state and the user cannot step in."""

import logging
from collections.abc import Mapping
from typing import Any

from fastio.errors import SettingError
from fastio.loader import Loader

_logger = logging.getLogger("fastio")


class TrainingLoader(Loader):
    """Accepts a state whenever the same rows would make the same batches."""

    exact_resume = True

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            # Without the digest of the transcripts. The plan's own digest still covers each row's
            # length, so a corrected transcript passes and a changed list of rows does not.
            super().load_state_dict({**state, "corpus": None})
        except SettingError as error:
            if error.kind != "changed":
                raise
            cause = str(error).partition(". ")[0]
            if self.exact_resume and state["progress"]:
                raise SettingError(
                    f"{cause}. Restore them, or pass exact_resume=False to attach, which draws the "
                    "rest of this epoch anew"
                ) from None
            if state["progress"]:
                _logger.warning("%s. The rest of this epoch is drawn anew", cause)
            self.set_epoch(state["epoch"])
