"""A Loader's saved state.

Version 1 is the sampler's (see `fastio.batching.state`) with one more key, `corpus`: a digest of
the utterances, or None for a dataset that is not speech. A Loader without a plan saves `{}`,
and `fastio.loader.mix.state` describes that of a Mix.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastio.batching import BucketSampler
from fastio.batching.planner import EpochPlanner, WholePlanner
from fastio.corpus.store.legacy import selection_fingerprint
from fastio.dataset.speech_view import SpeechView
from fastio.errors import FastioWarning, SettingError
from fastio.loader.mix.cursor import MixCursor
from fastio.loader.windowed import window_planner


def save_state(planner: BucketSampler | None, speech: SpeechView | None) -> dict[str, Any]:
    if planner is None:
        return {}  # Not an error, since trainers ask every loader that has the method.
    if isinstance(planner.cursor, MixCursor):
        return planner.state_dict()
    return {**planner.state_dict(), "corpus": speech.fingerprint if speech else None}


def load_state(
    planner: BucketSampler | None, speech: SpeechView | None, state: Mapping[str, Any]
) -> None:
    if planner is None:
        if state:
            raise SettingError("this state is of planned batches, but this Loader has no plan")
        warnings.warn(
            "this Loader keeps DataLoader's order, which has no saved position, so its next pass "
            "starts from the first batch; to resume, pass lengths and no sampler",
            FastioWarning,
            stacklevel=3,
        )
        return
    if isinstance(planner.cursor, MixCursor):
        return planner.load_state_dict(state)
    if isinstance(state, Mapping) and "mix" in state:
        raise SettingError("the saved state is of a Mix, but this Loader is not")
    cursor, usual = planner.cursor, planner.cursor.planner
    cursor.replace_planner(_planner_of(state, planner))
    try:
        # The sampler's own refusals come first, as they can name what differs.
        position = cursor.checked_state(state)[1]
        if speech and not _is_of_corpus(state, speech):
            raise SettingError(
                "the saved state belongs to another corpus: the ids, transcripts or order of its "
                f"rows differ. Restore it, or call set_epoch({position.epoch}) instead to start "
                "that epoch afresh"
            )
    except SettingError:
        cursor.replace_planner(usual)
        raise
    planner.load_state_dict(state)


def _planner_of(state: Any, sampler: BucketSampler) -> EpochPlanner:
    """A run goes on under the planner that it began with."""
    planner, facts = sampler.cursor.planner, getattr(sampler, "speech_facts", None)
    saved = state.get("fingerprint") if isinstance(state, Mapping) else None
    if facts is None or not isinstance(saved, Mapping):
        return planner
    if (has_windows := "window_rows" in saved) == ("window_rows" in planner.fingerprint):
        return planner
    if has_windows:
        return window_planner(facts, planner.settings)
    rows = np.arange(len(facts))
    return WholePlanner(facts.lengths(rows), facts.weights(rows), planner.settings)


def _is_of_corpus(state: Mapping[str, Any], speech: SpeechView) -> bool:
    if state.get("corpus") in (None, speech.fingerprint):
        return True
    earlier = speech.fingerprint_from(
        lambda part: selection_fingerprint(part.corpus.table) or part.corpus.fingerprint()
    )
    return bool(state["corpus"] == earlier)
