"""People's configs, beside NeMo's own loaders."""

import json
import logging
import tarfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import torch
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment
from nemo.collections.asr.parts.preprocessing.perturb import process_augmentations
from nemo.collections.asr.parts.preprocessing.segment import AudioSegment
from omegaconf import OmegaConf

import fastio
from fastio.errors import SettingError, TextError
from fastio.integrations.nemo import attach
from tests.peers.nemo.models import fit, transducer

RATE = 16000
LHOTSE = {"use_lhotse": True}
# The fields of NeMo's fine-tuning example, and those inside Parakeet's and Nemotron's checkpoints.
FINE_TUNING = {
    "batch_size": 16,
    "shuffle": True,
    "num_workers": 8,
    "pin_memory": True,
    "max_duration": 20,
    "min_duration": 0.1,
    "is_tarred": False,
    "shuffle_n": 2048,
    "tarred_audio_filepaths": None,
    "bucketing_batch_size": None,
    "bucketing_strategy": "fully_randomized",
}
PARAKEET = {
    "use_lhotse": True,
    "skip_missing_manifest_entries": True,
    "input_cfg": None,
    "tarred_audio_filepaths": None,
    "shuffle": True,
    "num_workers": 2,
    "pin_memory": True,
    "max_duration": 40.0,
    "min_duration": 0.1,
    "text_field": "answer",
    "batch_duration": None,
    "use_bucketing": True,
    "max_tps": None,
    "bucket_duration_bins": None,
    "num_buckets": 30,
    "bucket_batch_size": None,
    "bucket_buffer_size": 20000,
    "shuffle_buffer_size": 10000,
}


@pytest.fixture(scope="module")
def model(folder):
    return transducer(folder)


class Files:
    """Twelve clips of 0.5 to 3.9 s, each with a transcript of its own, and manifests of them."""

    def __init__(self, folder, texts):
        self.folder, self.rows, self._count = folder, [], 0
        random = np.random.default_rng(0)
        for number, seconds in enumerate([3.9, *np.linspace(0.5, 3.3, 11)]):
            path, samples = (
                folder / f"clip{number}.wav",
                random.uniform(-0.4, 0.4, int(seconds * RATE)),
            )
            samples[: 3000 * (number % 2)] = 0
            soundfile.write(path, samples, RATE)
            row = {"audio_filepath": str(path), "duration": len(samples) / RATE}
            self.rows.append(
                {**row, "text": " ".join([texts[number % len(texts)]] * (1 + number // len(texts)))}
            )

    def manifest(self, rows=None, name=None):
        self._count += 1
        path = self.folder / (name or f"list{self._count}.json")
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows or self.rows))
        return str(path)

    def tarred(self, rows=None):
        """As NeMo's script writes it, but with the manifest in another folder than the shards."""
        rows, listed = rows or self.rows, []
        shards = self.folder / f"shards{self._count}"
        shards.mkdir()
        for shard in range(2):
            with tarfile.open(shards / f"audio_{shard}.tar", "w") as tar:
                for number, row in list(enumerate(rows))[shard::2]:
                    name = f"clip{number}.wav"
                    tar.add(row["audio_filepath"], name)
                    listed.append({**row, "audio_filepath": name, "shard_id": shard})
        return self.manifest(listed), str(shards / "audio__OP_0..1_CL_.tar")

    def awkward_rows(self):
        rows = [dict(row) for row in self.rows]
        rows[0]["duration"] = 3.0
        rows[1]["duration"] -= 0.1
        rows[2]["duration"] = 0.70006
        rows[5] |= {"offset": 0.33337, "duration": 0.91119}
        rows[6] |= {"offset": 0, "duration": 1.0}
        rows[7] |= {"token_labels": [5, 9, 7]}
        rows[8] |= {"validation_status": "fail"}
        rows[9] |= {"sampling_rate": RATE, "duration": rows[9]["duration"] - 0.01}
        return [{**row, "answer": row["text"] + " " + row["text"]} for row in rows]


@pytest.fixture(scope="module")
def files(folder, tmp_path_factory):
    texts = list(dict.fromkeys(fastio.Corpus(folder / "train.json").texts))
    return Files(tmp_path_factory.mktemp("clips"), texts)


def config_of(manifest=None, **fields):
    usual = {"manifest_filepath": manifest, "sample_rate": RATE, "batch_size": 4, "shuffle": False}
    return OmegaConf.create({**usual, "num_workers": 0, **fields})


def rows_of(batches):
    return [
        (tuple(tokens[:count].tolist()), audio[:length])
        for batch in batches
        for audio, length, tokens, count in zip(*batch, strict=True)
    ]


def nemos_loader(model, config):
    return model._setup_dataloader_from_config(config.copy())


def assert_same_rows(model, config, *, atol=0.0, spare_samples=0):
    theirs, ours = (
        sorted(rows_of(loader), key=lambda row: (row[0], len(row[1])))
        for loader in (nemos_loader(model, config), attach(model, config).train)
    )
    assert [tokens for tokens, _ in ours] == [tokens for tokens, _ in theirs]
    for (_, audio), (_, expected) in zip(ours, theirs, strict=True):
        assert abs(len(audio) - len(expected)) <= spare_samples
        if atol is not None:
            torch.testing.assert_close(audio, expected, atol=atol, rtol=0)
    return ours


@pytest.mark.parametrize("lhotse", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"min_duration": 0.75, "max_duration": 3.1},
        {"text_field": "answer", "use_start_end_token": False},
        {"trim_silence": True, "min_duration": 0.75},
        {"max_utts": 5, "min_duration": 0.75},
        {"min_tps": 8, "max_tps": 20},
    ],
    ids=str,
)
def test_rows_spans_and_tokens_equal_nemos(model, files, fields, lhotse):
    manifest = files.manifest(files.awkward_rows())
    rows = assert_same_rows(model, config_of(manifest, use_lhotse=lhotse, **fields))
    if not fields:
        assert max(len(audio) for _, audio in rows) == (3.9 if lhotse else 3.3) * RATE
        assert any(tokens[1:-1] == (5, 9, 7) for tokens, _ in rows) != lhotse


