import numpy as np
import pytest
import soundfile
import torch

import fastio
from fastio import augment
from fastio.errors import SettingError
from tests.loading.helpers import dataset_of, write_clips

HOP = 256


def with_column(records, name, value_of):
    lengths = [soundfile.info(record["path"]).frames for record in records]
    return [{**each, name: value_of(n)} for each, n in zip(records, lengths, strict=True)]


def both_batches(dataset, **options):
    """From the native job, and from items."""
    [batch] = fastio.Loader(dataset, len(dataset), **options)
    return batch, fastio.collate([dataset[row] for row in range(len(dataset))], **options)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8, np.float32, bool])
@pytest.mark.parametrize("pad_values", [None, {"labels": 7}])
def test_labels_are_padded_as_collate_pads_them(records, tmp_path, dtype, pad_values):
    rows = []
    for count in (1, 3):
        np.save(tmp_path / f"{count}.npy", np.ones(count, dtype))
        rows.append(
            {**records[count], "labels": str(tmp_path / f"{count}.npy"), "ids2": [1] * count}
        )
    for batch in both_batches(dataset_of(rows, extra=["labels", "ids2"]), pad_values=pad_values):
        assert batch["labels"][0].tolist() == [1, *[7 if pad_values else -100] * 2]
        assert batch["ids2"][0].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("name", "pad_values", "fill"),
    [("units", None, 0), ("units", {"units": -1}, -1), ("labels", None, -100)],
)
@pytest.mark.parametrize("bins", [(), (3,)])
def test_frames_of_a_short_clip_are_filled_with_their_pad_value(
    tmp_path, name, pad_values, fill, bins
):
    records = write_clips(tmp_path, 2, seconds=(0.1, 0.3)) + write_clips(
        tmp_path, 1, seconds=(1, 1), seed=1
    )
    records = with_column(
        records, name, lambda samples: np.full((samples // HOP, *bins), 5).tolist()
    )
    options = {"segment_samples": 32 * HOP, "segment_start": "center", "extra": {name: 0}}
    dataset = dataset_of(records, frame_extras={name: HOP}, **options)
    assert len(dataset[0][name]) == 32
    for batch in both_batches(dataset, pad_values=pad_values):
        assert batch[f"{name}_lens"].tolist() == [32] * 3
        for row, record in zip(batch[name], records, strict=True):
            assert (row[: len(record[name])] == 5).all()
            assert (row[len(record[name]) :] == fill).all()


def test_frames_are_repeated_with_their_clip(tmp_path):
    ramp = np.arange(1000, dtype=np.float32)
    soundfile.write(tmp_path / "a.wav", ramp / 1024, 16000, "FLOAT")
    record = {"path": str(tmp_path / "a.wav"), "places": ramp[::64].tolist()}
    options = {"segment_samples": 6400, "segment_fill": "repeat", "frame_extras": {"places": 64}}
    item = dataset_of([record], **options)[0]
    assert (item["places"] - 1024 * item["audio"][::64]).abs().max() <= 32


TIMED = {
    "phone_frames": lambda samples: [samples // HOP - 9, 4, 5],
    "phone_seconds": lambda samples: [0.1, samples / 22050 - 0.1],
    "f0": lambda samples: [100.0] * (samples // HOP),
    "units": lambda samples: [3] * (samples // HOP),
    "word_times": lambda samples: [[0.0, 0.1], [0.1, samples / 22050]],
}


@pytest.mark.parametrize("name", TIMED)
@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("transform", [augment.Speed(), augment.TrimSilence()])
def test_arrays_that_would_miss_the_audio_are_refused(records, name, rows, transform):
    records = with_column(records[:rows], name, TIMED[name])
    with pytest.raises(SettingError, match=rf"'{name}' out of step.*extra={{'{name}': None}}"):
        dataset_of(records, extra=[name], augment=transform)
    assert name in dataset_of(records, extra=[name], augment=augment.Speed(factors=[1]))[0]


def test_values_without_times_go_with_speed(records):
    records = with_column(records, "phones", lambda samples: [1] * (samples // 2000))
    rows = [{**row, "labels": row["phones"], "xvector": [0.5] * 16, "snr": 3.0} for row in records]
    extra = {"phones": None, "labels": -1, "xvector": -1, "snr": -1}
    [batch] = fastio.Loader(dataset_of(rows, extra=extra, augment=augment.Speed()), 12)
    assert batch["phones_lens"].tolist() == [len(row["phones"]) for row in rows]
    assert torch.equal(batch["xvector"], torch.full((12, 16), 0.5))
