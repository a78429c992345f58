"""A Loader's saved state.

Version 1 is the sampler's (see `fastio.batching.state`) with one more key, `corpus`: a digest of
the utterances, or None for a dataset that is not speech. A Loader without a plan saves `{}`.
"""

import warnings
from collections.abc import Mapping
from typing import Any

from fastio.batching import BucketSampler
from fastio.batching.window_planner import WindowPlanner
from fastio.corpus.store.legacy import selection_fingerprint
from fastio.dataset.speech_view import SpeechView
from fastio.errors import FastioWarning, SettingError


def save_state(planner: BucketSampler | None, speech: SpeechView | None) -> dict[str, Any]:
    if planner is None:
        return {}  # Not an error, since Lightning asks every loader that has the method.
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
    fingerprints = [None, speech and speech.fingerprint]
    if isinstance(windowed := planner.cursor.planner, WindowPlanner) and _has_no_windows(state):
        planner.cursor.replace_planner(windowed.without_windows)
    if speech and isinstance(state, Mapping) and state.get("corpus") not in fingerprints:
        corpora = (part.corpus for part in speech.parts)
        earlier = (selection_fingerprint(each.table) or each.fingerprint() for each in corpora)
        fingerprints.append(speech.fingerprint_from(earlier))
    # The sampler's own refusals come first, as they can name what differs.
    position = planner.cursor.checked_state(state)[1]
    if speech and state.get("corpus") not in fingerprints:
        raise SettingError(
            "the saved state belongs to another corpus: the ids, transcripts or order of its rows "
            f"differ. Restore it, or call set_epoch({position.epoch}) instead to start that epoch "
            "afresh"
        )
    planner.load_state_dict(state)


def _has_no_windows(state: Any) -> bool:
    fingerprint = state.get("fingerprint") if isinstance(state, Mapping) else None
    return isinstance(fingerprint, Mapping) and "window_rows" not in fingerprint
