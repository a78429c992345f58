"""What a reference brings from the rows that `cached` has stored."""

import pytest
import torch

import fastio
from fastio.errors import SettingError
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips

HOP = 400


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"), 40, rate=16000, seconds=(0.3, 2))


def streams(sizes, added=0):
    """Each code is the number of its frame."""

    def encode(batch):
        frames, outputs = batch["audio_lens"] // HOP, {}
        for size in sizes:
            codes = torch.arange(size * frames.max() + added) // size
            outputs[f"x{size}"] = codes.expand(len(frames), -1)
            outputs[f"x{size}_lens"] = size * frames + added
        voice = torch.arange(6).expand(len(frames), -1)
        return outputs | {"voice": voice, "voice_lens": torch.full_like(frames, 6)}

    return encode


@pytest.mark.parametrize("sizes", [[1], [1, 2, 4], [7], [4, 2]])
def test_a_crop_takes_whole_frames_of_every_stream(clips, tmp_path, sizes):
    dataset = dataset_of(clips, reference=fastio.Reference(max_seconds=0.5))
    starts = set()
    for item in fastio.cached(dataset, tmp_path, key="codec", fn=streams(sizes), drop="audio"):
        frames = item[f"reference_x{sizes[0]}"].unique()
        assert 10 < len(frames) <= 20 and item["reference_voice"].tolist() == list(range(6))
        for size in sizes:
            assert torch.equal(item[f"reference_x{size}"], frames.repeat_interleave(size))
        starts.add(int(frames[0]))
    assert len(starts) > 5


@pytest.mark.parametrize(("rows", "added"), [(range(40), 2), ([0, 0], 0)])
def test_frames_that_cannot_be_found_are_not_cropped(clips, tmp_path, rows, added):
    dataset = dataset_of([clips[row] for row in rows], reference=fastio.Reference(max_seconds=0.25))
    with pytest.raises(SettingError, match=r"Reference\(crop=False\)"):
        fastio.cached(dataset, tmp_path, key="codec", fn=streams([7], added), drop="audio")


@pytest.mark.parametrize(
    "reference", [fastio.Reference(), fastio.Reference(crop=False, max_seconds=1)]
)
def test_a_whole_reference_brings_what_it_does_without_a_cache(clips, tmp_path, reference):
    rows = [clip | {"units": [row] * (row % 4 + 1)} for row, clip in enumerate(clips)]
    dataset = dataset_of(rows, tokenizer=fastio.Characters(), extra="units", reference=reference)
    stored = fastio.cached(dataset, tmp_path, key="rows")
    assert {"reference_text", "reference_tokens"} <= stored[0].keys()
    assert_same_batches(*(fastio.Loader(each, 8, seed=0) for each in (stored, dataset)))
