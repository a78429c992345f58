"""Labels with timestamps and prompts, read back with Whisper's own tokenizer."""

import os

import pytest
import torch
import transformers
from torch.utils.data import ConcatDataset, DataLoader, Subset, SubsetRandomSampler, random_split

import fastio
from fastio.errors import SettingError
from fastio.integrations.hf import TrainerMixin, collator, speech_dataset
from tests.loading.helpers import write_clips


@pytest.fixture(scope="module")
def processor():
    return transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")


@pytest.fixture(scope="module")
def model():
    sizes = {"d_model": 6, "encoder_layers": 0, "decoder_layers": 1, "decoder_ffn_dim": 6}
    config = transformers.WhisperConfig.from_pretrained("openai/whisper-tiny", **sizes)
    return transformers.WhisperForConditionalGeneration(config)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    clips = write_clips(tmp_path_factory.mktemp("clips"), 12, rate=16000, seconds=(0.8, 1.0))
    return [
        {"path": clip["path"], "text": f"Clip {n} है।", "language": ["hi", "en"][n % 2]}
        for n, clip in enumerate(clips)
    ]


def joined(records):
    return fastio.Corpus.from_records(records).joined(
        2.1, by="language", gap_seconds=0.1, keep_order=True
    )


def rows_of(model, dataset, epoch=0, **options):
    """Each row's prompt, and its labels after the start token."""
    loader = fastio.Loader(dataset, 4, collate_fn=collator(model, dataset), seed=0, **options)
    loader.set_epoch(epoch)
    rows = []
    for batch in loader:
        assert batch["labels"].shape[1] <= model.config.max_target_positions
        for given, labels in zip(
            batch["decoder_input_ids"].tolist(), batch["labels"].tolist(), strict=True
        ):
            start, kept = (
                given.index(model.config.decoder_start_token_id),
                [n for n in labels if n >= 0],
            )
            assert labels[start : start + len(kept)] == kept
            assert given[start + 1 : start + len(kept)] == kept[:-1]
            rows.append((given[:start], kept))
    return rows


def segments_of(processor, labels):
    offsets = processor.tokenizer.decode(labels, output_offsets=True)["offsets"]
    return [each["text"].strip() for each in offsets], [t for e in offsets for t in e["timestamp"]]


def assert_parts_are_segments(processor, model, corpus, speed=1.0):
    augment = [fastio.augment.Speed(factors=[speed])] * (speed != 1)
    dataset = speech_dataset(corpus, processor, timestamps=1, augment=augment)
    for row, (prompt, labels) in zip(corpus, rows_of(model, dataset), strict=True):
        texts, times = segments_of(processor, labels)
        assert not prompt
        assert processor.decode(labels[:2]) == f"<|{row.language}|><|transcribe|>"
        assert texts == [part.text for part in row.parts]
        expected = [time / speed for part in row.parts for time in (part.start, part.end)]
        assert times == pytest.approx(expected, abs=0.0101 if speed == 1 else 0.03)


@pytest.mark.parametrize("speed", [1.0, 0.8])
def test_labels_decode_to_each_clips_text_and_times(processor, model, records, speed):
    assert_parts_are_segments(processor, model, joined(records), speed)


def test_the_hindi_clips_fill_the_window_and_decode_to_their_text_and_times(processor, model, data):
    corpus = fastio.Corpus(os.path.join(data, "commonvoice", "hi")).joined(30, by="language")
    assert corpus.durations.mean() >= 0.9 * 30
    assert_parts_are_segments(processor, model, corpus)


def test_a_prompt_is_the_text_before_in_the_same_language_and_takes_no_loss(
    processor, model, records
):
    corpus = joined(records)
    dataset = speech_dataset(corpus, processor, prompts=1)
    rows = rows_of(model, ConcatDataset([Subset(dataset, [0, 1, 2]), Subset(dataset, [3, 4, 5])]))
    prompts = [processor.decode(prompt) for prompt, _ in rows]
    assert prompts == ["", "", *(f"<|startofprev|> {text}" for text in corpus.texts[:-2])]
    assert [labels for _, labels in rows] == [row["tokens"][1:].tolist() for row in dataset]


def test_a_prompt_never_comes_from_another_recording(processor, model, records):
    spans = [{**records[n], "offset": start, "duration": 0.2} for n in (0, 2) for start in (0, 0.3)]
    dataset = speech_dataset(fastio.Corpus.from_records(spans), processor, prompts=1)
    assert [bool(prompt) for prompt, _ in rows_of(model, dataset)] == [False, True, False, True]


def test_each_is_drawn_at_its_probability_anew_in_each_epoch(processor, model, records):
    dataset = speech_dataset(joined(records), processor, timestamps=0.25, prompts=0.75)
    epochs = [rows_of(model, dataset, epoch)[2:] for epoch in range(40)]
    assert epochs[3] == rows_of(model, dataset, 3, num_workers=0)[2:]
    kinds = torch.tensor(
        [
            (bool(segments_of(processor, labels)[0]), bool(prompt))
            for rows in epochs
            for prompt, labels in rows
        ]
    )
    assert kinds.float().mean(0).tolist() == pytest.approx([0.25, 0.75], abs=0.1)


