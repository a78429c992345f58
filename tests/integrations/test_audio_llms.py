"""Batches for audio language models, beside those that their own processors make."""

import json
import pickle
import time
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
import transformers
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio.augment import Speed
from fastio.errors import FastioError, SettingError
from fastio.integrations.hf import collator, speech_dataset
from tests.integrations import audio_llms
from tests.integrations.audio_llms import NAMES, new_processor, processor_of, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:.*mel filter")

# Around the hops, Qwen3-ASR's 0.5 s and 1 s, Granite's 15 pairs of frames, and Voxtral's 30 s.
SAMPLES = [3000, 9759, 16000, 16161, 24001, 24001, 480_001]
LONG = len(SAMPLES) - 1
QUESTION = "what is that sound"


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
    for number, length in enumerate(SAMPLES):
        level = np.abs(np.sin(np.arange(length) / 999 + number)) * 0.1 / (number + 1)
        soundfile.write(folder / f"{number}.wav", random.normal(size=length) * level, 16000)
    return [str(folder / f"{number}.wav") for number in range(len(SAMPLES))]


def says(role, *pieces):
    """A message as the processors take it. A piece is a text or a clip's path."""
    kinds = [("audio", "path") if piece.endswith(".wav") else ("text", "text") for piece in pieces]
    parts = [{"type": kind, key: piece} for (kind, key), piece in zip(kinds, pieces, strict=True)]
    return {"role": role, "content": parts}


def chats_for(name, clips):
    """With all that the model takes: Qwen3-ASR has one question, and Qwen2-Audio 30 s.

    A row's clips are equally long, or some processors would pad the shorter one.
    """
    answer = says("assistant", "word end, née 語")
    chats = [[says("user", clip, QUESTION), answer] for clip in clips[:LONG]]
    chats += [[says("user", QUESTION), answer]]
    chats += [[says("user", "is ", clips[5], " that ", clips[4], "?"), answer]]
    if name != "voxtral":
        chats += [[says("system", "the speech"), says("user", clips[2]), answer]]
    if name != "qwen2_audio":
        chats += [[says("user", clips[LONG]), answer]]
    if name != "qwen3_asr":
        first = [says("user", clips[5], QUESTION), says("assistant", "a word")]
        chats += [[*first, says("user", "and ", clips[4]), answer, says("user", "end"), answer]]
    return chats


def own_inputs(name, chats, *, is_prompt=False):
    """The processor's batch."""
    processor = processor_of(name)
    if name == "voxtral":
        inputs = processor.apply_chat_template(chats, continue_final_message=not is_prompt)
        if not is_prompt:  # In its usual mode, it leaves out the last end.
            for key, value in {"input_ids": 2, "attention_mask": 1}.items():
                inputs[key] = torch.nn.functional.pad(inputs[key], (0, 1), value=value)
        return dict(inputs)
    parts = [part for chat in chats for message in chat for part in message["content"]]
    audio = [soundfile.read(part["path"], dtype="float32")[0] for part in parts if "path" in part]
    owner = processor
    if name == "granite_speech":
        owner = processor.tokenizer
        chats = [
            [
                each | {"content": "".join(p.get("text", "<|audio|>") for p in each["content"])}
                for each in chat
            ]
            for chat in chats
        ]
    texts = owner.apply_chat_template(chats, tokenize=False, add_generation_prompt=is_prompt)
    options = {"text": texts, "audio": audio or None, "padding": True, "return_tensors": "pt"}
    with pytest.MonkeyPatch.context() as patch:  # Qwen3-ASR's asks for one clip a text.
        patch.setattr(type(processor), "validate_inputs", lambda *args, **kwargs: None)
        return dict(processor(**options))


def own_labels(name, chat):
    """The ids that each answer adds to the processor's prompt."""
    ids = own_inputs(name, [chat])["input_ids"]
    labels = torch.full_like(ids, -100)
    for at in (at for at, message in enumerate(chat) if message["role"] == "assistant"):
        start = own_inputs(name, [chat[:at]], is_prompt=True)["input_ids"].shape[1]
        end = own_inputs(name, [chat[: at + 1]])["input_ids"].shape[1]
        labels[:, start:end] = ids[:, start:end]
    return labels


def dataset_of(name, chats, **options):
    corpus = fastio.Corpus.from_records([{"messages": chat} for chat in chats])
    return speech_dataset(corpus, processor_of(name), **options)


def batches_of(name, dataset, **options):
    return list(fastio.Loader(dataset, collate_fn=collator(tiny_model(name), dataset), **options))


