"""Plans batches, has workers build them, and delivers them."""

from fastio.loader.loader import Loader

__all__ = ["Loader"]
