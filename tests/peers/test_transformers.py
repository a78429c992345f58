"""With the published Whisper, wav2vec2 and T5 models, which are downloaded."""

import datasets
import pytest
import soundfile
import torch
import transformers
from transformers import AutoProcessor, Seq2SeqTrainer, Seq2SeqTrainingArguments

import fastio
from fastio.errors import SettingError, TextError
from fastio.integrations.hf import TrainerMixin, speech_dataset
from tests.conftest import DATA
from tests.loading.helpers import write_clips


class FastTrainer(TrainerMixin, Seq2SeqTrainer):
    pass


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Clips at 16 kHz, so that no resampler stands between the two pipelines."""
    if DATA.is_dir():
        corpus = fastio.Corpus(DATA / "librispeech")
        corpus = corpus.select(corpus.durations.argsort()[:4])
        return [{"path": str(row.path), "text": row.text} for row in corpus]
    clips = write_clips(tmp_path_factory.mktemp("clips"), 4, rate=16000, seconds=(1, 2))
    return [{"path": clip["path"], "text": clip["text"].upper()} for clip in clips]


@pytest.fixture(scope="module")
def whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


@pytest.fixture
def arguments(tmp_path):
    def make(**options):
        quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no", "use_cpu": True}
        steady = {"max_steps": 1, "per_device_train_batch_size": 1, "learning_rate": 0.0}
        return Seq2SeqTrainingArguments(tmp_path, **quiet | steady | options)

    return make


def first_losses(model, args, ours, theirs, collator):
    losses = [
        FastTrainer(model, args, train_dataset=ours).train().training_loss,
        Seq2SeqTrainer(model, args, collator, train_dataset=theirs).train().training_loss,
    ]
    print(type(model).__name__, losses)
    return losses


def test_whispers_first_loss_equals_that_of_its_own_pipeline(whisper, records, arguments):
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny")
    ours = speech_dataset(fastio.Corpus.from_records(records[:1]), processor, language="english")
    processor.tokenizer.set_prefix_tokens("en", "transcribe")
    features = processor.feature_extractor(
        soundfile.read(records[0]["path"])[0], sampling_rate=16000
    )
    labels = processor.tokenizer(records[0]["text"]).input_ids[1:]
    theirs = [{"input_features": features.input_features[0], "labels": labels}]
    loss, expected = first_losses(whisper, arguments(), ours, theirs, fastio.collate)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_whisper_gets_each_rows_language_and_task(records):
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny")
    tags = ["hi", "zh-CN", "en", "hi"]
    rows = [{**record, "language": tag} for record, tag in zip(records, tags, strict=True)]
    dataset = speech_dataset(fastio.Corpus.from_records(rows), processor, task="translate")
    reference = AutoProcessor.from_pretrained("openai/whisper-tiny").tokenizer
    for item, tag in zip(dataset, tags, strict=True):
        reference.set_prefix_tokens(tag[:2], "translate")
        assert item["tokens"].tolist() == reference(item["text"]).input_ids
    with pytest.raises(TextError, match="names no language"):
        speech_dataset(fastio.Corpus.from_records(records), processor)
    with pytest.raises(SettingError, match="klingon"):
        speech_dataset(fastio.Corpus.from_records(records), processor, language="klingon")


def test_whispers_label_limit_is_refused_before_training(whisper, records, arguments):
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny", language="en")
    rows = [{**record, "text": " a" * (444 + n)} for n, record in enumerate(records[:2])]

    def loader(**options):
        dataset = speech_dataset(fastio.Corpus.from_records(rows), processor, **options)
        return FastTrainer(whisper, arguments(), train_dataset=dataset).get_train_dataloader()

    with pytest.raises(SettingError, match=r"1 transcript.*max_tokens=449"):
        loader()
    [batch] = loader(max_tokens=449)
    assert batch["labels"].shape == (1, whisper.config.max_target_positions)


def test_whisper_generates_in_the_datasets_order(whisper, records, arguments):
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny", language="en")
    dataset = speech_dataset(fastio.Corpus.from_records(records[:3]), processor)
    args = arguments(predict_with_generate=True, generation_max_length=8)
    trainer = FastTrainer(
        whisper, args, processing_class=processor, loader_options={"batch_size": 2}
    )
    output = trainer.predict(dataset, language="en")
    assert len(output.predictions) == 3
    texts = [processor.decode(ids[ids >= 0], skip_special_tokens=True) for ids in output.label_ids]
    assert texts == [record["text"] for record in records[:3]]


def test_wav2vec2s_first_loss_equals_that_of_its_own_pipeline(records, arguments):
    name = "facebook/wav2vec2-base-960h"
    processor = AutoProcessor.from_pretrained(name)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(name, apply_spec_augment=False)
    model.freeze_feature_encoder()
    ours = speech_dataset(fastio.Corpus.from_records(records[:1]), processor)
    values = processor(soundfile.read(records[0]["path"])[0], sampling_rate=16000).input_values[0]
    theirs = [{"input_values": values, "labels": processor.tokenizer(records[0]["text"]).input_ids}]
    # DataLoader draws from torch's generator, which would change the dropout.
    model.register_forward_pre_hook(lambda *_: transformers.set_seed(0))
    loss, expected = first_losses(model, arguments(optim="sgd"), ours, theirs, fastio.collate)
    assert loss == pytest.approx(expected, rel=1e-3)

    dataset = speech_dataset(fastio.Corpus.from_records(records), processor)
    for norm, has_mask in [("group", False), ("layer", True)]:
        model.config.feat_extract_norm = norm
        [batch] = FastTrainer(model, arguments()).get_test_dataloader(dataset)
        assert ("attention_mask" in batch) == has_mask
    assert batch["attention_mask"].sum(1).tolist() == [item["features_lens"] for item in dataset]
    assert (batch["labels"] != -100).sum(1).tolist() == dataset.token_counts.tolist()


def test_t5_trains_on_a_budget_and_its_first_loss_is_unchanged(arguments):
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        "google-t5/t5-small", dropout_rate=0.0
    )
    texts = [{"en": "Good day. " * n, "de": "Guten Tag. " * n} for n in [3, 1, 9, 2, 7, 1, 8, 2]]
    rows = datasets.Dataset.from_list(texts).map(lambda r: tokenizer(r["en"], text_target=r["de"]))
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    one = rows.select([4])
    loss, expected = first_losses(model, arguments(optim="sgd"), one, one, collator)
    assert loss == pytest.approx(expected, rel=1e-6)

    for dataset, own in [(rows.shuffle(0), None), (list(rows), None), (rows, collator)]:
        options = {"max_batch_length": 60}
        trainer = FastTrainer(model, arguments(), own, dataset, loader_options=options)
        batches = list(trainer.get_train_dataloader())
        assert sum(len(batch["labels"]) for batch in batches) == 8 > len(batches)
        for batch in batches:
            assert batch.keys() == {"input_ids", "attention_mask", "labels"}
            assert batch["input_ids"].numel() <= 60
            assert torch.equal(batch["attention_mask"] == 0, batch["input_ids"] == 0)
            assert 0 not in batch["labels"]
