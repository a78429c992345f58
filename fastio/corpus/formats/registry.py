"""Every format. A new one is a reader's file and a line here."""

from importlib import import_module

from fastio.corpus.formats.format import Format, Preview
from fastio.errors import CorpusError, SettingError

# A file has the first format that recognises it, so the most general ones come last.
_MODULES = (
    "audio_files",
    "parquet",
    "webdataset",
    "arrow",
    "kaldi",
    "aishell",
    "emilia",
    "fleurs",
    "gigaspeech",
    "hifitts2",
    "librispeech",
    "mls",
    "peoples_speech",
    "shar",
    "stm",
    "vctk",
    "voxpopuli",
    "yodas",
    "lhotse",
    "commonvoice",
    "speechbrain",
    "nemo",
    "tables",
    "filelist",
    "folder",
)
FORMATS: list[Format] = [import_module(f"{__package__}.{name}").FORMAT for name in _MODULES]
SUFFIXES = tuple({suffix for format in FORMATS for suffix in format.suffixes})
SIDE_FILES = {name for format in FORMATS for name in format.side_files}

_BY_NAME = {name: format for format in FORMATS for name in format.names}
_BY_CONTENT = "audiofolder"  # Its metadata is CSV, JSON lines or Parquet.


def named(name: str | None) -> Format | None:
    """None where the content is to decide."""
    if name is not None and name not in (names := sorted([*_BY_NAME, _BY_CONTENT])):
        raise SettingError(f"format must be one of {', '.join(names)}; got {name!r}")
    return _BY_NAME.get(name or "")


def format_of_file(file: Preview) -> Format:
    if format := next((each for each in FORMATS if each.recognises(file)), None):
        return format
    if not file.head.strip():
        raise CorpusError(f"{file.path} is empty")
    raise CorpusError(
        f"{file.path} is in no format that fastio knows: it is not JSON, and its lines are not "
        f"cells separated by pipes, tabs, commas or semicolons. It starts {file.head[:60]!r}. "
        "Read it in Python, and pass its rows to Corpus.from_records"
    )


def format_of_manifest(file: Preview) -> Format | None:
    """None for the read-me files, settings and lists of speakers that corpora come with."""
    try:
        format = format_of_file(file)
    except CorpusError:
        return None
    return format if format.lists_audio(file) else None
