"""The conclusions about a run, and how they read in a terminal."""

import textwrap
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastio.diagnose.verdicts.finding import Finding
from fastio.diagnose.wording import counted, duration, memory

_WIDTH = 100


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """`str` gives it in plain words."""

    findings: tuple[Finding, ...]
    totals: Mapping[str, Any]
    """Figures for the whole run; None where the log does not tell."""
    notes: tuple[str, ...]
    """What the log lacks, or what else deserves a look."""

    @property
    def kinds(self) -> list[str]:
        return [finding.kind for finding in self.findings]

    def __str__(self) -> str:
        lines = []
        for finding in self.findings:
            lines += _wrapped(finding.headline, "")
            lines += [*_wrapped(finding.evidence, "  "), *_wrapped(f"Next: {finding.advice}", "  ")]
            lines.append("")
        figures = figures_of(self.totals)
        width = max(map(len, figures))
        lines += [f"{name:{width}}  {value}" for name, value in figures.items()]
        for note in self.notes:
            lines += ["", *_wrapped(note, "")]
        return "\n".join(lines)


def figures_of(totals: Mapping[str, Any]) -> dict[str, str]:
    """The totals that are known, by their labels."""
    figures = {"Steps": f"{totals['steps']:,} in {counted(totals['epochs'], 'epoch')}"}
    formats: list[tuple[str, str, Any]] = [
        ("Rows", "rows", "{:,.0f}".format),
        ("Audio", "audio_hours", lambda hours: f"{hours:,.2f} h"),
        ("Time in the loop", "seconds", duration),
        ("First step", "startup_seconds", duration),
        ("Between epochs", "between_epochs_seconds", duration),
        ("Waiting for data", "wait_share", "{:.1%}".format),
        ("A perfect loader", "max_speedup", "at most {:,.2f}x as fast".format),
        ("Padding", "padding", "{:.1%}".format),
        ("Cache hits", "cache_hit_share", "{:.1%}".format),
        ("GPU utilisation", "gpu_utilization", "{:.0%}".format),
        ("Peak GPU memory", "gpu_peak_bytes", memory),
        ("Peak process memory", "resident_bytes", memory),
    ]
    for label, name, show in formats:
        if totals.get(name) is not None:
            figures[label] = show(totals[name])
    for name, part in totals.get("parts", {}).items():
        figures[f"Part {name!r:.60}"] = f"{part['hours']:,.2f} h, {part['passes']:,.2f} passes"
    return figures


def _wrapped(text: str, indent: str) -> list[str]:
    # The names of stages come from the log, which may be anyone's.
    text = "".join(char for char in text if unicodedata.category(char) not in ("Cc", "Cs"))
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
