"""What the samples take as given: files in the working folder, and names such as `model`."""

import json
import math
import shutil
import tarfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from praatio import textgrid

import fastio
from tests.audio.signals import voice
from tests.integrations.small_vits import SMALL
from tests.storage.layouts import add

CLIPS = 24
TEXT = "hello there"


def write_files(folder):
    """Every corpus that a sample opens."""

    def clip(name, seconds, rate=16000):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, voice(int(seconds * rate), rate=rate), rate)

    def listing(name, lines):
        (folder / name).write_text("".join(f"{line}\n" for line in lines))

    numbers = range(CLIPS)
    wavs, chapter = [f"LJSpeech-1.1/wavs/{n}.wav" for n in numbers], "LibriSpeech/test-other/1/2"
    for n in numbers:
        clip(wavs[n], 0.5 + n / CLIPS, 22050)
    for n in range(4):
        clip(f"{chapter}/1-2-{n}.flac", 1)
        clip(f"cv/clips/{n}.mp3", 1)
    clip("musan/noise/hum.wav", 1)
    clip("talk.flac", 66, 8000)

    (folder / "alignments").mkdir()
    listing("alignments/all.ctm", (f"{n} 1 0.1 0.3 hello" for n in numbers))
    for name in ("lecture", "interview"):
        clip(f"talks/{name}.flac", 40, 8000)
        cues = (f"00:00:{start:02},000 --> 00:00:{start + 8:02},000" for start in range(0, 40, 10))
        listing(f"talks/{name}.srt", (f"{n}\n{cue}\n{TEXT}\n" for n, cue in enumerate(cues, 1)))
    listing("LJSpeech-1.1/metadata.csv", (f"{n}|{TEXT}|{TEXT}" for n in numbers))
    shutil.copytree(folder / "LJSpeech-1.1", folder / "SOURCE")
    (folder / "aligned").mkdir()
    for n in numbers:
        grid = textgrid.Textgrid()
        for tier, labels in (("words", ["hi"]), ("phones", ["HH", "AY1"])):
            step = 0.4 / len(labels)
            entries = [(step * at, step * (at + 1), label) for at, label in enumerate(labels)]
            grid.addTier(textgrid.IntervalTier(tier, entries, 0, 0.5))
        grid.save(str(folder / "aligned" / f"{n}.TextGrid"), "long_textgrid", True)
    listing(f"{chapter}/1-2.trans.txt", [f"1-2-{n} {TEXT}" for n in range(3)] + ["1-2-3 ?"])
    for split in ("train-clean-100", "dev-clean", "dev-other"):
        shutil.copytree(folder / "LibriSpeech/test-other", folder / "LibriSpeech" / split)
    span = {"begin_time": 0, "end_time": 1, "text_tn": TEXT}
    segments = [{"sid": name, "subsets": [name], **span} for name in ("{XL}", "{DEV}", "{TEST}")]
    clip("GigaSpeech/audio/1.wav", 1)
    audios = [{"aid": "1", "path": "audio/1.wav", "segments": segments}]
    listing("GigaSpeech/GigaSpeech.json", [json.dumps({"audios": audios})])
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tlocale"
    listing("cv/train.tsv", [header, *(f"ann\t{n}.mp3\t{TEXT}\t{n}\t0\t\ten" for n in range(4))])
    rows = [{"audio_filepath": wavs[n], "text": TEXT, "speaker": n % 3} for n in numbers]
    listing("train.json", map(json.dumps, rows))
    listing("takes.csv", ["Take,Says,Speaker", *(f"{wav},{TEXT},ann" for wav in wavs)])
    listing("list.txt", (f"{wav}|ann|en|{TEXT}" for wav in wavs))
    for name in ("vctk_train.txt", "vctk_val.txt"):
        listing(name, (f"{wavs[n]}|{88 + n % 2}|{TEXT}" for n in numbers))


def write_bucket(root):
    """Shards as Emilia's are. The working folder has `write_files`' files."""
    (folder := root / "speech/emilia/EN").mkdir(parents=True)
    for shard in range(2):
        with tarfile.open(folder / f"EN-B{shard:06}.tar", "w") as tar:
            for n in range(4):
                add(tar, f"{shard}_{n}.mp3", Path(f"cv/clips/{n}.mp3").read_bytes())
                add(tar, f"{shard}_{n}.json", json.dumps({"text": TEXT, "duration": 1}).encode())