@torch.no_grad()
def loss_of(model, **inputs):
    return model(**inputs).loss.item()


def assert_same_inputs(actual, expected):
    assert actual.keys() - {"labels"} == expected.keys()
    for key, value in expected.items():
        torch.testing.assert_close(actual[key], value, atol=1e-4, rtol=0, msg=f"{key}: {{}}".format)


@pytest.mark.parametrize("name", NAMES)
def test_each_row_is_the_processors_and_has_its_loss(name, clips):
    chats, model = chats_for(name, clips), tiny_model(name)
    batches = batches_of(name, dataset_of(name, chats), batch_size=1)
    for chat, batch in zip(chats, batches, strict=True):
        own, labels = own_inputs(name, [chat]), own_labels(name, chat)
        assert_same_inputs(batch, own)
        assert torch.equal(batch["labels"], labels)
        assert loss_of(model, **batch) == pytest.approx(
            loss_of(model, **own, labels=labels), abs=1e-5
        )


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_is_laid_out_as_the_processors_and_has_its_loss(name, clips):
    chats, model = chats_for(name, clips), tiny_model(name)
    if name == "qwen3_asr":  # For these clips, its own count of frames depends on the batch.
        chats = [chats[at] for at in (0, 2, 6, 8, 9)]
    [batch] = batches_of(name, dataset_of(name, chats), batch_size=len(chats))
    own = own_inputs(name, chats)
    labels = torch.full_like(own["input_ids"], -100)
    labels[own["attention_mask"] > 0] = torch.cat([own_labels(name, chat)[0] for chat in chats])
    assert torch.equal(batch["labels"], labels)
    assert loss_of(model, **batch) == pytest.approx(loss_of(model, **own, labels=labels), abs=1e-3)

    # Two processors pad the waveforms, so the frames at a clip's end see zeros, not its reflection.
    ours, theirs = batch["input_features"], own["input_features"]
    if name == "granite_speech":
        is_other = (ours - theirs).abs().amax(2) > 1e-4
        assert is_other.sum(1).max() <= 3
        ours[is_other] = theirs[is_other]
    if name == "qwen3_asr":
        for row, count in enumerate(own["input_features_mask"].sum(1)):
            ours[row, :, count - 1 :] = theirs[row, :, count - 1 :]
    assert_same_inputs(batch, own)


@pytest.mark.parametrize("name", NAMES)
def test_a_pack_has_the_loss_of_the_same_rows_padded(name, clips):
    dataset, model = dataset_of(name, chats_for(name, clips)[4:8]), tiny_model(name)
    [padded], [packed] = (batches_of(name, dataset, batch_size=4, pack=on) for on in (False, True))
    assert packed["input_ids"].shape == (1, padded["attention_mask"].sum())
    assert loss_of(model, **packed) == pytest.approx(loss_of(model, **padded), abs=1e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, {"augment": [Speed()]}])
@pytest.mark.parametrize("pack", [False, True])
def test_token_budgets_hold(name, clips, options, pack):
    chats = chats_for(name, clips)[:8] * 4
    dataset, budget = dataset_of(name, chats, **options), 1600 if name == "voxtral" else 400
    batches = batches_of(name, dataset, max_batch_tokens=budget, pack=pack, shuffle=True)
    assert budget / 2 < max(batch["input_ids"].numel() for batch in batches) <= budget
    assert loss_of(tiny_model(name), **batches[0]) > 0  # It checks the count of audio tokens.


def test_a_budget_in_seconds_counts_voxtrals_whole_chunks(clips):
    dataset = dataset_of("voxtral", chats_for("voxtral", clips))
    collate_fn = collator(tiny_model("voxtral"), dataset)
    loader = fastio.Loader(dataset, max_batch_seconds=100, collate_fn=collate_fn)
    assert max(len(batch.get("input_features", ())) for batch in loader) == 3
    assert loader.stats()["padded_seconds"] >= 30 * 12


@pytest.mark.parametrize("name", NAMES)
def test_shaped_batches_of_bfloat16_reach_the_model(name, clips):
    dataset = dataset_of(name, chats_for(name, clips)[5:9])
    shapes = {"feature_dtype": torch.bfloat16, "pad_to_tokens": 64}
    shapes |= {} if name == "qwen2_audio" else {"pad_to_seconds": 7}
    usual = {"pad_to_seconds": 7} if name == "granite_speech" else {}  # It hears the padding.
    [plain], [shaped] = (batches_of(name, dataset, batch_size=4, **way) for way in (usual, shapes))
    assert shaped["input_features"].dtype == torch.bfloat16
    assert shaped["input_ids"].shape[1] % 64 == 0
    loss = loss_of(tiny_model(name).bfloat16(), **shaped)
    assert loss == pytest.approx(loss_of(tiny_model(name), **plain), abs=0.1)


