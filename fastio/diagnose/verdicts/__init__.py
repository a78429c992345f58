"""Says what limits a run. A verdict is a pure function of the log."""

from fastio.diagnose.verdicts.finding import Finding
from fastio.diagnose.verdicts.judging import judge
from fastio.diagnose.verdicts.verdict import Verdict

__all__ = ["Finding", "Verdict", "judge"]
