import numpy as np
import pytest
import scipy.signal
import soundfile
import torch
import transformers

import fastio
from fastio.features.presets import PRESETS
from tests.features.accuracy import largest_errors, real_speech
from tests.features.oracles import ORACLES
from tests.features.reference import REFERENCES

pytestmark = pytest.mark.filterwarnings("ignore:.*(mel filterbank|Empty filters)")


def generated_speech():
    """Noise with a falling spectrum and a pause, at lengths around the hops and tiles."""
    random = np.random.default_rng(0)
    for length in (2049, 5119, 5120, 5121, 20479, 33000):
        clip = scipy.signal.lfilter([0.02], [1, -0.9], random.normal(size=length))
        clip[length // 3 : length // 2] = 0
        yield (np.round(clip * 32768) / 32768).astype(np.float32)


def assert_as_exact_as_the_oracle(name, clips):
    errors = largest_errors(name, clips, map(ORACLES[name][1], clips))
    oracle_error = errors.pop("oracle")
    assert oracle_error < 0.05, "the reference is not this oracle's recipe"
    for level, error in errors.items():
        assert error <= max(2 * oracle_error, 1e-4), level


@pytest.mark.parametrize("name", PRESETS)
def test_preset_on_generated_audio(name):
    assert_as_exact_as_the_oracle(name, list(generated_speech()))


@pytest.mark.parametrize("name", PRESETS)
def test_preset_on_real_speech(name, data):
    assert_as_exact_as_the_oracle(name, real_speech(data, fastio.Features.preset(name).sample_rate))


@pytest.mark.parametrize("name", PRESETS)
def test_the_module_is_the_reference_in_float64(name):
    module = fastio.Features.preset(name, needs_statistics=False).module()
    for clip in map(np.float64, generated_speech()):
        np.testing.assert_allclose(module(torch.tensor(clip)), REFERENCES[name](clip), atol=1e-7)


def test_whisper_tiny_transcribes_batches_as_it_does_its_own_features(data):
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def transcribe(features):
        ids = model.generate(features, language="en", task="transcribe")
        return processor.batch_decode(ids, skip_special_tokens=True)

    corpus = fastio.Corpus(data / "librispeech")[::5]
    [batch] = fastio.Loader(fastio.SpeechDataset(corpus, features="whisper"), batch_size=20)
    clips = [soundfile.read(row.path, dtype="float32")[0] for row in corpus]
    own = processor(clips, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
    transcripts = transcribe(batch["features"])
    assert transcripts == transcribe(own["input_features"])
    assert len(set(transcripts)) == 20
    assert batch["features_lens"].tolist() == own["attention_mask"].sum(1).tolist()
