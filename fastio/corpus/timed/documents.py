"""One timed file of any kind, and a recording's several files as one set of tracks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from fastio.corpus.table.tracks import ATTACHED, CUES, LOCAL, SPEAKERS, WORDS
from fastio.corpus.timed import subtitles, tabular, textgrid, transcripts
from fastio.corpus.timed.labels import Label, Labels, joined, one_line, speaker_label, unreadable
from fastio.errors import CorpusError

SUFFIXES = (".textgrid", ".ctm", ".rttm", ".json", ".vtt", ".srt", ".txt")
"""Of timed files. Where two give the same track, the earlier has the finer times."""
SHARED_SUFFIXES = (".ctm", ".rttm")
"""Their lines name the recordings, of which there may be many."""
DOUBTFUL_SUFFIXES = (".json", ".txt")
"""Only the content shows whether such a file is timed."""
MAX_WHOLE_SECONDS = 30.0
"""A longer recording in a folder or shard gives a row for each cue."""

_SAME_SECONDS = 0.05


@dataclass
class Document:
    """What one file says about one recording."""

    where: str
    ending: str
    """What follows the clip's name, as `en.srt`."""
    channels: tabular.Channels
    fields: dict[str, Any] = field(default_factory=dict)

    @property
    def suffix(self) -> str:
        return "." + self.ending.rpartition(".")[2].lower()


def looks_timed(text: str, suffix: str) -> bool:
    """For the `DOUBTFUL_SUFFIXES`, by a quick look."""
    if suffix == ".json":
        return bool(transcripts.MAY_BE_TIMED.search(text) or transcripts.BARE_LIST.match(text))
    start = tabular.AUDACITY_START.match(text)
    # TIMIT's transcripts start with two counts of samples.
    return start is not None and not (start[2].isdigit() and len(start[2]) > 3)


def parse(text: str, where: str, ending: str) -> Document | None:
    """None if it is not timed after all. Not for the `SHARED_SUFFIXES`."""
    document, text = Document(where, ending, {}), _clean(text)
    if document.suffix in DOUBTFUL_SUFFIXES and not looks_timed(text, document.suffix):
        return None
    if document.suffix == ".json":
        content = transcripts.as_document(_parse_json(text, where))
        if not (key := transcripts.key_of(content)):
            return None
        labels = transcripts.read(content, key, where)
        is_long = any(end > MAX_WHOLE_SECONDS for _, end, _ in labels[CUES])
        document.fields = transcripts.other_fields(content, is_long=is_long)
    else:
        readers = {".textgrid": textgrid.read, ".txt": tabular.read_audacity}
        labels = readers.get(document.suffix, subtitles.read)(text, where)
    document.channels = {"": labels}
    return document


def _parse_json(text: str, where: str) -> Any:
    """None for JSON lines, which are a manifest."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and text[: error.pos + 1].endswith("}\n{"):
            return None
        problem = f"not valid JSON ({getattr(error, 'msg', error)})"
        raise unreadable(where, getattr(error, "lineno", 1), problem) from None


def parse_shared(text: str, where: str, name: str) -> dict[str, Document]:
    """By the names that a CTM or RTTM file gives its recordings."""
    if name.lower().endswith("ctm"):
        found = tabular.read_ctm(_clean(text), where, name)
    else:
        found = tabular.read_rttm(_clean(text), where)
    ending = name.partition(".")[2] or name
    # A diarizer that hears nobody writes an empty file.
    found = found or {"": {"": {WORDS if ending.lower().endswith("ctm") else SPEAKERS: []}}}
    return {recording: Document(where, ending, channels) for recording, channels in found.items()}


def _clean(text: str) -> str:
    """Files that were joined with `cat` have a byte order mark for each. Two are fastio's."""
    for mark in ("\ufeff", ATTACHED, LOCAL):
        text = text.replace(mark, "")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def combined(documents: Sequence[Document], channel: int, remedy: str) -> Labels:
    """The tracks of all. `remedy` chooses among files, and has `ENDING` in place of one's."""
    tracks: Labels = {}
    sources: dict[str, Document] = {}
    for document in sorted(documents, key=lambda each: SUFFIXES.index(each.suffix)):
        for name, labels in tabular.on_channel(document.channels, channel).items():
            first = sources.setdefault(name, document)
            if first is document:
                tracks[name] = labels
            elif name != CUES and first.suffix != document.suffix:
                tracks[name + document.suffix] = labels
            elif not _agree(tracks[name], labels):
                choices = (remedy.replace("ENDING", each.ending) for each in (first, document))
                raise CorpusError(
                    f"{first.where} and {document.where} give one recording different {name}; "
                    f"remove one, or choose with {' or '.join(dict.fromkeys(choices))}"
                )
    return tracks


def _agree(some: list[Label], others: list[Label]) -> bool:
    """Whisper writes several files at once, and may break the subtitles into shorter cues."""
    letters = ["".join("".join(label for _, _, label in each).split()) for each in (some, others)]
    return letters[0] == letters[1] and (
        len(some) != len(others)
        or all(
            abs(a[0] - b[0]) <= _SAME_SECONDS >= abs(a[1] - b[1])
            for a, b in zip(some, others, strict=True)
        )
    )


def with_tiers_as_cues(tracks: Labels, pattern: str) -> Labels | None:
    """None unless a tier has such a name. Several tiers are a speaker each."""
    names = [pattern] if pattern in tracks else [n for n in tracks if fnmatchcase(n, pattern)]
    if not names or names == [CUES]:
        return tracks if names else None
    cues = [(a, b, one_line(text)) for name in names for a, b, text in tracks[name]]
    turns = [(a, b, speaker_label(name)) for name in names for a, b, _ in tracks[name]]
    return ({} if pattern in tracks else {SPEAKERS: turns}) | tracks | {CUES: cues}


def text_of(tracks: Labels) -> str | None:
    """All that is said; None if no track tells."""
    if (labels := tracks.get(CUES, tracks.get(WORDS))) is None:
        return None
    texts = [text for _, _, text in sorted(labels, key=lambda label: label[0]) if text]
    return joined(texts) if CUES in tracks else " ".join(texts).replace(f" {ATTACHED}", "")
