"""fastio under Coqui's Trainer, for VITS."""

from fastio.integrations.coqui.attaching import attach, load_config

__all__ = ["attach", "load_config"]
