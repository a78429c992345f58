"""Labels stay on their samples, whatever is done to the audio."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from praatio import textgrid

import fastio
from fastio import augment
from fastio.features.presets import PRESETS
from tests.timed_labels.helpers import FORMS, assert_in_step, with_tracks

# The first frame's centre and the hop, as torch.stft and Kaldi define them.
FRAMINGS = {None: (0, 1), "hifigan": (128, 256), "tacotron2": (0, 256), "kaldi": (200, 160)}


def spans_of(corpus, offset, duration):
    numbers = {"offset": np.full(len(corpus), offset), "duration": np.full(len(corpus), duration)}
    return corpus.with_table(replace(corpus.table, numbers={**corpus.table.numbers, **numbers}))


@settings(max_examples=80, phases=[Phase.generate], deadline=None, derandomize=True, database=None)
@given(
    preset=st.sampled_from(list(FRAMINGS)),
    rate=st.sampled_from([16000, 22050, 24000]),
    speeds=st.lists(st.sampled_from([0.8, 0.9, 1.1, 1.37]), max_size=2),
    segment=st.none() | st.integers(2000, 70000),
    fill=st.sampled_from(["zeros", "repeat"]),
    span=st.none() | st.tuples(st.floats(0, 0.5), st.floats(0.5, 0.8)),
    shape=st.sampled_from(["plain", "trimmed", "joined"]),
    seed=st.integers(0, 1000),
)
def test_labels_stay_on_their_samples(
    corpus, preset, rate, speeds, segment, fill, span, shape, seed
):
    corpus = spans_of(corpus, *span) if span else corpus
    transforms = [augment.TrimSilence(frame_length=512, hop_length=128)] * (shape == "trimmed")
    dataset = fastio.SpeechDataset(
        corpus.joined(4, gap_seconds=0.05) if shape == "joined" else corpus,
        features=preset and fastio.Features.preset(preset, sample_rate=rate),
        sample_rate=rate,
        audio=True,
        timed=FORMS,
        augment=transforms + [augment.Speed(factors=[speed]) for speed in speeds],
        **({"segment_samples": segment, "segment_fill": fill} if segment else {}),
    )
    torch.manual_seed(seed)
    for item in dataset.__getitems__(range(len(dataset))):
        # Resampling smears an edge, and rounds the length of each clip that is joined.
        assert_in_step(item, dataset.label_maps, rate, *FRAMINGS[preset], slack=8)


def test_frames_are_those_of_the_first_spectrogram_at_its_own_rate(corpus):
    dataset = fastio.SpeechDataset(
        corpus,
        features={"wave": "wav2vec2", "features": "hifigan", "other": "kaldi"},
        audio={"audio": 22050},
        timed=FORMS,
        segment_samples=20480,
        augment=augment.Speed(),
    )
    for item in dataset:
        assert_in_step(item, dataset.label_maps, 22050, 128, 256)


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"wav2vec2"}))
def test_a_click_is_labelled_on_the_frame_that_hears_it_most(tmp_path, preset):
    like = fastio.Features.preset(preset, needs_statistics=False)
    plain = {"preemphasis": 0, "remove_dc": False, "power": 2, "power_eps": 0, "mean": 0, "std": 1}
    plain |= dict.fromkeys(["n_mels", "n_mfcc", "log", "top_db", "normalize"])
    hop, rate = like.frame_hop, like.sample_rate
    clicks = [round(hop * (10.0 + 10.23 * n)) + 7 for n in range(5)]
    samples = np.zeros(70 * hop)
    samples[clicks] = 0.5
    soundfile.write(tmp_path / "a.wav", samples, rate, "FLOAT")
    intervals = [((at - hop / 2) / rate, (at + hop / 2) / rate, "click") for at in clicks]
    item = fastio.SpeechDataset(
        with_tracks([{"path": str(tmp_path / "a.wav")}], [{"clicks": intervals}]),
        features=like.replace(**plain, time_major=False),
        timed={"clicks": "frames"},
    )[0]
    power, frames = item["features"].sum(0), torch.where(item["clicks"] == 0)[0]
    assert len(frames) == 5
    assert len(item["clicks"]) == len(power)
    for frame in frames:
        assert power[frame] >= 0.99 * power[frame - 3 : frame + 4].max() > 0


def assert_durations_sum_to_the_frames(corpus, preset, phones):
    like = fastio.Features.preset(preset, needs_statistics=False)
    dataset = fastio.SpeechDataset(corpus, features=like, timed={"phones": "durations"})
    names = list(dataset.label_maps["phones"])
    for batch in fastio.Loader(dataset, 8, num_workers=0):
        assert torch.equal(batch["phones_durations"].sum(1), batch["features_lens"])
        assert batch["phones_durations"].min() >= 0
        for row, numbers, frames in zip(
            batch["index"], batch["phones"], batch["phones_durations"], strict=True
        ):
            is_spoken = numbers != 0
            assert [names[n] for n in numbers[is_spoken]] == [each[2] for each in phones[row]]
            seconds = frames[is_spoken].numpy() * like.frame_hop / like.sample_rate
            expected = [end - start for start, end, _ in phones[row]]
            # Some front ends have no frames at the very ends.
            hop_seconds = like.frame_hop / like.sample_rate
            np.testing.assert_allclose(seconds[1:-1], expected[1:-1], atol=1.001 * hop_seconds)


@pytest.mark.parametrize("preset", sorted(PRESETS))
def test_durations_sum_to_the_frames_of_every_preset(corpus, preset):
    phones = [row.intervals("phones") for row in corpus]
    assert_durations_sum_to_the_frames(corpus, preset, phones)


@pytest.fixture(scope="module")
def ljspeech(data):
    grids = data / "timed" / "textgrid" / "ljspeech_mfa"
    corpus = fastio.Corpus(data / "ljspeech", timed=grids)
    assert len(corpus) == 32
    read = (textgrid.openTextgrid(grids / f"{name}.TextGrid", False) for name in corpus.ids)
    return corpus, [each.getTier("phones").entries for each in read]


@pytest.mark.parametrize("preset", sorted(PRESETS))
def test_ljspeechs_phones_sum_to_the_frames_of_every_preset(ljspeech, preset):
    assert_durations_sum_to_the_frames(ljspeech[0], preset, ljspeech[1])


def test_durations_are_those_of_fastspeech_2s_recipe(ljspeech):
    corpus, phones = ljspeech
    dataset = fastio.SpeechDataset(corpus, features="hifigan", timed={"phones": "durations"})
    for item, intervals in zip(dataset, phones, strict=True):
        ends = np.array([each[:2] for each in intervals]) * 22050 / 256
        rounded = (ends - 1e-6).round()  # NumPy would take a tie to the even frame.
        expected = np.diff(np.minimum(rounded, item["features_lens"]))[:, 0]
        assert item["phones_durations"][item["phones"] != 0].tolist() == expected.tolist()
