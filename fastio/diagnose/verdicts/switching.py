"""The next step of docs/switching.md for a run, with the lines to change."""

from fastio.diagnose.runs import Run

_IMPORT = 'replace "import torchaudio" with "from fastio import compat as torchaudio"'
_LOADER = 'replace DataLoader\'s import with "from fastio import Loader as DataLoader"'
_SPEECH_DATASET = "dataset = fastio.SpeechDataset(MANIFEST, features=FEATURES)"
_FEATURES = (
    "FEATURES is a preset's name or fastio.Features.from_torchaudio(your transform), with "
    'log="ln" and your log_floor= if the Dataset takes a logarithm'
)


def is_speech(run: Run) -> bool:
    return bool(run.header.get("is_speech")) or run.header.get("dataset") == "SpeechDataset"


def next_step(run: Run) -> str:
    """For a loader that computes too slowly, and that is not yet fastio's over a SpeechDataset."""
    header = run.header
    if is_speech(run):
        return f"Have threads build whole batches in native code: {_LOADER}."
    if header.get("audio_library") == "torchaudio":
        if header.get("is_fastio"):
            return f"Change one line, in the Dataset's file: {_IMPORT}."
        return f"Change two lines: {_IMPORT}, and {_LOADER}."
    if header.get("audio_library") != "compat":
        return (
            f"Use fastio.SpeechDataset for speech, as in {_SPEECH_DATASET}, or fastio.cached for "
            f"any other dataset. If yours calls torchaudio, first {_IMPORT}."
        )
    if header.get("uses_threads") or header.get("is_iterable"):
        return f"Have fastio build whole batches: {_SPEECH_DATASET}, where {_FEATURES}."
    return (
        "Save the copies between processes, if the Dataset is thread-safe: "
        "loader = fastio.Loader(dataset, ..., threads=True)."
    )


def bucketing_step(run: Run) -> str:
    """For a loader that does not plan its batches."""
    if is_speech(run):
        return "loader = fastio.Loader(dataset, ..., shuffle=True)"
    lengths = "fastio.durations(paths)" if run.header.get("audio_library") else "LENGTHS"
    return f"loader = fastio.Loader(dataset, ..., shuffle=True, lengths={lengths})"
