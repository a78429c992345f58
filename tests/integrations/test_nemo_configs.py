"""Reading NeMo's configs, which needs no NeMo. tests/peers compares with its own loaders."""

import json
from types import SimpleNamespace

import pytest
import soundfile
from omegaconf import OmegaConf

import fastio
from fastio.errors import SettingError
from fastio.integrations._options import split_options
from fastio.integrations.configs import read_config
from fastio.integrations.nemo.datasets import read_data
from fastio.integrations.nemo.sections import read_sections
from tests.loading.helpers import write_clips

MODEL = SimpleNamespace(preprocessor=SimpleNamespace(_sample_rate=16000))


@pytest.fixture
def lists(tmp_path):
    """Manifests of two and of six clips, each listed 0.1 s too short."""
    rows = [
        {"audio_filepath": path, "duration": soundfile.info(path).duration - 0.1, "text": "a b"}
        for path in (clip["path"] for clip in write_clips(tmp_path, 8, rate=16000))
    ]
    for name, part in [("a.json", rows[:2]), ("b.json", rows[2:])]:
        (tmp_path / name).write_text("".join(f"{json.dumps(row)}\n" for row in part))
    return str(tmp_path / "a.json"), str(tmp_path / "b.json")


def data_of(**fields):
    given = split_options({"tokenizer": fastio.Characters()}, is_training=True)
    section = read_sections({"batch_size": 2, **fields})["train_ds"]
    return read_data(MODEL, section, given, with_features=False)


def test_rows_are_cropped_without_lhotse_and_whole_with_it(lists):
    cropped, whole = (data_of(manifest_filepath=lists[0], use_lhotse=on) for on in (False, True))
    for short, long in zip(cropped.dataset, whole.dataset, strict=True):
        assert len(long["audio"]) - len(short["audio"]) in (1600, 1601)


def test_text_field_is_read_only_with_lhotse_and_otherwise_named(lists, tmp_path, caplog):
    row = {"audio_filepath": str(fastio.Corpus(lists[0])[0].path), "text": "a", "answer": "b"}
    (manifest := tmp_path / "both.json").write_text(json.dumps(row))
    for lhotse, text in [(True, "b"), (False, "a")]:
        data = data_of(manifest_filepath=str(manifest), text_field="answer", use_lhotse=lhotse)
        assert data.dataset[0]["text"] == text
        assert ("NeMo ignores text_field" in caplog.text) != lhotse


def test_nested_weights_multiply(lists):
    a, b = ({"type": "nemo", "manifest_filepath": path} for path in lists)
    entries = [{"type": "group", "input_cfg": [a, b], "weight": 3}, {**a, "weight": 1}]
    weights = data_of(input_cfg=entries).loader_options["weights"]
    assert weights == pytest.approx([3 / 16] * 2 + [1 / 16] * 6 + [1 / 8] * 2)


def test_degradations_have_nemos_defaults_and_order(lists):
    enabled = {f"{name}_enabled": True for name in ("compression", "clipping", "lowpass")}
    dataset = data_of(manifest_filepath=lists[1], use_lhotse=True, **enabled).dataset
    low_pass, clipping, compression = dataset.augment
    assert low_pass == fastio.augment.LowPass((3500, 8000), p=0.5)
    assert (clipping.weights, clipping.p, compression.p) == ((0.5, 0.5), 0.5, 0.5)
    assert compression.transforms[0].function.levels == (0.8, 0.99)


@pytest.mark.parametrize(
    "fields",
    [
        {"clipping_enabled": True, "clipping_prob": 1, "clipping_gain_db": [9, 24]},
        {
            "compression_enabled": True,
            "compression_prob": 1,
            "compression_codecs": ["mp3", "vorbis", "opus"],
        },
    ],
)
def test_degradations_change_each_clip_and_keep_its_length(lists, fields):
    clean, changed = (
        data_of(manifest_filepath=lists[1], use_lhotse=True, **f) for f in ({}, fields)
    )
    for before, after in zip(clean.dataset, changed.dataset, strict=True):
        assert 0.01 < (after["audio"] - before["audio"]).std() < 0.3


@pytest.mark.parametrize(
    "fields",
    [
        {"lowpass_enabled": True, "lowpass_frequencies_interval": [8000, 300]},
        {"clipping_enabled": True, "clipping_prob_hard": "half"},
        {"clipping_enabled": True, "clipping_oversampling": 0.5},
        {"compression_enabled": True, "compression_codecs": ["aac"]},
        {"compression_enabled": True, "compression_level_interval": [1, 9]},
    ],
)
def test_wrong_degradations_are_refused(lists, fields):
    with pytest.raises(SettingError, match=next(iter(fields)).removesuffix("enabled")):
        data_of(manifest_filepath=lists[0], use_lhotse=True, **fields)


def test_a_plain_list_of_manifests_gives_each_row_once(lists):
    for value in (list(lists), ",".join(lists), [[path] for path in lists]):
        data = data_of(manifest_filepath=value, use_lhotse=True)
        assert len(data.dataset) == 8
        assert "weights" not in data.loader_options


def test_paths_may_be_relative_to_the_file(lists, tmp_path):
    section = {"manifest_filepath": "b.json", "max_duration": 1, "sample_rate": "${model.rate}"}
    OmegaConf.save({"model": {"rate": 8000, "train_ds": section}}, tmp_path / "config.yaml")
    config = read_config(tmp_path / "config.yaml")
    assert 0 < len(config.corpus) == (fastio.Corpus(lists[1]).durations <= 1).sum() < 6
    assert config.outputs == {"sample_rate": 8000}
    assert read_config(lists[0]) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train_ds: [", "not a YAML config"),
        ("- a\n- b", "must be a NeMo config"),
        ("model: small", "names no data"),
        ("train_ds: 3", "train_ds must hold settings"),
        ("train_ds: {manifest_filepath: '???'}", "names no data"),
        ("train_ds: {manifest_filepath: '${root}/a.json'}", "'root' not found"),
        ("train_ds: {manifest_filepath: [[a.json, -1]]}", "weights are numbers from 0 up"),
        ("train_ds: {manifest_filepath: 'a_OP_0..9999999_CL_.json'}", "1,000,000 files"),
        ("train_ds: {manifest_filepath: a.json, max_duration: long}", "max_duration='long'"),
        ("train_ds: {input_cfg: loop.yaml}", "does a file name itself"),
        ("train_ds: {input_cfg: [{type: txt}]}", r"input_cfg\[0\].type='txt'"),
    ],
)
def test_a_faulty_config_is_refused_with_its_cause(lists, tmp_path, text, message):
    (tmp_path / "loop.yaml").write_text("- {type: group, input_cfg: loop.yaml}")
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(SettingError, match=message):
        read_config(tmp_path / "config.yaml")
