"""Timed labels from files, shards and indexes."""

import tarfile

import lhotse
import pytest
from lhotse.supervision import AlignmentItem
from praatio import textgrid

import fastio
from fastio import augment
from fastio.corpus.store import columns, opening
from fastio.errors import SettingError
from tests.loading.helpers import assert_same_batches
from tests.timed_labels.helpers import FORMS, assert_heard, write_recording
from tests.timed_labels.test_forms import MEL, assert_batches_in_step


@pytest.fixture
def talks(tmp_path):
    (folder := tmp_path / "talks").mkdir()
    for number in range(2):
        intervals = write_recording(folder / f"{number}.wav", 35, 8000 * (number + 2), number)
        grid = textgrid.Textgrid()
        for name in FORMS:
            grid.addTier(textgrid.IntervalTier(name, intervals, 0, 35))
        grid.save(
            str(folder / f"{number}.TextGrid"), "short_textgrid", True, minimumIntervalLength=None
        )
    return folder


@pytest.mark.parametrize("place", ["folder", "shard", "index"])
@pytest.mark.parametrize("at", ["pauses", "grid"])
def test_windows_of_long_recordings(talks, tmp_path, monkeypatch, place, at):
    source = talks
    if place == "shard":
        with tarfile.open(source := tmp_path / "talks.tar", "w") as tar:
            for path in sorted(talks.iterdir()):
                tar.add(path, path.name)
    if place == "index":
        monkeypatch.setattr(opening, "MIN_ROWS", 1)
        monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 1)
    windows = fastio.Corpus(source).windows(9, at=at)
    starts = windows.table.tracks.sets[0].tracks["words"].starts
    assert isinstance(starts, columns.MappedArray) == (place == "index")
    dataset = fastio.SpeechDataset(windows, augment=augment.Speed(), **MEL)
    batches = list(fastio.Loader(dataset, 3, shuffle=True, seed=0))
    assert_batches_in_step(batches, dataset.label_maps, len(windows))
    options = {"threads": False, "num_workers": 1, "shuffle": True, "seed": 0}
    assert_same_batches(fastio.Loader(dataset, 3, **options), batches)


def test_crops_of_whole_recordings(talks):
    dataset = fastio.SpeechDataset(talks, segment_samples=44032, **MEL)
    batches = [batch for _ in range(5) for batch in fastio.Loader(dataset, 2)]
    assert_batches_in_step(batches, dataset.label_maps, 10)


def test_a_lhotse_cut_that_is_sped_up_and_padded(tmp_path):
    intervals = write_recording(tmp_path / "a.wav", 3, 16000, 0)
    cut = lhotse.Recording.from_file(tmp_path / "a.wav").to_cut()
    words = [AlignmentItem(label, start, end - start) for start, end, label in intervals]
    cut.supervisions = [
        lhotse.SupervisionSegment("a", cut.recording_id, 0, 3, text="a", alignment={"word": words})
    ]
    cuts = [cut.perturb_speed(1.1), cut.pad(4, direction="left")]
    lhotse.CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl")
    dataset = fastio.SpeechDataset(tmp_path / "cuts.jsonl", timed={"words": "frames"})
    names = {number: label for label, number in dataset.label_maps["words"].items()}
    assert len(dataset) == 2
    for item in dataset:
        # Lhotse rounds starts and durations apart, which leaves gaps of a sample.
        [places] = (item["words"] >= 0).numpy().nonzero()
        assert len(places) == pytest.approx(int((item["audio"] > 0.1).sum()), abs=20)
        labels = [names[number] for number in item["words"][places].tolist()]
        assert_heard(item["audio"].numpy(), places, labels, 4)


def test_a_folder_or_false_is_the_corpus_option(talks, tmp_path):
    (elsewhere := tmp_path / "grids").mkdir()
    assert not fastio.SpeechDataset(talks, timed=False).corpus.tracks
    for path in talks.glob("*.TextGrid"):
        path.rename(elsewhere / path.name)
    assert set(fastio.SpeechDataset(talks, timed=elsewhere).corpus.tracks) == set(FORMS)
    with pytest.raises(SettingError, match=r"Corpus\(source, timed=FOLDER\)"):
        fastio.SpeechDataset(talks, timed=FORMS)


def test_rows_that_list_their_clips_are_refused(talks):
    corpus = fastio.Corpus.from_records([{"audios": [str(talks / "0.wav")], "text": "a"}])
    with pytest.raises(SettingError, match="one clip in each row"):
        fastio.SpeechDataset(corpus, timed=FORMS)