def without_text(row, **fields):
    return {key: value for key, value in row.items() if key != "text"} | fields


def test_token_labels_or_a_text_file_stand_in_for_the_text_as_in_nemo(model, files):
    (files.folder / "text.txt").write_text(files.rows[2]["text"] + "\n")
    labelled = without_text(files.rows[1], token_labels=[5, 9, 7])
    filed = without_text(files.rows[2], text_filepath=str(files.folder / "text.txt"))
    for rows in ([files.rows[0], labelled, filed], [labelled]):
        assert len(assert_same_rows(model, config_of(files.manifest(rows)))) == len(rows)


@pytest.mark.parametrize("lhotse", [False, True])
def test_an_empty_transcript_is_kept_as_in_nemo_and_an_absent_one_is_not(model, files, lhotse):
    rows = [files.rows[0], {**files.rows[1], "text": ""}]
    kept = assert_same_rows(model, config_of(files.manifest(rows), use_lhotse=lhotse))
    config = config_of(files.manifest([*rows, without_text(files.rows[2])]), use_lhotse=lhotse)
    assert len(rows_of(attach(model, config).train)) == len(kept) == 2
    assert len(rows_of(nemos_loader(model, config))) == 3


@pytest.mark.parametrize("fields", [{"is_tarred": True}, {**LHOTSE, "force_finite": True}], ids=str)
def test_tarred_sets_equal_nemos(model, files, fields):
    manifest, tars = files.tarred(files.awkward_rows())
    assert_same_rows(model, config_of(manifest, tarred_audio_filepaths=tars, **fields), atol=1e-4)


def test_only_the_listed_shards_are_read(model, files):
    manifest, tars = files.tarred()
    tars = tars.replace("_OP_0..1_CL_", "{1..1}")
    config = config_of(manifest, tarred_audio_filepaths=tars, is_tarred=True)
    assert len(assert_same_rows(model, config)) == 6


def cut_of(row, **span):
    cut = Recording.from_file(row["audio_filepath"]).to_cut().truncate(**span)
    spoken = SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text=row["text"])
    cut.supervisions = [spoken]
    return cut


