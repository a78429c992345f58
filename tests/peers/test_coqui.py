import logging
import shutil
from pathlib import Path

import pytest
import torch
from trainer import Trainer, TrainerArgs
from TTS.config import load_config
from TTS.tts.configs.shared_configs import BaseDatasetConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.datasets import load_tts_samples
from TTS.tts.models.vits import Vits

import fastio
from fastio.errors import FastioWarning, SettingError
from tests.conftest import DATA
from tests.integrations.small_vits import SMALL, run, small_config
from tests.loading.helpers import write_clips


@pytest.fixture
def config(tmp_path):
    """A user's config on six LJSpeech clips if the real data is there, else generated ones."""
    corpus = tmp_path / "corpus"
    (corpus / "wavs").mkdir(parents=True)
    if DATA.is_dir():
        config = load_config(str(DATA / "configs" / "coqui_vits_finetune.json"))
        lines = sorted((DATA / "ljspeech" / "metadata.csv").read_text().splitlines(), key=len)[:6]
        for line in lines:
            shutil.copy(DATA / "ljspeech" / "wavs" / f"{line.split('|')[0]}.wav", corpus / "wavs")
    else:
        config = VitsConfig(use_phonemes=True, phonemizer="espeak", phoneme_language="en-us")
        clips = write_clips(corpus / "wavs", 6, seconds=(1, 2))
        lines = [f"clip0-{n}|{clip['text']}|{clip['text']}" for n, clip in enumerate(clips)]
    (corpus / "metadata.csv").write_text("\n".join(lines) + "\n")
    config.datasets = [
        BaseDatasetConfig("ljspeech", path=str(corpus), meta_file_train="metadata.csv")
    ]
    config.model_args.update(SMALL)
    config.update({"batch_size": 1, "eval_batch_size": 1, "eval_split_size": 0.2, "epochs": 1})
    config.update({"num_loader_workers": 0, "num_eval_loader_workers": 0, "mixed_precision": False})
    config.update({"output_path": str(tmp_path), "phoneme_cache_path": str(tmp_path / "phonemes")})
    config.update({"test_sentences": [], "test_delay_epochs": 99, "save_best_after": 99})
    return config


def samples_of(config):
    return load_tts_samples(config, eval_split=False)[0]


def model_of(config):
    torch.manual_seed(0)
    return Vits(config)


def fit(model, config, args=None, **options):
    """The clip and the losses of each step."""
    steps = []

    class Noting(Trainer):
        def train_step(self, batch, *args):
            torch.manual_seed(0)
            outputs, losses = super().train_step(batch, *args)
            steps.append((batch["audio_files"], losses))
            return outputs, losses

    Noting(
        args or TrainerArgs(), config, model=model, parse_command_line_args=False, **options
    ).fit()
    return steps


def test_batches_equal_coquis_own(config):
    ours, theirs = model_of(config), model_of(config)
    fastio.integrations.coqui.attach(ours, config)

    def batches(model):
        loader = model.get_data_loader(config, samples=samples_of(config))
        formatted = (model.format_batch_on_device(model.format_batch(batch)) for batch in loader)
        return sorted(formatted, key=lambda batch: batch["audio_files"])

    for batch, expected in zip(batches(ours), batches(theirs), strict=True):
        assert batch.keys() == expected.keys()
        for key, value in expected.items():
            if key in ("spec", "mel"):
                torch.testing.assert_close(batch[key], value, atol=2e-3, rtol=1e-4)
            else:
                assert (
                    torch.equal(batch[key], value)
                    if torch.is_tensor(value)
                    else batch[key] == value
                )


def test_the_first_loss_equals_that_of_coquis_own_pipeline(config):
    config.run_eval = False
    one = {"train_samples": samples_of(config)[:1]}
    [(_, expected)] = fit(model_of(config), config, **one)
    model = model_of(config)
    fastio.integrations.coqui.attach(model, config)
    [(_, losses)] = fit(model, config, **one)
    names = [name for name in expected if name.startswith("loss")]
    print({name: (losses[name], expected[name]) for name in ("loss_0", "loss_1")})
    assert {n: losses[n] for n in names} == pytest.approx({n: expected[n] for n in names}, rel=1e-4)


