"""The result of an inspection, for a terminal."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from fastio.corpus.table.provenance import shortened
from fastio.diagnose.wording import aligned, counted, duration
from fastio.text.messages import name_symbol

_BAR_WIDTH = 40
_EXAMPLES = 5
_SYMBOLS_SHOWN = 20
_TRACKS_SHOWN = 10
_NAME_CHARACTERS = 20
_QUOTED_CHARACTERS = 80
_STALE_PATHS = "No file was found. If the audio is elsewhere, pass --audio-root FOLDER."


def describe(result: Mapping[str, Any]) -> Iterator[str]:
    """Lines that still hold the corpus's own text as it is."""
    clips = f" with {counted(result['clips'], 'clip')}" * (result["clips"] != result["rows"])
    hours = duration(result["hours"] * 3600)
    yield f"{counted(result['rows'], 'row')}{clips}, {hours} of readable audio"
    yield from _reading(result)
    if result["durations"]:
        yield from _formats(result)
        yield ""
        yield from _durations(result["durations"])
    if result["tracks"]:
        yield ""
        yield from _tracks(result["tracks"])
    if result["batching"]:
        yield ""
        yield from _batching(result["batching"])
    if result["tokens"]:
        yield ""
        yield from _tokens(result["tokens"])
    if features := result["features"]:
        yield ""
        yield (
            "Features of {preset}, before its own normalisation, over {frames:,} frames: "
            "mean={mean:.6f}, std={std:.6f}"
        ).format_map(features)
    yield ""
    yield from _faults(result)


def _reading(result: Mapping[str, Any]) -> Iterator[str]:
    if result["filtered_rows"]:
        yield f"Left out: {counted(result['filtered_rows'], 'row')}"
    if columns := result["columns"]:
        yield "Columns:"
        width = max(len(shortened(use["name"], _NAME_CHARACTERS)) for use in columns)
        for use in columns:
            name = shortened(use["name"], _NAME_CHARACTERS)
            yield f'  {name:{width}}  {use["role"]:8}  "{use["sample"]}"'
    is_missing = result["fault_counts"]["missing"] == result["clips"]
    if result["clips"]:
        yield f"Audio {'not found ' * is_missing}in: {', '.join(result['audio_folders'])}"


def _tracks(tracks: Mapping[str, Any]) -> Iterator[str]:
    kinds = {"overlaps": "overlaps", "past_the_end": "past the end"}
    table = [["Tracks:", "recordings", "intervals", "labels", "time", *kinds.values()]]
    examples = []
    for name, track in islice(tracks.items(), _TRACKS_SHOWN):
        name = shortened(name, _NAME_CHARACTERS)
        counts = [f"{track[key]:,}" for key in ("recordings", "intervals", "labels")]
        tallies = [f"{track[kind]['count']:,}" for kind in kinds]
        table.append([f"  {name}", *counts, duration(track["hours"] * 3600), *tallies])
        examples += [
            f"  {name}, {words}: first in {each['recording']} at {each['start']:.2f} to "
            f'{each["end"]:.2f} s, "{shortened(each["label"], _NAME_CHARACTERS)}"'
            for kind, words in kinds.items()
            for each in track[kind]["examples"][:1]
        ]
    yield from aligned(table)
    if len(tracks) > _TRACKS_SHOWN:
        yield f"  and {len(tracks) - _TRACKS_SHOWN:,} more; --json lists them all"
    yield from examples


def _tokens(tokens: Mapping[str, Any]) -> Iterator[str]:
    if not tokens["rows_with_losses"]:
        yield "The tokenizer loses nothing."
        return
    yield (
        f"The tokenizer loses something in {counted(tokens['rows_with_losses'], 'row')}, and "
        f"refuses {tokens['refused_rows']:,} of them:"
    )
    lost = tokens["lost_symbols"]
    for symbol, each in islice(lost.items(), _SYMBOLS_SHOWN):
        times, rows = counted(each["count"], "time"), counted(each["rows"], "row")
        yield f"  {name_symbol(symbol)}: {times} in {rows}"
    if len(lost) > _SYMBOLS_SHOWN:
        yield f"  and {len(lost) - _SYMBOLS_SHOWN:,} more; --json lists them all"


def _formats(result: Mapping[str, Any]) -> Iterator[str]:
    rates, channels = result["sample_rates"].items(), result["channels"].items()
    unit = "row" if result["clips"] == result["rows"] else "clip"
    yield "Sample rates: " + ", ".join(f"{hz} Hz ({counted(n, unit)})" for hz, n in rates)
    yield "Channels: " + ", ".join(f"{count} ({counted(n, unit)})" for count, n in channels)
    for key in ("speakers", "languages"):
        if shares := result[key]:
            named = [
                f"{shortened(name, _NAME_CHARACTERS)} (number {result[f'{key[:-1]}_map'][name]}, "
                f"{duration(share['hours'] * 3600)})"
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
                yield f'      "{shortened(fault["text"], _QUOTED_CHARACTERS)}"'
        if count > _EXAMPLES:
            yield f"    and {count - _EXAMPLES:,} more; --json lists them all"
    if result["fault_counts"]["missing"] == result["clips"] > 0:
        yield _STALE_PATHS
