"""What the integrations decide without a trainer. tests/peers has the rest."""

import pytest
import transformers
from torch.utils.data import Subset

import fastio
from fastio import augment
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.integrations._options import in_stage_order, split_options
from fastio.integrations.hf.speech import ModelInputs
from tests.loading.helpers import dataset_of, write_clips

GAIN, MASKS, DITHER = augment.Gain(), augment.SpecAugment(), augment.Dither(std=0.5)


@pytest.mark.parametrize("name", ["pitch", "energy", "frame_extras"])
def test_outputs_that_the_model_would_never_get_are_refused(name):
    with pytest.raises(SettingError, match=name):
        split_options({name: True}, is_training=True)


@pytest.mark.parametrize(
    ("given", "expected"),
    [(None, [DITHER]), (GAIN, [GAIN, DITHER]), ((GAIN, MASKS), [GAIN, DITHER, MASKS])],
)
def test_nemos_dither_is_the_last_transform_of_the_waveform(given, expected):
    assert in_stage_order(given, DITHER) == expected


def test_only_a_subsets_own_rows_are_held_to_the_decoders_limit(tmp_path):
    short, long = write_clips(tmp_path, 2, rate=16000)
    rows = [{**short, "text": "a"}, {**long, "text": "a" * 450}]
    dataset = dataset_of(rows, features="whisper", tokenizer=fastio.Characters())
    sizes = {"d_model": 6, "encoder_layers": 0, "decoder_layers": 0}
    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes))

    def inputs_of(rows):
        return ModelInputs.of(model, SpeechView.of(Subset(dataset, rows)), frozenset())

    assert inputs_of([0]).input_name == "input_features"
    with pytest.raises(SettingError, match=r"1 transcript.*clip0-1\.wav with 450"):
        inputs_of([1, 0])
