"""Lists corpus folders, in the same order on every machine."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fastio.audio.formats import AUDIO_SUFFIXES, is_audio
from fastio.errors import CorpusError
from fastio.storage import view
from fastio.storage.fetched import kind_of
from fastio.storage.paths import audio_source, real_path

USUAL_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".WAV")
TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".trn", ".text", ".transcript")
"""Of a file that is named like its clip, the most telling first."""
TIMED_SUFFIXES = (".textgrid", ".ctm", ".rttm", ".vtt", ".srt")
"""Of files that time a recording's words or speakers, and are not a plain transcript."""

_NEVER_AUDIO = re.compile(
    r"\.(np[yz]|p(t|th|kl|ng|df|arquet)|jpe?g|zip|t?gz|tar|ark|h5|arrow|ckpt|safetensors|xlsx?|docx?"
    r"|odt|model|onnx|txt|lab|jsonl?|[ct]sv|srt|vtt|textgrid)$",
    re.I,
)
_NEVER_TRANSCRIPTS = re.compile(
    r".*\.(md5|sha\d*|log|sh|py|bat|html?|cue|m3u8?|uem)|(md5|sha\d+)sums?(\.txt)?|checksums?(\..+)?"
    r"|(utt|spk|reco)2(spk|utt|lang|dur|gender|emo\w*)(\.txt)?",
    re.I,
)
_FILES_TRIED = 3


def is_audio_name(name: str) -> bool:
    return name.rstrip().lower().endswith(AUDIO_SUFFIXES)


def may_hold_transcripts(name: str) -> bool:
    """False for timed files, checksums, logs, scripts and Kaldi's maps, which name clips too."""
    return not (name.lower().endswith(TIMED_SUFFIXES) or _NEVER_TRANSCRIPTS.fullmatch(name))


def is_text_file(path: Path) -> bool:
    """Text has hardly any control characters."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    start = start.replace(b"\0", b"")  # Half of UTF-16 may be zeros.
    return len(re.findall(rb"[\1-\x08\x0e-\x1a]", start)) <= len(start) // 50


def is_audio_file(path: Path) -> bool:
    """By its content, for a name that does not tell."""
    may_be = not _NEVER_AUDIO.search(path.name) and path.is_file() and not is_text_file(path)
    return may_be and is_audio(audio_source(path))


def clips_among(folder: Path, files: list[str]) -> list[str]:
    """The audio files. Refuses one that has a transcript, but that fastio cannot decode."""
    clips = set(filter(is_audio_name, files))
    unknown = [name for name in files if name not in clips and not _NEVER_AUDIO.search(name)]
    if unknown:
        taken = {*clips, *map(stem, clips)}
        texts = {stem(name) for name in files if name.lower().endswith(TRANSCRIPT_SUFFIXES)}
        failures: Counter[str] = Counter()
        for name in (name for name in unknown if stem(name) not in taken):
            suffix, has_text = name[len(stem(name)) :], stem(name) in texts or name in texts
            if failures[suffix] >= _FILES_TRIED and not has_text:
                continue
            if is_audio_file(folder / name):
                clips.add(name)
            elif has_text and suffix and not is_text_file(folder / name):
                raise CorpusError(
                    f"{folder / name} has a transcript, but is no audio that fastio can decode; "
                    "convert it to WAV, or move it away"
                )
            else:
                failures[suffix] += 1
    return [name for name in files if name in clips]


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of its files and of its folders, without hidden ones such as `._a.wav`."""
    try:
        return view.current().list_folder(str(folder))
    except OSError as error:
        raise CorpusError(error.strerror or error, path=folder, kind=kind_of(error)) from None


def walk(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder, as a prefix relative to `root`, with its files and folders.

    Follows links, but not loops. Folders that the caller removes from the list are not entered.
    """
    seen = set()
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        if (real := real_path(root / prefix)) not in seen:
            seen.add(real)
            files, folders = list_folder(root / prefix)
            yield prefix, files, folders
            waiting += [f"{prefix}{name}/" for name in reversed(folders)]


def stem(path: str) -> str:
    """A file's name without its folders and its last extension."""
    name = path[path.rfind("/") + 1 :]
    return name.rpartition(".")[0] or name


def audio_by_stem(root: Path) -> dict[str, str]:
    """The audio below a folder, for transcripts that give only a file's name."""
    paths: dict[str, str] = {}
    view.current().list_tree(str(root))
    for prefix, files, _ in walk(root):
        for name in filter(is_audio_name, files):
            other = paths.setdefault(stem(name), prefix + name)
            if other[: other.rfind("/") + 1] != prefix:
                raise CorpusError(
                    f"{root} holds {other!r} and {prefix + name!r}, but the transcripts name "
                    f"just {stem(name)!r}; move one of them away"
                )
    return paths


def in_counting_order(name: str) -> str:
    """A sorting key that puts `9` before `10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