def transcribed(clips, **columns):
    return fastio.Corpus.from_records([{"path": clips[2], "text": "word end", **columns}])


def only_row(name, corpus, processor=None, **options):
    dataset = speech_dataset(corpus, processor or processor_of(name), **options)
    return batches_of(name, dataset, batch_size=1)[0]


def learned_text(name, batch):
    return processor_of(name).tokenizer.decode(batch["labels"][batch["labels"] >= 0].tolist())


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("qwen2_audio", "Transcribe the speech."),
        ("granite_speech", "can you transcribe the speech into a written format?"),
    ],
)
def test_a_transcript_answers_an_instruction(name, clips, asked):
    for columns, options, question in [
        ({}, {}, asked),
        ({"prompt": "the end"}, {}, "the end"),
        ({"prompt": "the end"}, {"instruction": QUESTION}, QUESTION),
    ]:
        chat = [says("user", clips[2], question), says("assistant", "word end")]
        batch = only_row(name, transcribed(clips, **columns), **options)
        assert_same_inputs(batch, own_inputs(name, [chat]))
        assert torch.equal(batch["labels"], own_labels(name, chat))


def test_qwen3_asr_learns_the_language_and_then_the_transcript(clips):
    name, audio = "qwen3_asr", soundfile.read(clips[2], dtype="float32")[0]
    batch = only_row(name, transcribed(clips, language="de-AT"), instruction="the end")
    own = processor_of(name).apply_transcription_request(audio, language="de", prompt="the end")
    assert torch.equal(batch["input_ids"][:, : own["input_ids"].shape[1]], own["input_ids"])
    assert learned_text(name, batch) == "language German<asr_text>word end<|im_end|>\n"
    for columns, options, start in [
        ({}, {}, "language None<asr_text>word"),
        ({"language": "sw"}, {"language": "english"}, "language English<asr_text>word"),
        ({"text": "language Thai<asr_text>end"}, {}, "language Thai<asr_text>end"),
    ]:
        batch = only_row(name, transcribed(clips, **columns), **options)
        assert learned_text(name, batch).startswith(start)
    with pytest.raises(FastioError, match=r"no 'sw'.*language="):
        only_row(name, transcribed(clips, language="sw"))


@pytest.mark.parametrize("language", [None, "de"])
def test_voxtral_answers_its_transcription_request(clips, language):
    name = "voxtral"
    batch = only_row(name, transcribed(clips, **{"language": "de-AT"} if language else {}))
    own = processor_of(name).apply_transcription_request(clips[2], "voxtral", language)
    width = own["input_ids"].shape[1]
    assert torch.equal(batch["input_ids"][:, :width], own["input_ids"])
    assert (batch["labels"] == -100).sum() == width
    assert learned_text(name, batch) == "word end</s>"
    torch.testing.assert_close(batch["input_features"], own["input_features"], atol=1e-4, rtol=0)
    asked = only_row(name, transcribed(clips), instruction=QUESTION)
    chat = [says("user", clips[2], QUESTION), says("assistant", "word end")]
    assert_same_inputs(asked, own_inputs(name, [chat]))


def test_voxtral_in_its_finetuning_mode_gives_the_same(clips):
    usual, chat = processor_of("voxtral"), chats_for("voxtral", clips)[-1]
    tokenizer = audio_llms.mistral_tokenizer(mode="finetuning")
    processor = transformers.VoxtralProcessor(usual.feature_extractor, tokenizer)
    batch = only_row("voxtral", fastio.Corpus.from_records([{"messages": chat}]), processor)
    assert_same_inputs(batch, dict(processor.apply_chat_template([chat])))


