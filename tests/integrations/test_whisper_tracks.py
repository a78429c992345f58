"""Whisper's timestamps and prompts from tracks, against the ids that its tokenizer gives."""

import numpy as np
import pytest
import soundfile
from torch.utils.data import Subset

import fastio
from fastio import augment
from fastio.errors import SettingError
from fastio.integrations.hf import speech_dataset
from tests.integrations.test_whisper import model, processor, rows_of, segments_of  # noqa: F401
from tests.timed_labels.helpers import with_tracks

# ruff: noqa: F811

CUES = [
    (1.0, 3.0, "Hello there."),
    (3.5, 5.5, "General Kenobi!"),
    (8.0, 10.0, "You are"),
    (10.0, 11.0, "bold."),
    (14.0, 15.0, "Yes."),
]
WORDS = [
    (start + n, start + n + 1, word)
    for start, _, text in CUES
    for n, word in enumerate(text.split())
]


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talk")
    samples = np.zeros(40 * 16000)
    for start, end, _ in CUES:
        samples[int(start * 16000) : int(end * 16000)] = 0.3
    soundfile.write(folder / "talk.wav", samples, 16000)
    cues = (f"00:{a:06.3f} --> 00:{b:06.3f}\n{text}\n\n" for a, b, text in CUES)
    (folder / "talk.vtt").write_text("WEBVTT\n\n" + "".join(cues))
    return folder / "talk.wav"


def spans(talk, rows, tracks=None):
    records = [
        {"path": str(talk), "offset": start, "duration": end - start, "text": text}
        for start, end, text in rows
    ]
    return with_tracks(records, [tracks or {"cues": CUES, "words": WORDS}], [0] * len(rows))


def assert_labels(processor, model, dataset, expected):
    """`expected` has each row's prompt and body, as Whisper writes them."""

    def ids(text):
        return processor.tokenizer(text, add_special_tokens=False)["input_ids"]

    assert rows_of(model, dataset) == [
        (
            ids(prompt and f"<|startofprev|>{prompt}"),
            ids(f"<|en|><|transcribe|>{body}<|endoftext|>"),
        )
        for prompt, body in expected
    ]


def timed(corpus, processor, **options):
    return speech_dataset(corpus, processor, language="en", timestamps=1, **options)


def test_windows_of_a_subtitled_recording(processor, model, talk):
    windows = fastio.Corpus(talk.parent).windows(5)
    bodies = [
        "".join(
            f"<|{start - row.offset:.2f}|> {text}<|{end - row.offset:.2f}|>"
            for start, end, text in cues
        )
        for row, cues in zip(windows, (CUES[:2], CUES[2:4], CUES[4:]), strict=True)
    ]
    expected = list(zip(["", *bodies], bodies, strict=False))
    assert_labels(processor, model, timed(windows, processor, prompts=1), expected)
    backwards = timed(windows[::-1], processor, prompts=1)
    assert_labels(processor, model, backwards, expected[::-1])


def test_a_cut_cue_keeps_its_own_words_and_an_overlap_is_no_prompt(processor, model, talk):
    rows = [
        (0, 4.6, "Hello there. General"),
        (2.2, 9.2, "there. General Kenobi! You"),
        (20, 25, ""),
    ]
    second = "<|0.00|> there.<|0.80|><|1.30|> General Kenobi!<|3.30|><|5.80|> You<|6.80|>"
    expected = [
        ("", "<|1.00|> Hello there.<|3.00|><|3.50|> General<|4.50|>"),
        ("<|1.00|> Hello<|2.00|>", second),
        ("", ""),
    ]
    assert_labels(processor, model, timed(spans(talk, rows), processor, prompts=1), expected)


@pytest.mark.parametrize(
    ("text", "tracks", "body"),
    [
        (
            "hello there general kenobi",
            None,
            "<|1.00|> hello there<|3.00|><|3.50|> general kenobi<|5.50|>",
        ),
        (
            'Hello, there! "General" Kenobi',
            None,
            '<|1.00|> Hello, there!<|3.00|><|3.50|> "General" Kenobi<|5.50|>',
        ),
        ("A translation", None, "<|1.00|> A translation<|5.50|>"),
        (
            "Hello there. General Kenobi!",
            {"words": WORDS},
            "<|1.00|> Hello there. General Kenobi!<|5.50|>",
        ),
        ("Hello", {"speakers": CUES}, "<|0.00|> Hello<|6.00|>"),
        (
            "你好。再见",
            {"cues": [(1, 2, "你好"), (3, 4, "再见")]},
            "<|1.00|> 你好。<|2.00|><|3.00|> 再见<|4.00|>",
        ),
        ("a b", {"cues": [(1, 4, "a"), (3, 7, "b")]}, "<|1.00|> a<|4.00|><|4.00|> b<|6.00|>"),
    ],
    ids=["normalised", "punctuated", "other", "words", "no text", "no spaces", "overlapping"],
)
def test_the_text_is_always_the_rows_own(processor, model, talk, text, tracks, body):
    dataset = timed(spans(talk, [(0, 6, text)], tracks), processor)
    assert_labels(processor, model, dataset, [("", body)])


def test_timestamps_follow_trimming_and_speed(processor, model, talk):
    transforms = [augment.TrimSilence(frame_length=64, hop_length=32), augment.Speed(factors=[2])]
    corpus = spans(talk, [(0, 7.5, "Hello there. General Kenobi!")])
    [(_, labels)] = rows_of(model, timed(corpus, processor, augment=transforms))
    assert segments_of(processor, labels)[1] == pytest.approx([0, 1, 1.25, 2.25], abs=0.021)


def test_joined_spans_have_a_segment_for_each_cue(processor, model, talk):
    corpus = spans(talk, [(0, 6, "Hello there. General Kenobi!"), (13, 16, "Yes.")])
    dataset = timed(corpus.joined(30, gap_seconds=1, keep_order=True), processor)
    body = "<|1.00|> Hello there.<|3.00|><|3.50|> General Kenobi!<|5.50|><|8.00|> Yes.<|9.00|>"
    assert_labels(processor, model, dataset, [("", body)])


def test_text_that_is_held_out_or_does_not_lead_up_is_no_prompt(processor, model, talk):
    corpus = spans(talk, CUES)

    def prompts(dataset):
        return [processor.decode(prompt[1:]).strip() for prompt, _ in rows_of(model, dataset)]

    whole = speech_dataset(corpus, processor, language="en", prompts=1)
    assert prompts(whole) == ["", *corpus.texts[:-1]]
    kept = [0, 1, 3, 4]
    filtered = speech_dataset(
        corpus.filter(np.isin(range(5), kept)), processor, language="en", prompts=1
    )
    assert prompts(filtered) == prompts(Subset(whole, kept)) == ["", "Hello there.", "", "bold."]


def test_a_precomputed_folder_has_timestamps_but_no_prompts(processor, model, talk, tmp_path):
    windows = fastio.Corpus(talk.parent).windows(5)
    features = fastio.Features.from_transformers(processor)
    fastio.precompute(windows, tmp_path, features=features, progress=False)
    expected = rows_of(model, timed(windows, processor))
    assert rows_of(model, timed(tmp_path, processor)) == expected
    with pytest.raises(SettingError, match="that folder as its cache="):
        timed(tmp_path, processor, prompts=1)
    cached = timed(windows, processor, prompts=1, cache=tmp_path)
    assert [bool(prompt) for prompt, _ in rows_of(model, cached)] == [False, True, True]
