"""Turns the matrix's results into the docs' tables and plot."""

import re
from pathlib import Path
from statistics import median

from workloads import WORKLOADS

_TABLES = re.compile(r"(<!-- matrix -->\n).*?(<!-- /matrix -->)", re.S)
_PLOTTED = ["wav", "flac", "mp3", "mp3-24k", "opus", "augmented"]


def rates(entry: dict) -> list[float]:
    return [entry["audio_seconds"] / run["epoch_seconds"] for run in entry["runs"]]


def table(name: str, entries: dict[str, dict]) -> str:
    ranked = sorted(entries.values(), key=lambda entry: -median(rates(entry)))
    best_peer = max((median(rates(entry)) for entry in ranked if entry["is_peer"]), default=None)
    lines = [
        f"### {WORKLOADS[name].title}\n",
        "| loader | audio s per s | range | to best peer | CPU s per audio h "
        "| MB read per audio h | peak MB | first batch, s |",
        "|---" * 8 + "|",
    ]
    for entry in ranked:
        speeds, hours = rates(entry), entry["audio_seconds"] / 3600
        cells = [
            entry["title"],
            f"{median(speeds):,.0f}",
            f"{min(speeds):,.0f} to {max(speeds):,.0f}",
            f"{median(speeds) / best_peer:.1f}x" if best_peer else "",
            f"{median(run['cpu_seconds'] for run in entry['runs']) / hours:.2f}",
            f"{median(run['read_bytes'] for run in entry['runs']) / hours / 1e6:,.0f}",
            f"{entry['peak_bytes'] / 1e6:.0f}",
            f"{entry['first_batch_seconds']:.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def summary(name: str, entries: dict[str, dict]) -> str:
    by_title = {entry["title"]: entry for entry in entries.values()}
    speeds = {title: median(rates(entry)) for title, entry in by_title.items()}
    peer = max((title for title in by_title if by_title[title]["is_peer"]), key=speeds.get)
    alone = speeds.get("fastio, one thread")
    cells = [
        WORKLOADS[name].title,
        f"{speeds['fastio']:,.0f}",
        f"{alone:,.0f}" if alone else "",
        f"{speeds[peer]:,.0f} ({peer})",
        f"{speeds['fastio'] / speeds[peer]:.1f}x",
        ", ".join(f"{by_title[title]['peak_bytes'] / 1e6:.0f}" for title in ("fastio", peer)),
    ]
    return f"| {' | '.join(cells)} |"


def update_page(results: dict, page: Path) -> None:
    measured = results["workloads"]
    lines = [
        f"Audio seconds per second, on {results['hardware']}.\n",
        "| workload | fastio | on one thread | best of the peers | ratio "
        "| peak MB, fastio and that peer |",
        "|---" * 6 + "|",
        *(summary(name, measured[name]) for name in WORKLOADS if name in measured),
    ]
    text = "\n".join(lines) + "\n"
    page.write_text(_TABLES.sub(lambda found: found[1] + text + found[2], page.read_text()))


def plot(results: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    names = [name for name in _PLOTTED if name in results["workloads"]]
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    figure.suptitle(f"Audio seconds per second on {results['hardware']}", fontsize=11)
    for number, name in enumerate(names, 1):
        entries = results["workloads"][name].values()
        shown = [entry for entry in entries if entry["is_peer"] or entry["title"] == "fastio"]
        speeds = sorted((median(rates(entry)), entry["title"]) for entry in shown)
        axes = figure.add_subplot((len(names) + 1) // 2, 2, number)
        bars = axes.barh(
            [title for _, title in speeds],
            [speed for speed, _ in speeds],
            color=["#1668b8" if title == "fastio" else "#a9b1ba" for _, title in speeds],
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        axes.set_title(WORKLOADS[name].title, fontsize=10, loc="left")
        axes.set_xticks([])
        axes.margins(x=0.18)
        axes.tick_params(labelsize=9, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
