"""The page around the charts."""

import numpy as np

from fastio.diagnose.page.charts import escape
from fastio.diagnose.page.plots import plots
from fastio.diagnose.runs import Log
from fastio.diagnose.verdicts import Finding, Verdict
from fastio.diagnose.verdicts.judging import leading_timing
from fastio.diagnose.verdicts.timing import Timing
from fastio.diagnose.verdicts.verdict import figures_of
from fastio.diagnose.wording import duration

GENERATOR_TAG = '<meta name="generator" content="fastio report">'

_LONGEST_WAITS = 5
_TONES = {"not_the_loader": "good", "cannot_tell": "open"}
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --faint: #8881; --dim: #69727d }
@media (prefers-color-scheme: dark) { :root { --dim: #a3acb7 } }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 20px auto;
       padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 21px; margin: 0 0 14px }
h2 { font-size: 16px; margin: 0 }
section { border-left: 4px solid #e8833a; background: var(--faint); padding: 8px 14px;
          margin: 8px 0 }
section.good { border-color: #2fa37c }
section.open { border-color: #9aa3ad }
section p { margin: 2px 0 }
dl { display: flex; flex-wrap: wrap; gap: 6px 26px; margin: 16px 0 }
dt, li, th, figcaption span { color: var(--dim); font-size: 13px }
dd { margin: 0; font-weight: 600 }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr));
       gap: 12px 28px; margin-bottom: 16px }
figure { margin: 0 }
figcaption span { margin-left: 12px; display: inline-block }
figcaption i { display: inline-block; width: 9px; height: 9px; margin-right: 4px }
svg { width: 100%; overflow: visible }
svg text { fill: var(--dim); font-size: 11px }
svg path { stroke: var(--line) }
svg polyline { fill: none; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round }
svg circle { opacity: .55 }
th, td { text-align: left; padding: 2px 28px 2px 0 }
ul { padding-left: 18px }
"""


def render_page(name: str, log: Log, verdict: Verdict) -> str:
    timing = leading_timing(log) if log.ranks else None
    figures = "".join(
        f"<div><dt>{escape(label)}</dt><dd>{escape(value)}</dd></div>"
        for label, value in figures_of(verdict.totals).items()
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
{GENERATOR_TAG}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(name)}: fastio report</title>
<style>{_STYLE}</style>
<h1>{escape(name)}</h1>
{"".join(map(_finding, verdict.findings))}
<dl>{figures}</dl>
<main>{"".join(plots(log, timing)) if timing else ""}</main>
{_longest_waits(timing) if timing else ""}
<ul>{"".join(f"<li>{escape(note)}</li>" for note in verdict.notes)}</ul>
</html>
"""


def _finding(finding: Finding) -> str:
    return (
        f'<section class="{_TONES.get(finding.kind, "")}"><h2>{escape(finding.headline)}</h2>'
        f"<p>{escape(finding.evidence)}</p><p><b>Next:</b> {escape(finding.advice)}</p></section>"
    )


def _longest_waits(timing: Timing) -> str:
    names = timing.run.first_ids
    steps = [int(step) for step in np.argsort(-timing.wait)[:_LONGEST_WAITS]]
    rows = "".join(
        f"<tr><td>{step}</td><td>{duration(timing.wait[step])}</td>"
        f"<td>{escape(names[step])}</td></tr>"
        for step in steps
        if step and step in names
    )
    head = "<tr><th>step</th><th>wait</th><th>the batch's first row</th></tr>"
    return rows and f"<h2>Longest waits</h2><table>{head}{rows}</table>"