def test_cuts_and_manifests_in_a_finite_input_cfg_equal_nemos(model, files):
    cuts = [cut_of(row, offset=0.1, duration=0.3) for row in files.rows[:4]]
    CutSet(cuts).to_file(files.folder / "cuts.jsonl.gz")
    entries = [
        {"type": "lhotse", "cuts_path": str(files.folder / "cuts.jsonl.gz"), "weight": 9},
        {"type": "nemo", "manifest_filepath": files.manifest(files.rows[4:]), "weight": 1},
    ]
    config = config_of(input_cfg=entries, force_finite=True, **LHOTSE)
    assert len(assert_same_rows(model, config)) == 12


@pytest.mark.parametrize("kind", ["nemo_tarred", "lhotse_shar", "parquet"])
def test_each_kind_of_shard_in_an_input_cfg_equals_nemos(model, files, tmp_path, kind):
    rows = files.rows[:4]
    if kind == "nemo_tarred":
        manifest, tars = files.tarred(rows)
        entry = {"manifest_filepath": manifest, "tarred_audio_filepaths": tars}
    elif kind == "lhotse_shar":
        cuts = CutSet([cut_of(row) for row in rows])
        cuts.to_shar(tmp_path, fields={"recording": "wav"}, shard_size=2)
        entry = {"shar_path": str(tmp_path)}
    else:
        clips = [{"bytes": Path(row["audio_filepath"]).read_bytes()} for row in rows]
        columns = {"audio": clips[::-1], "clean": clips, "said": [row["text"] for row in rows]}
        pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "rows.parquet")
        entry = {"manifest_filepath": str(path), "audio_field": "clean", "text_field": "said"}
    config = config_of(input_cfg=[{"type": kind, **entry}], force_finite=True, **LHOTSE)
    assert len(assert_same_rows(model, config, atol=1e-4)) == 4


@pytest.mark.parametrize(("lhotse", "channel"), [(False, 1), (False, "average"), (True, 1)])
def test_the_selected_channel_equals_nemos(model, files, tmp_path, lhotse, channel):
    samples = np.random.default_rng(0).uniform(-0.4, 0.4, (RATE, 2))
    soundfile.write(path := tmp_path / "stereo.wav", samples, RATE)
    manifest = files.manifest([{**files.rows[0], "audio_filepath": str(path), "duration": 1.0}])
    config = config_of(manifest, channel_selector=channel, use_lhotse=lhotse)
    assert len(assert_same_rows(model, config, atol=1e-6)) == 1


def test_perturb_speed_gives_each_row_at_three_speeds_as_nemo_does(model, files):
    config = config_of(files.manifest(), perturb_speed=True, max_duration=3.2, **LHOTSE)
    assert len(assert_same_rows(model, config, atol=None, spare_samples=1)) == 30


def mixes(files, copies=20):
    a, b, c = (files.manifest(files.rows[part] * copies) for part in np.s_[:2, 2:5, 5:])
    nemo = [{"type": "nemo", "manifest_filepath": path} for path in (a, b, c)]
    inner = [{**nemo[0], "weight": 3, "tags": {"domain": "calls"}}, {**nemo[1], "weight": 1}]
    nested = [{"type": "group", "input_cfg": inner, "weight": 0.8}, {**nemo[2], "weight": 0.2}]
    OmegaConf.save(nested, files.folder / "mix.yaml")
    (first, first_tars), (second, second_tars) = map(files.tarred, (files.rows[:2], files.rows[2:]))
    concat = {"is_concat": True, "concat_sampling_technique": "temperature"}
    failed = [{**files.rows[0], "validation_status": "fail"}] * 3
    mostly_failed = {**nemo[0], "manifest_filepath": files.manifest([files.rows[1], *failed] * 20)}
    return {
        "kept": config_of(input_cfg=[mostly_failed, *nemo[1:]], **LHOTSE),
        "nested": config_of(input_cfg=nested, max_duration=3.5, **LHOTSE),
        "file": config_of(
            input_cfg=str(files.folder / "mix.yaml"), reweight_temperature=[0, 0.5], **LHOTSE
        ),
        "unweighted": config_of(input_cfg=nemo, **LHOTSE),
        "list": config_of(
            [[first, 7], [second, 3]],
            tarred_audio_filepaths=[[first_tars], [second_tars]],
            **LHOTSE,
        ),
        "temperature": config_of([a, b, c], max_duration=3.5, **concat),
        "random": config_of(
            [a, b, c],
            **concat
            | {
                "concat_sampling_technique": "random",
                "concat_sampling_probabilities": [0.6, 0.3, 0.1],
            },
        ),
        "round-robin": config_of(
            [a, b, c], **concat | {"concat_sampling_technique": "round-robin"}
        ),
        "buckets": config_of(
            [[first], [second]],
            tarred_audio_filepaths=[[first_tars], [second_tars]],
            is_tarred=True,
            bucketing_weights=[3, 1],
        ),
    }