@pytest.mark.parametrize("name", ["qwen2_audio", "voxtral", "granite_speech"])
def test_every_form_of_a_chat_gives_the_same(name, clips, tmp_path):
    a, b = clips[4:6]
    chat = [says("user", a, b, QUESTION), says("assistant", "end")]

    def talk(question, **more):
        return [
            {"role": "user", "content": question, **more},
            {"role": "assistant", "content": "end"},
        ]

    urls = [{"type": "audio_url", "audio_url": {"url": path}} for path in (a, b)]
    shared = [
        {"from": "human", "value": f"<audio><audio>{QUESTION}"},
        {"from": "gpt", "value": "end"},
    ]
    for number, row in enumerate(
        [
            {"messages": talk(f"<audio><audio>{QUESTION}"), "audios": [a, b]},
            {"messages": talk(QUESTION), "audios": [a, b]},
            {"messages": talk(QUESTION, audio=[a, b])},
            {"messages": talk(f"<audio>{a}</audio><audio>{b}</audio>{QUESTION}")},
            {"messages": talk([*urls, {"type": "text", "text": QUESTION}])},
            {"conversations": shared, "audios": [a, b]},
        ]
    ):
        (manifest := tmp_path / f"{number}.jsonl").write_text(json.dumps(row))
        assert_same_inputs(only_row(name, manifest), own_inputs(name, [chat]))


@pytest.mark.parametrize("name", ["qwen2_audio", "voxtral"])
@pytest.mark.parametrize("mark", [{"loss": False}, {"weight": 0}])
def test_an_answer_marked_as_context_is_not_learned(name, clips, mark):
    chat = [says("user", clips[0]), says("assistant", "word") | mark, says("user", "b")]
    [batch] = batches_of(name, dataset_of(name, [[*chat, says("assistant", "end")]]), batch_size=1)
    assert learned_text(name, batch) in ("end<|im_end|>\n", "end</s>")


def test_a_template_without_an_end_gets_one(clips):
    processor = new_processor(name := "granite_speech")
    processor.tokenizer.chat_template = (
        "{% for each in messages %}{% if each.role == 'user' %}USER: {{ each.content }}\n"
        " ASSISTANT:{% else %}{{ each.content }}{% endif %}{% endfor %}"
    )
    chat = [says("user", clips[0]), says("assistant", "word"), says("user", "and")]
    corpus = fastio.Corpus.from_records([{"messages": [*chat, says("assistant", "end")]}])
    batch = only_row(name, corpus, processor)
    assert learned_text(name, batch) == "word<|end_of_text|>end<|end_of_text|>"


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("qwen2_audio", {"audios": [0, 1]}, "1 places for audio, but it has 2 clips"),
        ("qwen2_audio", {"audios": []}, "1 places for audio, but it has 0 clips"),
        ("qwen2_audio", {"images": ["cat.png"]}, "has images"),
        ("qwen2_audio", {"more": [("user", "and")]}, "does not end with an answer"),
        ("qwen2_audio", {"more": [("tool", "1"), ("assistant", "a")]}, "'tool'"),
        ("voxtral", {"system": "be brief"}, "[Ss]ystem"),
        (
            "qwen3_asr",
            {"audios": [0, 1], "more": [("user", "<audio>"), ("assistant", "a")]},
            "one q",
        ),
    ],
)
def test_a_chat_that_would_be_misread_is_named_or_skipped(name, clips, change, cause):
    def row(name, audios=(0,), more=(), **columns):
        talk = [("user", "<audio>what"), ("assistant", "end"), *more]
        messages = [{"role": role, "content": text} for role, text in talk]
        return {"id": name, "messages": messages, "audios": [clips[at] for at in audios], **columns}

    corpus = fastio.Corpus.from_records([row("good"), row("faulty", **change), row("fine")])
    with pytest.raises(FastioError, match=f"(?s)faulty.*{cause}"):
        speech_dataset(corpus, processor_of(name))
    dataset = speech_dataset(corpus, processor_of(name), on_error="skip")
    assert [each for batch in fastio.Loader(dataset, 3) for each in batch["ids"]] == [
        "good",
        "fine",
    ]


def test_rows_without_an_answer_do_not_teach_silence(clips):
    processor, bare = processor_of("qwen3_asr"), {"path": clips[0]}
    with pytest.raises(SettingError, match="no row of the corpus has a transcript"):
        speech_dataset(fastio.Corpus.from_records([bare]), processor)
    corpus = fastio.Corpus.from_records([bare, {"path": clips[1], "text": "end"}])
    assert speech_dataset(corpus, processor).filtered_rows == {"no_transcript": 1}
    chat = {"messages": chats_for("qwen3_asr", clips)[1]}
    with pytest.raises(FastioError, match="neither messages nor a transcript"):
        speech_dataset(fastio.Corpus.from_records([chat, {"audios": clips[:1]}]), processor)


def test_qwen2_audio_refuses_a_clip_that_its_processor_would_cut(clips):
    chats = [[says("user", clips[0], clip), says("assistant", "end")] for clip in clips[-2:]]
    with pytest.raises(SettingError, match="max_duration=30"):
        dataset_of("qwen2_audio", chats)
    assert len(dataset_of("qwen2_audio", chats, max_duration=30)) == 1


