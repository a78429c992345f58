"""The `ctm` and `rttm` of a Kaldi data folder, which name its recordings or its segments."""

from collections import defaultdict
from pathlib import Path

from fastio.corpus.discover.files import list_folder
from fastio.corpus.notices import warn_left_out
from fastio.corpus.parse.chunks import Options, as_list
from fastio.corpus.parse.keyed_lists import KeyedList
from fastio.corpus.parse.text import read_document
from fastio.corpus.timed import documents, tabular
from fastio.corpus.timed.labels import seconds_in

_NAMES = ("ctm", "rttm")


def recordings_of(
    script: Path, segments: KeyedList | None, audio: KeyedList, options: Options
) -> list[int | None]:
    """What `Recordings.add` gives each row; nothing if there is no such file."""
    names = [name for name in _NAMES if name in list_folder(script.parent)[0]]
    if not names or options.recordings is None:
        return []
    keys = as_list((segments or audio).keys)
    spans = [line.split() for line in as_list(segments.values)] if segments else [[k] for k in keys]
    # Kaldi takes the first channel unless a segment names another.
    sides = [(span[0], int(span[3]) if span[3:] and span[3].isdecimal() else 0) for span in spans]
    channels = defaultdict(set)
    for recording, channel in sides:
        channels[recording].add(channel)
    rows = {key: row for row, key in enumerate(keys)}
    numbers: dict[tuple[str, int], int] = {}
    for path in map(script.with_name, names):
        found = documents.parse_shared(read_document(path, options), str(path), path.name)
        unknown = [name for name in found if name and name not in channels and name not in rows]
        warn_left_out(str(path), unknown, "recordings that the folder does not list")
        for name, document in found.items():
            start, own = 0.0, [(name, channel) for channel in sorted(channels.get(name, ()))]
            if not own and name in rows:  # Its times count from the segment's start.
                start, own = seconds_in(spans[rows[name]][1]), [sides[rows[name]]]
            for side in own:
                is_mono = len(own) == len(document.channels) == 1
                labels = tabular.on_channel(document.channels, -1 if is_mono else side[1])
                moved = {
                    track: [(round(a + start, 9), round(b + start, 9), text) for a, b, text in each]
                    for track, each in labels.items()
                }
                numbers[side] = options.recordings.add(moved, (str(script), side))
    return list(map(numbers.get, sides))
