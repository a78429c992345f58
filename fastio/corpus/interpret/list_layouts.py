"""Holds a list without a header against the known layouts. Exactly one of them must fit."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from fastio.corpus.discover.files import is_audio_name
from fastio.corpus.interpret.cells import read_labels
from fastio.corpus.interpret.column_evidence import Evidence, Shape, shape_of
from fastio.corpus.interpret.roles import ROLES
from fastio.corpus.parse.chunks import Chunk
from fastio.corpus.table.ids import default_id
from fastio.corpus.table.provenance import shortened
from fastio.errors import CorpusError

LAYOUTS = (
    "path text",
    "path raw text",  # LJSpeech: the transcript before and after normalisation.
    "path speaker text",  # VITS, Piper
    "path text speaker",  # StyleTTS 2, Mellotron
    "path language text",
    "path text language",
    "path speaker language text",  # GPT-SoVITS, MeloTTS
    "path speaker language text any any any",  # The same with phones, tones and their counts.
    "path speaker text language",
    "path text speaker language",
    "path text speaker emotion",
    "path speaker text emotion",
    "path speaker emotion text",
    "path text speaker style measure",  # RAD-TTS
    "path speaker raw text",
    "path raw text speaker",
    "path raw text speaker language",
    "text path",
    "id path text",
    "speaker path text",
    "speaker text path",
    "text speaker path",
    # These two are never taken. Where one fits, the list may as well have no transcripts.
    "path speaker",
    "id path",
)
_STATED_BY_FORMAT = {
    "ljspeech": {2: "path text", 3: "path raw text"},
    "piper": {2: "path text", 3: "path speaker text"},
    "vits": {2: "path text", 3: "path speaker text"},
}
_READINGS_SHOWN = 8
_MAX_EMOTIONS = 100  # Larger numbers may be milliseconds.

Reading = dict[str, str]
"""The column, by its position, of each role."""


def choose_reading(chunk: Chunk, format: str, chosen: Mapping[str, str | None]) -> Reading:
    """`chosen` are the caller's `columns=`, which need no evidence."""
    columns = {name: Evidence(cells) for name, cells in chunk.columns.items()}
    path = chosen.get("path") or _path_column(columns)
    if path not in columns or "text" in chosen or len(columns) == 1:
        return {"path": path}
    pinned = {role: name for role, name in chosen.items() if name in columns and role != "path"}

    if (
        not pinned
        and path == "0"
        and (layout := _STATED_BY_FORMAT.get(format, {}).get(len(columns)))
    ):
        reading = dict(zip(layout.split(), columns, strict=True))
        if not _contradicts_format(reading, columns):
            return reading
        raise _refusal(chunk, path, columns, [], f"the columns are not those of format={format!r}")

    free = [name for name in columns if name not in pinned.values()]
    files = [name for name in free if columns[name].is_text_files]
    if len(files) == 1 and len(free) == 2:
        return {"path": path, "text": files[0]}
    needed = [name for name in free if name == path or not _says_nothing(name, path, columns)]
    if needed == [path] and (
        pinned or all(columns[name].is_blank for name in free if name != path)
    ):
        return {"path": path}
    readings = _fitting(free, path, pinned, columns) or _fitting(needed, path, pinned, columns)
    if not readings and (labels := [n for n in needed if n != path and columns[n].is_traits]):
        rest = [name for name in needed if name not in labels]
        if len(rest) == 2 or all(columns[name].is_splits for name in labels):
            readings = _fitting(rest, path, pinned, columns)
    if not {"offset", "end"} & set(chosen) and (times := _possible_span(free, path, columns)):
        texts = [name for name in free if name != path and columns[name].is_words][:1]
        whole = {"path": path} | dict(zip(["text"], texts, strict=False))
        spans = [whole | {"offset": times[0], end: times[-1]} for end in ("end", "duration")]
        spans = spans if len(times) > 1 else [whole | {"offset": times[0]}]
        raise _refusal(chunk, path, columns, [*spans, whole], "some numbers may be times")
    if len(readings) == 1 and "speaker" not in chosen and _may_be_any_label(readings[0], columns):
        readings.append({role: name for role, name in readings[0].items() if role != "speaker"})
    if len(readings) == 1 and "text" in readings[0]:
        return readings[0]
    raise _refusal(chunk, path, columns, readings if len(readings) > 1 else [], "")