def preamble(page):
    """The names that a page starts with. The working folder has `write_files`' files."""
    names = {"fastio": fastio, "json": json, "np": np, "Path": Path, "torch": torch}
    if page == "README.md":
        return {}
    names |= _training(most_values=100_000 if page == "diagnosing.md" else math.inf)
    if page == "audio-llms.md":
        return names | _audio_llm()
    if page == "recipes.md":
        return names | _whisper()
    return names | _trainers() if page == "trainers.md" else names


def _training(most_values):
    """A step runs out of memory beyond `most_values`, for find_budget to find."""
    tokenizer = fastio.Characters()
    model = torch.nn.Conv1d(80, tokenizer.vocab_size, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    dataset = fastio.SpeechDataset("train.json", features="nemo", tokenizer=tokenizer)

    def train_step(batch):
        if batch["features"].numel() > most_values:
            raise torch.cuda.OutOfMemoryError
        optimizer.zero_grad()
        model(batch["features"]).square().mean().backward()
        optimizer.step()

    return {
        "dataset": dataset,
        "device": "cpu",
        "encoder": lambda features, lengths: (model(features), lengths),
        "epochs": 2,
        "loader": torch.utils.data.DataLoader(dataset, 4, collate_fn=fastio.collate),
        "model": model,
        "optimizer": optimizer,
        "texts": [{"input_ids": [5] * length} for length in range(1, CLIPS)],
        "train_step": train_step,
    }


def _trainers():
    _write_coqui_config()
    return {"lightning_module": _lightning_module(), **_whisper()}


def _lightning_module():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv1d(80, 1, 1)

        def training_step(self, batch):
            return self.layer(batch["features"]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    return Module()


def _whisper():
    """The real classes, untrained and with a few letters, so that nothing is downloaded."""
    import transformers

    specials = ["<|endoftext|>", "<|startoftranscript|>", "<|startofprev|>", "<|notimestamps|>"]
    specials += [f"<|{step / 50:.2f}|>" for step in range(1501)]
    vocabulary = {symbol: n for n, symbol in enumerate([*specials, "Ġ", *sorted(set(TEXT))])}
    tokenizer = transformers.WhisperTokenizer(vocabulary, [])
    sizes = {"vocab_size": len(tokenizer), "d_model": 4}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_{size}": 1 for size in ("layers", "attention_heads", "ffn_dim")}
    ids = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(**sizes, **ids, begin_suppress_tokens=None)
    return {
        "args": transformers.Seq2SeqTrainingArguments(
            "whisper", max_steps=1, report_to="none", save_strategy="no", use_cpu=True
        ),
        "processor": transformers.WhisperProcessor(
            transformers.WhisperFeatureExtractor(), tokenizer
        ),
        "whisper": transformers.WhisperForConditionalGeneration(config),
    }


def _audio_llm():
    from tests.integrations.audio_llms import processor_of, tiny_model

    chat = [{"role": "user", "content": "<audio>Who?"}, {"role": "assistant", "content": TEXT}]
    rows = [{"messages": chat, "audios": [f"cv/clips/{n}.mp3"]} for n in range(2)]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    processor, model = processor_of("qwen3_asr"), tiny_model("qwen3_asr")
    return {"args": _whisper()["args"], "processor": processor, "model": model}


def _write_coqui_config():
    """One step of a very small VITS."""
    from TTS.tts.configs.shared_configs import BaseDatasetConfig
    from TTS.tts.configs.vits_config import VitsConfig

    corpus = BaseDatasetConfig("ljspeech", path="LJSpeech-1.1", meta_file_train="metadata.csv")
    config = VitsConfig(datasets=[corpus], output_path="vits", text_cleaner="basic_cleaners")
    config.update({"epochs": 1, "max_audio_len": 11500, "run_eval": False, "test_delay_epochs": 1})
    config.model_args.update(SMALL)
    config.save_json("config.json")