def test_a_continued_run_goes_on_from_its_step(config, tmp_path, caplog, monkeypatch):
    config.update({"epochs": 3, "batch_size": 2, "save_step": 4, "save_n_checkpoints": 9})
    monkeypatch.setattr("TTS.tts.models.vits.wav_to_spec", None)  # It must not be needed.
    monkeypatch.setattr(Vits, "eval_log", lambda *args: None)

    def clips(args=None):
        model = model_of(config)
        fastio.integrations.coqui.attach(model, config)
        return [files for files, _ in fit(model, config, args)]

    with caplog.at_level(logging.WARNING, "fastio"):
        whole = clips()
    assert "new batches of similar lengths in every epoch" in caplog.text
    assert len(whole) == 9
    assert whole[:3] != whole[3:6]
    [checkpoint] = tmp_path.glob("*/checkpoint_4.pth")
    for other in set(checkpoint.parent.glob("*.pth")) - {checkpoint}:
        other.unlink()
    assert clips(TrainerArgs(continue_path=str(checkpoint.parent))) == whole[5:]


@pytest.mark.parametrize("kind", ["checkpoint", "interrupt"])
def test_a_run_goes_on_from_every_step_and_twice_in_a_row(tmp_path, kind):
    config = small_config(tmp_path / "corpus")
    whole, _ = run(config, tmp_path / "whole")
    assert len({rate for _, rate in whole}) == 2

    def stopped(name, checkpoint, steps):
        """A checkpoint after so many more steps."""
        config.update({"save_step": 1, "save_n_checkpoints": 9})
        at = steps if kind == "interrupt" else None
        seen, folder = run(config, tmp_path / name, checkpoint=checkpoint, interrupt_at=at)
        saved = sorted(Path(folder).glob("checkpoint_*"), key=lambda path: int(path.stem[11:]))
        # Coqui saves nothing in a run's very first step. A continued run has its own start.
        return seen[:steps], saved[-1 if at else steps if checkpoint else steps - 2]

    for first in range(1 if kind == "interrupt" else 2, 6):
        before, checkpoint = stopped(f"first{first}", None, first)
        assert before + run(config, tmp_path / f"rest{first}", checkpoint=checkpoint)[0] == whole
        for second in range(1, 6 - first):
            between, later = stopped(f"second{first}{second}", checkpoint, second)
            rest, _ = run(config, tmp_path / f"rest{first}{second}", checkpoint=later)
            assert before + between + rest == whole


def test_the_configs_filters_and_weights_and_the_callers_budget_hold(config):
    samples = samples_of(config)
    samples[0]["speaker_name"] = "rare"
    config.use_speaker_weighted_sampler = True
    model = model_of(config)
    fastio.integrations.coqui.attach(model, config, max_batch_seconds=30)
    batches = list(model.get_data_loader(config, samples=samples))
    assert sum(batch["speaker_names"].count("rare") for batch in batches) in (2, 3, 4)
    assert max(len(batch["tokens"]) for batch in batches) > 1
    lengths = sorted(fastio.load(sample["audio_file"])[0].numel() for sample in samples)
    config.min_audio_len, config.max_audio_len = lengths[1], lengths[4]
    kept = model.get_data_loader(config, samples=samples, is_eval=True)
    assert sorted(n for batch in kept for n in batch["waveform_lens"].tolist()) == lengths[1:5]


def test_without_shuffling_batches_still_hold_similar_lengths(config):
    model = model_of(config)
    fastio.integrations.coqui.attach(model, config, shuffle=False)
    loader = model.get_data_loader(config, samples=samples_of(config))
    lengths = [int(batch["waveform_lens"]) for batch in loader]
    assert lengths == sorted(lengths, reverse=True)


def test_a_tokenizer_that_departs_from_the_config_is_used_itself(config):
    model = model_of(config)
    model.tokenizer.add_blank = False
    fastio.integrations.coqui.attach(model, config)
    with pytest.warns(FastioWarning, match="model's own"):
        batch = next(iter(model.get_data_loader(config)))
    assert batch["tokens"][0].tolist() == model.tokenizer.text_to_ids(batch["raw_text"][0])


def test_what_cannot_be_honoured_is_refused(config):
    attach, model = fastio.integrations.coqui.attach, model_of(config)
    with pytest.raises(SettingError, match="only Coqui's Vits"):
        attach(torch.nn.Linear(1, 1), config)
    with pytest.raises(SettingError, match="neither"):
        attach(model, config, max_seconds=3)
    config.start_by_longest = True
    with pytest.raises(SettingError, match="start_by_longest"):
        attach(model, config)