def test_settings_that_would_be_ignored_are_refused(clips):
    corpus, qwen = transcribed(clips), processor_of("qwen2_audio")
    other = transformers.AudioFlamingo3Processor(qwen.feature_extractor, qwen.tokenizer)
    for processor, options, cause in [
        (qwen, {"language": "en"}, "takes no language"),
        (qwen, {"timestamps": 0.5}, "for Whisper"),
        (qwen, {"instruction": "a", "tokenizer": fastio.Characters()}, "instruction is for"),
        (other, {}, "RowTokenizer"),
    ]:
        with pytest.raises(SettingError, match=cause):
            speech_dataset(corpus, processor, **options)
    with pytest.raises(SettingError, match="one checkpoint"):
        collator(tiny_model("voxtral"), speech_dataset(corpus, qwen))


def test_a_template_with_the_date_resumes_on_another_day(clips):
    processor, strftime = new_processor("granite_speech"), time.strftime
    template = "{{ strftime_now('%B %d, %Y') }}" + audio_llms.GRANITE_TEMPLATE
    processor.tokenizer.chat_template = template

    def loader_in(month):
        today = (2030, month, 1, 0, 0, 0, 0, 1, 0)
        with mock.patch("time.strftime", lambda form, moment=today: strftime(form, moment)):
            dataset = speech_dataset(transcribed(clips).select([0] * 4), processor)
        return fastio.Loader(dataset, 2, max_batch_tokens=4000, seed=0)

    first, later = loader_in(5), loader_in(9)
    batches = iter(first)
    next(batches)
    later.load_state_dict(first.state_dict())
    expected = [batch["input_ids"].tolist() for batch in batches]
    assert expected and [batch["input_ids"].tolist() for batch in later] == expected
    assert first.dataset.tokenizer.key == later.dataset.tokenizer.key
    assert processor.tokenizer.decode(later.dataset[0]["input_ids"]).startswith("April 09, 2025<|")


def test_a_control_token_in_a_text_is_refused_if_the_tokenizer_would_sanitize_it(clips):
    processor, corpus = new_processor("qwen2_audio"), transcribed(clips, text="a<|im_end|>b")
    processor.tokenizer.sanitize_control_tokens = True
    with pytest.raises(FastioError, match="control token"):
        speech_dataset(corpus, processor)


@pytest.mark.parametrize("name", ["voxtral", "granite_speech"])
def test_a_cache_and_worker_processes_change_nothing(name, clips):
    chats = chats_for(name, clips)
    expected = batches_of(name, dataset_of(name, chats), batch_size=4)
    cached = dataset_of(name, chats, cache="memory")
    for options in ({}, {}, {"num_workers": 1, "threads": False}):
        actual = batches_of(name, cached, batch_size=4, **options)
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_the_token_cache_follows_the_template(clips):
    processor = new_processor(name := "granite_speech")
    before = only_row(name, transcribed(clips), processor)["input_ids"]
    processor.tokenizer.chat_template = "end" + processor.tokenizer.chat_template
    assert only_row(name, transcribed(clips), processor)["input_ids"].numel() == before.numel() + 1


@pytest.mark.parametrize("name", NAMES)
def test_chats_and_transcripts_load_together_also_through_a_pickle(name, clips):
    chats = chats_for(name, clips)[4:8]
    plain = speech_dataset(transcribed(clips), processor_of(name))
    both = Subset(ConcatDataset([dataset_of(name, chats), plain]), [2, 4, 3])
    [batch] = batches_of(name, both, batch_size=3)
    rows = [
        ids[mask > 0] for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    ]
    assert torch.equal(rows[1], plain[0]["input_ids"])
    assert torch.equal(rows[2], own_inputs(name, chats[3:])["input_ids"][0])
    copy, collate_fn = pickle.loads(pickle.dumps((both, collator(tiny_model(name), both))))
    [stock] = DataLoader(copy, 3, collate_fn=collate_fn)
    torch.testing.assert_close(stock, batch, atol=0, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_llama_factorys_manifest_loads(name, data):
    manifest = data / "manifests/chat/llama-factory/mllm_audio_demo.json"
    [batch] = batches_of(name, speech_dataset(manifest, processor_of(name)), batch_size=3)
    assert "A woman is coughing." in learned_text(name, batch)
    assert "sound?" not in learned_text(name, batch)
    assert tiny_model(name)(**batch).loss > 0