@pytest.mark.parametrize(
    "name",
    [
        *("nested", "file", "unweighted", "kept", "list"),
        *("temperature", "random", "round-robin", "buckets"),
    ],
)
def test_sources_are_mixed_in_nemos_shares(model, files, name):
    def shares(loader):
        batches = (batch for _ in range(1000) for batch in loader)
        lengths = [n for batch in islice(batches, 400) for n in batch[1].tolist()]
        sources = {
            round(row["duration"] * 10): (n >= 2) + (n >= 5) for n, row in enumerate(files.rows)
        }
        counts = Counter(sources[round(length * 10 / RATE)] for length in lengths)
        return [counts[source] / len(lengths) for source in range(3)]

    np.random.seed(0)
    config = mixes(files)[name]
    config.update({"shard_seed": 0, "shuffle_buffer_size": 8})
    expected = shares(nemos_loader(model, config))
    assert shares(attach(model, config, seed=0).train) == pytest.approx(expected, abs=0.05)


CLIPPING = {"clipping_enabled": True, "clipping_prob": 1, "clipping_gain_db": [12, 12.00001]}
COMPRESSION = {"compression_enabled": True, "compression_prob": 1}
COMPRESSION |= {"compression_level_interval": [0.85, 0.850001]}
LOW_PASS = {"lowpass_enabled": True, "lowpass_prob": 1}


@pytest.mark.parametrize(
    ("fields", "atol"),
    [
        ({**CLIPPING, "clipping_prob_hard": 1, "clipping_oversampling": None}, 1e-5),
        ({**CLIPPING, "clipping_prob_hard": 1}, 1e-4),
        ({**CLIPPING, "clipping_prob_hard": 0}, 1e-4),
        ({**CLIPPING, "clipping_prob_hard": 0, "clipping_normalize": False}, 1e-4),
    ],
    ids=str,
)
def test_clipping_equals_nemos(model, files, fields, atol):
    config = config_of(files.manifest(files.rows[1:4]), **fields, **LHOTSE)
    rows = assert_same_rows(model, config, atol=atol)
    assert all(audio.std() < 0.2 for _, audio in rows)


@pytest.mark.parametrize(
    "fields",
    [
        {**LOW_PASS, "lowpass_frequencies_interval": [2000, 2000.5]},
        COMPRESSION,
        *({**COMPRESSION, "compression_codecs": [name]} for name in ("mp3", "vorbis", "gsm")),
        {**COMPRESSION, "compression_codecs": ["gsm", "opus"], "compression_codec_weights": [0, 1]},
    ],
    ids=str,
)
def test_low_pass_and_codecs_do_as_much_damage_as_nemos(model, files, fields):
    plain = config_of(files.manifest(files.rows[:1]), **LHOTSE)
    config = OmegaConf.merge(plain, fields)
    loaders = attach(model, plain).train, nemos_loader(model, config), attach(model, config).train
    clean, theirs, ours = (rows_of(loader)[0][1] for loader in loaders)
    assert (theirs - clean).std() > 0.01
    assert (ours - clean).std().item() == pytest.approx((theirs - clean).std().item(), rel=0.1)


def test_tags_become_columns(model, files):
    corpus = attach(model, mixes(files)["nested"]).train.dataset.corpus
    assert Counter(corpus.extra_values("domain", range(len(corpus)))) == {"calls": 20, None: 200}


def test_quadratic_duration_bounds_batches_as_lhotse_does(model, files):
    config = config_of(files.manifest(), batch_size=None, batch_duration=12, shuffle=True, **LHOTSE)
    plain = len(attach(model, config).train)
    config.quadratic_duration = 2
    batches = list(attach(model, config).train)
    assert len(batches) > plain
    for batch in batches:
        longest = int(batch[1].max()) / RATE
        assert len(batch[1]) * (longest + longest**2 / 2) <= 12