def test_labels_stay_within_the_decoder(processor, model, records):
    counts = [300, 10, 300, 444]
    rows = [
        {**records[0], "id": str(n), "text": "a" + " a" * (count - 1)}
        for n, count in enumerate(counts)
    ]
    dataset = speech_dataset(fastio.Corpus.from_records(rows), processor, timestamps=1, prompts=1)
    drawn = rows_of(model, dataset)
    assert [(len(prompt), len(labels)) for prompt, labels in drawn] == [
        (0, 305),
        (224, 15),
        (13, 305),
        (0, 448),
    ]


def test_the_trainer_draws_in_training_only(processor, model, records, tmp_path):
    class Trainer(TrainerMixin, transformers.Seq2SeqTrainer): ...

    dataset = speech_dataset(joined(records)[:3], processor, timestamps=1, prompts=1)
    args = transformers.Seq2SeqTrainingArguments(
        tmp_path, use_cpu=True, report_to="none", max_steps=1
    )
    trainer = Trainer(model, args, train_dataset=dataset)
    [training], [evaluation] = trainer.get_train_dataloader(), trainer.get_eval_dataloader(dataset)
    assert training.keys() - evaluation.keys() == {"decoder_input_ids"}
    assert evaluation["labels"].max() < training["labels"].max()
    assert trainer.find_budget() == {"batch_size": 3}
    assert trainer.train().training_loss > 0
    with pytest.raises(SettingError, match="data_collator"):
        Trainer(model, args, fastio.collate, dataset).get_train_dataloader()


def test_transcripts_with_timestamps_of_their_own(processor, records):
    corpus = fastio.Corpus.from_records([{**records[0], "text": "<|0.00|> Hi.<|0.50|>"}])
    tokens = speech_dataset(corpus, processor)[0]["tokens"]
    assert segments_of(processor, tokens) == (["Hi."], [0, 0.5])
    assert "<|notimestamps|>" not in processor.decode(tokens)
    with pytest.raises(SettingError, match="plain transcripts"):
        speech_dataset(corpus, processor, timestamps=0.5)
    with pytest.raises(SettingError, match="Speed"):
        speech_dataset(corpus, processor, augment=fastio.augment.Speed())


def test_a_rows_own_language_comes_before_the_processors(records):
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny", language="hi")

    def languages(tags, **options):
        rows = [{**record, "language": tag} for record, tag in zip(records, tags, strict=False)]
        dataset = speech_dataset(fastio.Corpus.from_records(rows), processor, **options)
        return [processor.decode(row["tokens"][1:2]) for row in dataset]

    assert languages(["ru", "", "Hindi", "pt-BR"]) == ["<|ru|>", "<|hi|>", "<|hi|>", "<|pt|>"]
    with pytest.raises(fastio.FastioError, match="no token for 'rus'; pass language="):
        languages(["hi", "rus"])
    assert languages(["ru", "dv"], language="si") == ["<|si|>"] * 2


def prompts_in(processor, batches):
    """The numbers of the clips whose texts are prompts."""
    prompts = (
        processor.decode(row).partition("<|startoftranscript|>")[0]
        for batch in batches
        for row in batch["decoder_input_ids"]
    )
    return sorted(int(prompt.split()[2]) for prompt in prompts if prompt)


def test_a_held_out_rows_text_is_never_a_prompt(processor, model, records):
    dataset = speech_dataset(fastio.Corpus.from_records(records), processor, prompts=1)
    collate = collator(model, dataset)
    train, _ = random_split(dataset, [8, 4], torch.Generator().manual_seed(0))
    rows = train.indices
    expected = [row for row in range(12) if row in rows and row + 2 in rows]
    assert 0 < len(expected) < sum(row >= 2 for row in rows)
    halves = ConcatDataset([Subset(dataset, rows[:3]), Subset(dataset, rows[3:])])
    weights = [float(row in rows) for row in range(12)]
    for loader in (
        fastio.Loader(train, 4, collate_fn=collate),
        fastio.Loader(train, 4, collate_fn=collate, threads=False, num_workers=1),
        fastio.Loader(halves, 4, collate_fn=collate),
        fastio.Loader(dataset, 4, sampler=SubsetRandomSampler(rows), collate_fn=collate),
        fastio.Loader(dataset, 4, True, weights=weights, collate_fn=collate),
    ):
        assert sorted(set(prompts_in(processor, loader))) == expected
    with pytest.raises(SettingError, match="source of a prompt could be a held-out row"):
        list(DataLoader(train, 4, collate_fn=collate))
    whole = speech_dataset(dataset.corpus, processor, prompts=1, all_rows_in_training=True)
    assert prompts_in(processor, DataLoader(whole, 4, collate_fn=collate)) == list(range(10))
