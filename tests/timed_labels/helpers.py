"""Recordings that spell out their own labels: each is a steady level, and a gap is silent."""

import numpy as np
import soundfile

import fastio
from fastio.corpus.table.tracks import Tracks

LEVELS = {"a": 0.2, "b": 0.4, "c": 0.6}


def with_tracks(records, tracks, recordings=None):
    corpus = fastio.Corpus.from_records(records)
    recordings = range(len(records)) if recordings is None else recordings
    return corpus.with_table(corpus.table.with_tracks(Tracks.of(tracks), recordings))


def write_recording(path, seconds, rate, seed, labels="abc"):
    """Its intervals, among which no two neighbours have the same label."""
    random, samples, intervals = np.random.default_rng(seed), np.zeros(round(seconds * rate)), []
    start, label = round(0.25 * rate), None
    while (end := start + int(random.uniform(0.03, 0.2) * rate)) < len(samples) - 0.2 * rate:
        label = random.choice([each for each in [*labels, ""] if each != label])
        if label:
            samples[start:end] = LEVELS[label]
            intervals.append((start / rate, end / rate, str(label)))
        start = end
    soundfile.write(path, samples, rate, "FLOAT")
    return intervals


def write_corpus(folder, count=4, rate=16000, labels="abc"):
    folder.mkdir(exist_ok=True)
    records = [{"path": str(folder / f"{n}.wav"), "text": "text"} for n in range(count)]
    found = [
        write_recording(record["path"], 1.3 + 0.37 * n, rate, n, labels)
        for n, record in enumerate(records)
    ]
    return with_tracks(records, [dict.fromkeys(FORMS, each) for each in found])


FORMS = {"words": "spans", "speakers": "frames", "phones": "durations"}
"""Three tracks with the same intervals."""


def assert_heard(audio, places, labels, slack):
    """Each label's level is that of the audio somewhere within `slack` samples of its place."""
    near = np.clip(np.asarray(places)[:, None] + np.arange(-slack, slack + 1), 0, len(audio) - 1)
    levels = np.array([LEVELS.get(label, 0) for label in labels])
    errors = abs(np.asarray(audio)[near] - levels[:, None]).min(1)
    assert errors.max() < 0.1, np.asarray(places)[errors >= 0.1]


def assert_in_step(item, label_maps, rate, first_centre=0, hop=1, slack=4):
    """All three forms say what the item's own audio does."""
    audio, frames = item["audio"].numpy(), item.get("features_lens", item["audio_lens"])
    names = {track: {n: label for label, n in each.items()} for track, each in label_maps.items()}
    centres = first_centre + hop * np.arange(int(frames))
    by_frame = [names["speakers"].get(n, "") for n in item["speakers"][:frames].tolist()]
    assert item["speakers_lens"] == frames
    assert_heard(audio, centres, by_frame, slack)
    expanded = item["phones"].repeat_interleave(item["phones_durations"])
    assert [names["phones"][n] for n in expanded.tolist()] == by_frame

    by_sample = np.full(len(audio), "")
    for start, end, label in item["words"]:
        assert 0 <= start < end <= len(audio) / rate
        by_sample[round(start * rate) : round(end * rate)] = label
    assert_heard(audio, np.arange(len(audio)), by_sample, slack)
    spoken = [names["phones"][n] for n in item["phones"].tolist()]
    assert list(filter(None, spoken)) == [each.label for each in item["words"]]


def items_of(batch):
    """A batch's rows, without their padding."""
    for row in range(len(batch["ids"])):
        item = {key: values[row] for key, values in batch.items()}
        for key in ("audio", "speakers", "phones", "phones_durations"):
            item[key] = item[key][: item[f"{key}_lens"]]
        yield item
