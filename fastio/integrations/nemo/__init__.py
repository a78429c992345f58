"""fastio under NeMo's ASR models."""

from fastio.integrations.nemo.attaching import attach
from fastio.integrations.nemo.budget import find_budget
from fastio.integrations.nemo.front_end import features_of

__all__ = ["attach", "features_of", "find_budget"]