def _may_be_any_label(reading: Reading, columns: Mapping[str, Evidence]) -> bool:
    """The toolkits that put speakers last give them numbers, so a word there may be anything."""
    if list(reading) != ["path", "text", "speaker"]:
        return False
    return not columns[reading["speaker"]].shows_speakers(columns[reading["path"]])


def split_column(chunk: Chunk, reading: Reading, chosen: Mapping[str, str | None]) -> str | None:
    """The spare column that holds `train`, `test` and the like."""
    spare = (n for n in chunk.columns if n not in (*_known(reading).values(), *chosen.values()))
    return next((name for name in spare if Evidence(chunk.columns[name][:1024]).is_splits), None)


def check_later_rows(chunk: Chunk, reading: Reading, chosen: Mapping[str, str | None]) -> None:
    """A reading rests on the first rows, and lists of two layouts do get joined with `cat`."""
    for role in ("speaker", "language"):
        if role not in reading or role in chosen or not len(chunk):
            continue
        names, positions = read_labels(chunk, reading[role])
        is_sentence = np.array([shape_of(name.strip()) == Shape.SENTENCE for name in names])
        if is_sentence.any():
            row = int(is_sentence[positions].argmax())
            cell = shortened(names[positions[row]])
            raise CorpusError(
                f"{chunk.place(row)}: column {reading[role]} has held {role}s so far, but here it "
                f"is {cell!r}; if that is one, pass {_argument(reading)}"
            )


def _path_column(columns: Mapping[str, Evidence]) -> str:
    """The one with the most audio files, else the first that is not sentences."""
    shares = {name: column.share(is_audio_name) for name, column in columns.items()}
    if any(shares.values()):
        return max(shares, key=shares.__getitem__)
    return next((name for name, column in columns.items() if not column.has_sentences), "0")


def _fitting(
    names: list[str], path: str, pinned: Mapping[str, str], columns: Mapping[str, Evidence]
) -> list[Reading]:
    """The layouts that these columns fit, without repeats."""
    found: dict[tuple[tuple[str, str], ...], Reading] = {}
    for layout in LAYOUTS:
        roles = [role for role in layout.split() if role not in pinned]
        if len(roles) == len(names) and names[roles.index("path")] == path:
            reading = dict(zip(roles, names, strict=True))
            if all(_fits(role, reading | dict(pinned), columns) for role in reading):
                found.setdefault(tuple(_known(reading).items()), reading | dict(pinned))
    return list(found.values())


def _says_nothing(name: str, path: str, columns: Mapping[str, Evidence]) -> bool:
    """Whether a column is neither words nor a label, and so may stand anywhere in a layout."""
    column = columns[name]
    if column.is_blank or column.is_files or column.is_measures:
        return True
    return len(columns) > 2 and _are_stems(column, columns[path])


def _fits(role: str, reading: Reading, columns: Mapping[str, Evidence]) -> bool:
    column, paths = columns[reading[role]], columns[reading["path"]]
    texts = columns[reading["text"]] if "text" in reading else None
    match role:
        case "text":
            return column.is_words
        case "raw":
            assert texts is not None
            is_name = texts.has_sentences and not column.share_from(Shape.PHRASE)
            return not is_name and column.is_words and column.is_respelled_in(texts)
        case "speaker" if texts is None:
            are_names = not column.share_from(Shape.PHRASE) and len(column.counts) > 1
            return column.is_numbers or (are_names and column.repeats)
        case "speaker":
            assert texts is not None
            if not column.counts:
                return list(reading)[1:3] == ["speaker", "language"]
            if {"emotion", "style"} & set(reading) and (column.is_emotions or column.is_languages):
                return False
            return not _are_stems(column, paths) and column.names_speakers(texts, paths)
        case "language":
            # `no` and `is` are words as well.
            is_clear = texts is not None and (texts.has_phrases or "speaker" in reading)
            return column.is_languages and is_clear
        case "emotion":
            # Only in the usual order do two numbers tell which is the speaker's.
            is_usual = list(reading) == ["path", "text", "speaker", "emotion"]
            is_numbered = is_usual and columns[reading["speaker"]].is_numbers
            is_small = column.is_numbers and max(column.values or ()) < _MAX_EMOTIONS
            return column.is_emotions or (is_numbered and is_small)
        case "style":
            is_name = column.is_words and not column.share_from(Shape.PHRASE)
            return is_name and not column.is_languages and texts is not None and texts.has_phrases
        case "measure":
            return column.is_measures
        case "id":
            return column.is_ids and (
                texts is None or texts.has_phrases or _are_stems(column, paths)
            )
    return True


