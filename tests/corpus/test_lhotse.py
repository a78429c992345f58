"""Manifests that Lhotse writes give the audio that Lhotse loads."""

import numpy as np
import pytest
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

from fastio import Corpus
from fastio.errors import CorpusError
from tests.corpus.helpers import heard, write_clip


@pytest.fixture
def recordings(tmp_path):
    paths = [
        write_clip(tmp_path / "mono.wav", 2),
        write_clip(tmp_path / "two.flac", 2, 1, channels=2),
    ]
    return RecordingSet.from_recordings(map(Recording.from_file, paths))


@pytest.fixture
def supervisions():
    labels = {"speaker": "ann", "language": "cy", "custom": {"snr": 3.5}}
    return SupervisionSet.from_segments(
        [
            SupervisionSegment("late", "mono", 1.0, 0.5, text="second", **labels),
            SupervisionSegment("early", "mono", 0.25, 0.5, text="first", **labels),
            SupervisionSegment("right", "two", 0.5, 1.0, channel=1, text="third", **labels),
        ]
    )


@pytest.fixture
def cuts(recordings, supervisions):
    return CutSet.from_manifests(recordings, supervisions)


@pytest.mark.parametrize("name", ["cuts.json", "cuts.jsonl", "cuts.jsonl.gz"])
def test_cuts(cuts, tmp_path, name):
    trimmed = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    cuts = CutSet.from_cuts([*cuts, *trimmed])
    cuts.to_file(tmp_path / name)
    corpus = Corpus(tmp_path)
    assert corpus.ids == [cut.id for cut in cuts]
    assert corpus.texts[:2] == ["first second", "third"]
    assert corpus.texts[2:] == [cut.supervisions[0].text for cut in trimmed]
    for row, cut in enumerate(cuts):
        np.testing.assert_array_equal(heard(corpus, row), cut.load_audio().mean(axis=0))
        assert (corpus[row].speaker, corpus[row].language, corpus[row]["snr"]) == ("ann", "cy", 3.5)


def test_recordings_with_and_without_supervisions(recordings, supervisions, tmp_path):
    recordings.to_file(tmp_path / "x_recordings_dev.jsonl.gz")
    assert [(row.id, row.duration) for row in Corpus(tmp_path)] == [("mono", 2), ("two", 2)]
    supervisions.to_file(tmp_path / "x_supervisions_dev.jsonl.gz")
    for name in ("", "x_recordings_dev.jsonl.gz", "x_supervisions_dev.jsonl.gz"):
        corpus = Corpus(tmp_path / name)
        assert corpus.texts == ["second", "first", "third"]
        for row, entry in enumerate(supervisions):
            expected = recordings[entry.recording_id].load_audio(
                entry.channel, entry.start, entry.duration
            )
            np.testing.assert_array_equal(heard(corpus, row), expected[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cut: cut.mix(cut), "MixedCut"),
        (lambda cut: cut.pad(duration=3), "MixedCut"),
        (lambda cut: cut.perturb_speed(1.1), "transformed.*Speed"),
        (lambda cut: cut.resample(16000), "transformed.*Resample"),
        (lambda cut: cut.truncate(duration=0.5), "'early' reaches 0.25 s outside"),
        (lambda cut: cut.move_to_memory(), "type 'memory'"),
    ],
)
def test_what_is_not_a_span_of_a_file_is_refused_by_name(cuts, tmp_path, change, message):
    changed = change(cuts[0])
    if changed.has_recording and getattr(changed, "is_in_memory", False):
        changed.recording.sources[0].source = ""  # JSON cannot hold the bytes.
    CutSet.from_cuts([cuts[1], changed]).to_file(tmp_path / "cuts.jsonl")
    with pytest.raises(CorpusError, match=f"line 2: .*{message}"):
        Corpus(tmp_path / "cuts.jsonl")
