"""One conclusion about a run."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    """A name for programs to test; docs/diagnosing.md lists them."""
    headline: str
    evidence: str
    advice: str
