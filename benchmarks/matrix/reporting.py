"""Turns the matrix's results into the docs' tables and plot."""

import re
from pathlib import Path
from statistics import median

_TABLES = re.compile(r"(<!-- matrix -->\n).*?(<!-- /matrix -->)", re.S)


def rates(workload: dict, entry: dict) -> list[float]:
    return [workload["audio_seconds"] / run["epoch_seconds"] for run in entry["runs"]]


def table(workload: dict) -> str:
    entries = sorted(workload["entries"], key=lambda entry: -median(rates(workload, entry)))
    best_peer = max((median(rates(workload, e)) for e in entries if e["is_peer"]), default=None)
    lines = [
        f"### {workload['title']}\n",
        "| loader | audio s per s | range | to best peer "
        "| CPU s per audio h | peak MB | first batch, s |",
        "|---" * 7 + "|",
    ]
    for entry in entries:
        speeds = rates(workload, entry)
        middle = {key: median(run[key] for run in entry["runs"]) for key in entry["runs"][0]}
        cells = [
            entry["title"],
            f"{median(speeds):,.0f}",
            f"{min(speeds):,.0f} to {max(speeds):,.0f}",
            f"{median(speeds) / best_peer:.1f}x" if best_peer else "",
            f"{middle['cpu_seconds'] * 3600 / workload['audio_seconds']:.2f}",
            f"{middle['peak_bytes'] / 1e6:.0f}",
            f"{middle['first_batch_seconds']:.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def update_page(results: dict, page: Path) -> None:
    text = "\n".join([f"On {results['hardware']}.\n", *map(table, results["workloads"])])
    page.write_text(_TABLES.sub(lambda found: found[1] + text + found[2], page.read_text()))


def plot(results: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5), layout="constrained")
    figure.suptitle(f"Audio seconds per second on {results['hardware']}", fontsize=11)
    for number, workload in enumerate(results["workloads"], 1):
        shown = [e for e in workload["entries"] if e["is_peer"] or e["title"] == "fastio"]
        speeds = sorted((median(rates(workload, entry)), entry["title"]) for entry in shown)
        axes = figure.add_subplot(2, 2, number)
        bars = axes.barh(
            [title for _, title in speeds],
            [speed for speed, _ in speeds],
            color=["#1668b8" if title == "fastio" else "#a9b1ba" for _, title in speeds],
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        axes.set_title(workload["title"], fontsize=10, loc="left")
        axes.set_xticks([])
        axes.margins(x=0.18)
        axes.tick_params(labelsize=9, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
