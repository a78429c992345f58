"""Manifests that Lhotse writes give the audio that Lhotse loads."""

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

from fastio import Corpus, SpeechDataset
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
        (lambda cut: cut.mix(cut), "MixedCut .* over one another"),
        (lambda cut: cut.mix(cut, offset_other_by=1.5), "MixedCut .* over one another"),
        (lambda cut: cut.append(cut, snr=10), "MixedCut .* changes their levels"),
        (lambda cut: cut.perturb_tempo(1.1), "transformed.*Tempo"),
        (lambda cut: cut.resample(4000).resample(8000), "transformed.*Resample"),
        (lambda cut: cut.truncate(duration=0.5), "'early' reaches 0.25 s outside"),
        (lambda cut: cut.move_to_memory(), "type 'memory'"),
    ],
)
def test_what_only_lhotse_can_play_is_refused_by_name(cuts, tmp_path, change, message):
    changed = change(cuts[0])
    if changed.has_recording and getattr(changed, "is_in_memory", False):
        changed.recording.sources[0].source = ""  # JSON cannot hold the bytes.
    CutSet.from_cuts([cuts[1], changed]).to_file(tmp_path / "cuts.jsonl")
    with pytest.raises(CorpusError, match=f"line 2: .*{message}"):
        Corpus(tmp_path / "cuts.jsonl")


@pytest.fixture
def voices(tmp_path):
    """Cuts of awkward lengths, of tones below the bands where two resamplers' filters differ."""
    random = np.random.default_rng(0)
    times = np.arange(2 * 22050 + 7) / 22050
    tones = sum(np.sin(2 * np.pi * hertz * times + hertz) for hertz in random.uniform(80, 2500, 8))
    soundfile.write(tmp_path / "tones.wav", tones / 10, 22050, "FLOAT")
    recording = Recording.from_file(tmp_path / "tones.wav")
    spans = [(0, len(times)), *random.integers(3000, 20000, (7, 2)).tolist()]
    entries = SupervisionSet.from_segments(
        SupervisionSegment(
            f"s{n}", "tones", start / 22050, count / 22050, text=f"w{n}", speaker="a"
        )
        for n, (start, count) in enumerate(spans)
    )
    cuts = CutSet.from_manifests(RecordingSet.from_recordings([recording]), entries)
    return cuts.trim_to_supervisions(keep_overlapping=False).to_eager()


EXACT = {
    "quieter": lambda cut: cut.perturb_volume(0.5),
    "padded": lambda cut: cut.pad(duration=2.5),
    "padded in front": lambda cut: cut.pad(duration=2.5, direction="left"),
    "padded twice": lambda cut: cut.pad(duration=2.5, direction="both").pad(duration=2.7),
    "concatenated": lambda cut: cut.pad(duration=cut.duration + 0.1).append(cut).append(cut),
}
RESAMPLED = {
    "down": lambda cut: cut.resample(16000),
    "up": lambda cut: cut.resample(24000),
    "faster": lambda cut: cut.perturb_speed(1.1),
    "slower": lambda cut: cut.perturb_speed(0.9),
    "down and slower": lambda cut: cut.resample(16000).perturb_speed(0.9),
    "faster and down": lambda cut: cut.perturb_speed(1.1).resample(16000),
    "concatenated and faster": lambda cut: cut.append(cut).pad(duration=4.5).perturb_speed(1.1),
}


@pytest.mark.parametrize("kind", [*EXACT, *RESAMPLED])
def test_transformed_cuts_play_as_in_lhotse(voices, tmp_path, kind):
    cuts = CutSet.from_cuts(map((EXACT | RESAMPLED)[kind], voices))
    cuts.to_file(tmp_path / "cuts.jsonl.gz")
    dataset = SpeechDataset(tmp_path / "cuts.jsonl.gz")
    for row, cut in enumerate(cuts):
        audio, expected = dataset[row]["audio"].numpy(), cut.load_audio()[0]
        assert len(audio) == len(expected) == cut.num_samples
        assert dataset.corpus[row].duration == pytest.approx(cut.duration, abs=1e-4)
        assert dataset.corpus[row].text == " ".join(entry.text for entry in cut.supervisions)
        assert (dataset.corpus[row].id, dataset.corpus[row].speaker) == (cut.id, "a")
        if kind in EXACT:
            np.testing.assert_array_equal(audio, expected)
        else:
            is_off = abs(audio - expected) > 0.01 * abs(expected).max()
            # The filters ring differently for a millisecond at each end of a clip.
            assert is_off.sum() <= 2 * len(cut.supervisions) * cut.sampling_rate / 1000


def test_transformed_recordings_with_supervisions(recordings, supervisions, tmp_path):
    recordings = recordings.perturb_speed(0.9).to_eager()
    supervisions = [entry.perturb_speed(0.9, 8000) for entry in supervisions]
    recordings.to_file(tmp_path / "recordings.jsonl")
    dataset = SpeechDataset(tmp_path / "recordings.jsonl")
    assert [len(dataset[row]["audio"]) for row in range(2)] == [r.num_samples for r in recordings]
    SupervisionSet.from_segments(supervisions).to_file(tmp_path / "supervisions.jsonl")
    dataset = SpeechDataset(tmp_path)
    for row, entry in enumerate(supervisions):
        expected = recordings[entry.recording_id].load_audio(
            entry.channel, entry.start, entry.duration
        )
        assert np.corrcoef(dataset[row]["audio"], expected[0])[0, 1] > 0.95  # Noise fills the band.


def test_real_speech_differs_from_lhotse_only_by_the_filters(data, tmp_path):
    paths = sorted(data.glob("librispeech/*/*/*/*.flac"))[:4]
    plain = [Recording.from_file(path).to_cut() for path in paths]
    cuts = CutSet.from_cuts(cut.perturb_speed(factor) for cut in plain for factor in (0.9, 1.1))
    cuts.to_file(tmp_path / "cuts.jsonl")
    dataset = SpeechDataset(tmp_path / "cuts.jsonl")
    for row, cut in enumerate(cuts):
        expected = cut.load_audio()[0]
        error = dataset[row]["audio"].numpy() - expected
        assert np.linalg.norm(error) < 0.1 * np.linalg.norm(expected)
