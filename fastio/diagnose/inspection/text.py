"""The result of an inspection, for a terminal."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from fastio.diagnose.wording import aligned, counted, duration

_BAR_WIDTH = 40
_EXAMPLES = 5
_QUOTED_CHARACTERS = 80
_STALE_PATHS = "No file was found. If the audio is elsewhere, pass --audio-root FOLDER."


def describe(result: Mapping[str, Any]) -> Iterator[str]:
    """Lines that still hold the corpus's own text as it is."""
    yield f"{counted(result['rows'], 'row')}, {duration(result['hours'] * 3600)} of readable audio"
    if result["durations"]:
        yield from _formats(result)
        yield ""
        yield from _durations(result["durations"])
    if result["batching"]:
        yield ""
        yield from _batching(result["batching"])
    yield ""
    yield from _faults(result)


def _formats(result: Mapping[str, Any]) -> Iterator[str]:
    rates, channels = result["sample_rates"].items(), result["channels"].items()
    yield "Sample rates: " + ", ".join(f"{hz} Hz ({counted(n, 'row')})" for hz, n in rates)
    yield "Channels: " + ", ".join(f"{count} ({counted(n, 'row')})" for count, n in channels)
    for key in ("speakers", "languages"):
        if shares := result[key]:
            named = [
                f"{_shortened(name, 20)} ({duration(share['hours'] * 3600)})"
                for name, share in islice(shares.items(), _EXAMPLES)
            ]
            more = ", ..." if len(shares) > _EXAMPLES else ""
            yield f"{key.capitalize()}: {len(shares):,}: {', '.join(named)}{more}"
    if not result["has_transcripts"]:
        yield "Transcripts: none"


def _durations(durations: Mapping[str, Any]) -> Iterator[str]:
    yield (
        "Durations: {min_seconds:.2f} s to {max_seconds:.2f} s, median {median_seconds:.2f} s"
    ).format_map(durations)
    bins = durations["histogram"]
    most = max(each["rows"] for each in bins)
    labels = aligned(
        [
            ["", f"{each['from_seconds']:g} to {each['to_seconds']:g} s", f"{each['rows']:,}"]
            for each in bins
        ]
    )
    for label, each in zip(labels, bins, strict=True):
        yield f"{label}  {'#' * -(-_BAR_WIDTH * each['rows'] // most)}".rstrip()


def _batching(batching: Mapping[str, Any]) -> Iterator[str]:
    limits = [
        f"{name}={batching[name]:g}"
        for name in ("batch_size", "max_batch_seconds")
        if batching[name]
    ]
    yield f"An epoch with {', '.join(limits)}:"
    table = [["", "steps", "rows a step", "padding", "largest batch"]]
    for name in ("bucketed", "random"):
        epoch = batching[name]
        table.append(
            [
                f"  {name}",
                f"{epoch['steps']:,}",
                f"{epoch['mean_rows']:.1f}",
                f"{epoch['padding']:.1%}",
                f"{epoch['largest_batch_seconds']:,.0f} s",
            ]
        )
    yield from aligned(table)


def _faults(result: Mapping[str, Any]) -> Iterator[str]:
    faults = result["faults"]
    if not faults:
        yield "No faults."
        return
    rows = len({fault["row"] for fault in faults})
    yield f"{counted(len(faults), 'fault')} in {counted(rows, 'row')}:"
    for kind, count in result["fault_counts"].items():
        if count:
            yield f"  {kind.replace('_', ' ')}: {count:,}"
        for fault in islice((each for each in faults if each["kind"] == kind), _EXAMPLES):
            yield f"    row {fault['row']}, {fault['path']}: {fault['cause']}"
            if kind.endswith("transcript") and fault["text"]:
                yield f'      "{_shortened(fault["text"], _QUOTED_CHARACTERS)}"'
        if count > _EXAMPLES:
            yield f"    and {count - _EXAMPLES:,} more; --json lists them all"
    if result["fault_counts"]["missing"] == result["rows"]:
        yield _STALE_PATHS


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 3] + "..."