@pytest.mark.parametrize("is_strict", [None, True, False])
def test_bucket_batch_sizes_keep_nemos_rows_and_hold(model, files, is_strict):
    fields = {"bucket_duration_bins": [1.4, 2.5, 3.5], "bucket_batch_size": [4, 2, 1]}
    if is_strict is not None:
        fields = {
            "bucket_duration_bins": [[1.4, 10], [1.4, 20], [2.5, 22], [3.5, 60]],
            "bucket_batch_size": [5, 4, 2, 1],
            "bucketing_2d_strict_mode": is_strict,
        }
    config = config_of(files.manifest(), batch_size=None, shuffle=True, **fields, **LHOTSE)
    assert 4 < len(assert_same_rows(model, config)) < 12
    sizes = [(int(batch[1].max()) / RATE, len(batch[1])) for batch in model.train_dataloader()]
    assert all(
        rows <= (4 if longest <= 1.4 else 2 if longest <= 2.5 else 1) for longest, rows in sizes
    )
    assert is_strict is not None or max(rows for _, rows in sizes) == 4


@pytest.mark.parametrize("size", [3, [6, 3]])
def test_tarred_buckets_have_nemos_batch_sizes(model, files, size):
    halves = files.rows[1:2] * 12, files.rows[11:] * 12
    manifests, tars = zip(*map(files.tarred, halves), strict=True)
    config = config_of([[each] for each in manifests], is_tarred=True, batch_size=1)
    config.update(
        {"tarred_audio_filepaths": [[each] for each in tars], "bucketing_batch_size": size}
    )
    ours, theirs = attach(model, config).train, nemos_loader(model, config)
    assert (
        sorted(len(batch[1]) for batch in ours)
        == sorted(len(batch[1]) for batch in theirs)
        == [3, 3, 3, 3, 6, 6]
    )


def augmentor(files):
    noise, response = files.folder / "noise.wav", files.folder / "response.wav"
    soundfile.write(noise, np.sin(np.arange(5 * RATE) * np.pi / 8) / 4, RATE, "FLOAT")
    soundfile.write(response, np.array([0.1, 0, 0, 0.8, 0.3, -0.2, *[0] * 154]), RATE, "FLOAT")
    noises = files.manifest([{"audio_filepath": str(noise), "duration": 5, "text": ""}])
    responses = files.manifest([{"audio_filepath": str(response), "duration": 0.01, "text": ""}])
    return {
        "speed": {
            "sr": RATE,
            "resample_type": "fft",
            "min_speed_rate": 1.25,
            "max_speed_rate": 1.25,
        },
        "gain": {"min_gain_dbfs": -7, "max_gain_dbfs": -7},
        "shift": {"min_shift_ms": -3, "max_shift_ms": -3},
        "impulse": {"manifest_path": responses},
        "noise": {"manifest_path": noises, "min_snr_db": 12, "max_snr_db": 12},
        "white_noise": {"min_level": -40, "max_level": -39},
    }


@pytest.mark.parametrize("name", ["speed", "gain", "shift", "impulse", "noise", "white_noise"])
def test_each_perturbation_does_what_nemos_does(model, files, name):
    settings, row = {name: {**augmentor(files)[name], "prob": 1.0}}, files.rows[4]
    [(_, ours)] = rows_of(attach(model, config_of(files.manifest([row]), augmentor=settings)).train)
    segment = AudioSegment.from_file(row["audio_filepath"], duration=row["duration"])
    clean = segment.samples
    process_augmentations(settings).perturb(segment)
    assert len(ours) == pytest.approx(segment.num_samples, abs=1)
    if "noise" in name:
        assert np.std(ours.numpy() - clean) == pytest.approx(
            np.std(segment.samples - clean), rel=0.13
        )
    elif name != "speed":
        np.testing.assert_allclose(ours, segment.samples, atol=1e-5)