def _are_stems(column: Evidence, paths: Evidence) -> bool:
    stems = (default_id(cell.replace("\\", "/"), 0.0) for cell in paths.cells)
    return column.is_ids and not column.is_numbers and column.cells == list(stems)


def _contradicts_format(reading: Reading, columns: Mapping[str, Evidence]) -> bool:
    texts, paths = columns[reading["text"]], columns[reading["path"]]
    if len(reading) == 2:
        return False
    if not texts.is_words and not texts.is_blank:
        return True
    if "raw" in reading:
        raw = columns[reading["raw"]]
        is_label = texts.repeats and not texts.is_blank and texts.names_speakers(raw, paths)
        return is_label and not raw.is_respelled_in(texts)
    speakers = columns[reading["speaker"]]
    return speakers.has_sentences or (speakers.is_words and speakers.cells == texts.cells)


def _possible_span(names: list[str], path: str, columns: Mapping[str, Evidence]) -> list[str]:
    """The columns that may say where in its file a row is; a layout never ignores those."""
    numbers = [name for name in names if columns[name].values and name != path]
    measures = [name for name in numbers if not columns[name].is_numbers]
    if len(measures) > 1:
        return measures[:2]
    rows = set(zip(*(columns[name].cells for name in (path, *numbers)), strict=True))
    files_recur = len(rows) > len(columns[path].counts)
    return numbers[:2] if files_recur and (measures or len(numbers) > 1) else []


def _known(reading: Reading) -> Reading:
    """Without the columns that stay extra ones."""
    return {role: name for role, name in reading.items() if role in ROLES}


def _argument(reading: Reading) -> str:
    positions = {role: int(name) for role, name in _known(reading).items()}
    return f"columns={positions | ({} if 'text' in reading else {'text': None})}"


def _loose_readings(path: str, columns: Mapping[str, Evidence]) -> Iterator[Reading]:
    """What the caller may mean where no layout fits, with the longest words first."""
    others = [name for name, column in columns.items() if name != path and not column.is_blank]
    labels = [name for name in others if not columns[name].has_sentences]
    labels = [
        name
        for name in labels
        if not (columns[name].is_measures or columns[name].is_files or columns[name].is_audio)
    ]
    texts = [name for name in others if columns[name].is_words] or others
    for text in sorted(texts, key=lambda name: -sum(map(len, columns[name].cells))):
        for speaker in labels:
            if speaker != text:
                yield {"path": path, "text": text, "speaker": speaker}
        yield {"path": path, "text": text}
    yield from ({"path": path, "speaker": speaker} for speaker in labels)
    yield {"path": path}


def _refusal(
    chunk: Chunk, path: str, columns: Mapping[str, Evidence], readings: list[Reading], cause: str
) -> CorpusError:
    lines = []
    for reading in readings or islice(_loose_readings(path, columns), _READINGS_SHOWN):
        cells = (
            f"{role} {shortened(columns[name].cells[0], 40)!r}"
            for role, name in _known(reading).items()
        )
        lines.append(f"  {_argument(reading)} reads {', '.join(cells)}")
    return CorpusError(
        f"{chunk.place(0)}: cannot tell which of the {len(columns)} columns is what"
        f"{cause and f', since {cause}'}. Pass the reading that is right, or add a header:",
        *lines,
    )