def test_a_perturbations_prob_is_followed(model, files):
    speed = {"speed": {**augmentor(files)["speed"], "prob": 0.25}}
    loader = attach(model, config_of(files.manifest(files.rows[1:2] * 400), augmentor=speed)).train
    assert np.mean([len(audio) > 0.55 * RATE for _, audio in rows_of(loader)]) == pytest.approx(
        0.25, abs=0.08
    )


def test_lhotses_noise_and_reverberation_are_nemos(model, files):
    settings, manifest = augmentor(files), files.manifest(files.rows[4:5])
    [(_, clean)] = rows_of(attach(model, config_of(manifest, **LHOTSE)).train)
    noise = {
        "noise_path": settings["noise"]["manifest_path"],
        "noise_snr": [9, 9],
        "noise_mix_prob": 1.0,
    }
    RecordingSet([Recording.from_file(files.folder / "response.wav")]).to_file(
        files.folder / "rirs.jsonl"
    )
    rooms = {"rir_enabled": True, "rir_path": str(files.folder / "rirs.jsonl"), "rir_prob": 1.0}
    for fields in (noise, rooms):
        config = config_of(manifest, **fields, **LHOTSE)
        [(_, ours)], [(_, theirs)] = (
            rows_of(attach(model, config).train),
            rows_of(nemos_loader(model, config)),
        )
        assert float((ours - clean).std() / (theirs - clean).std()) == pytest.approx(1, abs=0.02)
        assert (ours - clean).std() > 0.01


@pytest.mark.parametrize("name", ["fine-tuning", "parakeet", "augmentor", "input_cfg"])
def test_real_configs_train_with_only_their_paths_changed(folder, files, name):
    perturbations = {key: {**fields, "prob": 0.5} for key, fields in augmentor(files).items()}
    paths = {"manifest_filepath": files.manifest(), "sample_rate": "${model.sample_rate}"}
    train_ds = {
        "fine-tuning": {**FINE_TUNING, **paths},
        "parakeet": {**PARAKEET, **paths},
        "augmentor": {**FINE_TUNING, **paths, "augmentor": perturbations},
        "input_cfg": {
            **PARAKEET,
            "input_cfg": OmegaConf.to_container(mixes(files, 1)["nested"].input_cfg),
        },
    }[name]
    unset = {"manifest_filepath": "???", "batch_size": 16}
    config = {"model": {"sample_rate": RATE, "train_ds": train_ds, "validation_ds": unset}}
    OmegaConf.save(config, files.folder / "config.yaml")
    model = transducer(folder)
    loaders = attach(model, files.folder / "config.yaml")
    assert np.isfinite(fit(model)).all()
    assert loaders.train.stats()["rows"] >= 11
    assert min(loaders.train.dataset.token_counts) > 2


def test_a_language_that_the_tokenizer_cannot_spell_is_refused(model, files):
    with pytest.raises(TextError, match="vocabulary"):
        attach(model, config_of(files.manifest([{**files.rows[0], "text": "Καλημέρα κόσμε"}])))


def test_what_nemo_ignores_is_ignored_and_named(model, files, caplog):
    config = config_of(files.manifest(), augmentor={"gain": {"prob": 1.0}}, **LHOTSE)
    with caplog.at_level(logging.WARNING, "fastio"):
        assert_same_rows(model, config)
    assert "NeMo ignores augmentor with use_lhotse" in caplog.text


def test_fixed_transforms_apply_to_validation_too(model, files):
    config = {"train_ds": config_of(files.manifest()), "validation_ds": config_of(files.manifest())}
    transforms = [fastio.augment.PeakNormalize(peak=0.9), fastio.augment.Gain()]
    [validation] = attach(model, config, augment=transforms).validation
    assert [float(audio.abs().max()) for _, audio in rows_of(validation)] == pytest.approx(
        [0.9] * 12
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"augmentor": {"time_stretch": {"prob": 0.5}}}, "pass augment="),
        ({"augmentor": {"gain": {"prob": 0.5, "most": 3}}}, "augmentor.gain: .*'most'"),
        ({"concatenate_samples": True, **LHOTSE}, "joined"),
        ({"audio_locator_tag": "<audio>", **LHOTSE}, "does not know this setting"),
        ({"sample_rate": 8000}, "the model takes 16000"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(model, files, fields, message):
    with pytest.raises(SettingError, match=message):
        attach(model, config_of(files.manifest(), **fields))
