"""The data code of Vocos and F5-TTS, as installed, with only the import of torchaudio changed."""

import importlib
import re
import shutil
import sys
from importlib.util import find_spec
from unittest import mock

import datasets
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from torch.utils.data import DataLoader, SequentialSampler

import fastio
from fastio import compat

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def both(tmp_path):
    """A package's module as it is, and on compat."""

    def imported(name, library, line):
        package = name.partition(".")[0]
        folder = tmp_path / library.__name__ / package
        shutil.copytree(find_spec(package).submodule_search_locations[0], folder)
        for file in folder.rglob("*.py"):
            source = re.sub(r"^import torchaudio$", line, file.read_text("utf-8"), flags=re.M)
            # These import the trainers and model hubs, which the data code does not need.
            file.write_text("" if file.name == "__init__.py" else source, "utf-8")
        with mock.patch.object(sys, "path", [str(folder.parent), *sys.path]):
            module = importlib.import_module(name)
        for key in [key for key in sys.modules if key.partition(".")[0] == package]:
            assert getattr(sys.modules.pop(key), "torchaudio", library) is library
        return module

    return lambda name: (
        imported(name, torchaudio, "import torchaudio"),
        imported(name, compat, "from fastio import compat as torchaudio"),
    )


def batches_of(loader):
    np.random.seed(0)
    torch.manual_seed(0)
    return list(loader)


def assert_same_logs(ours, theirs):
    """Rounding shows in the logarithms of bins that hold next to nothing."""
    assert ours.shape == theirs.shape and (ours - theirs).abs().mean() < 3e-4
    torch.testing.assert_close(ours.exp(), theirs.exp(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("split", ["train", "val"])
def test_vocos_batches(both, clips, split, workers, tmp_path):
    (tmp_path / "list.txt").write_text("\n".join(clips))

    def batches(module):
        config = module.DataConfig(tmp_path / "list.txt", 24000, 16384, 2, workers)
        return batches_of(getattr(module.VocosDataModule(config, config), f"{split}_dataloader")())

    theirs, ours = map(batches, both("vocos.dataset"))
    assert sum(map(len, ours)) == len(clips)
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)


@pytest.mark.parametrize("padding", ["center", "same"])
def test_vocos_features_and_checkpoints(both, clips, padding):
    modules = both("vocos.feature_extractors")
    theirs, ours = (each.MelSpectrogramFeatures(padding=padding) for each in modules)
    audio = compat.load(clips[-1])[0]
    assert_same_logs(ours(audio), theirs(audio))
    ours.load_state_dict(theirs.state_dict())
    assert_same_logs(ours(audio), theirs(audio))
    assert_same_logs(ours(audio.requires_grad_()), theirs(audio))
    theirs.load_state_dict(ours.state_dict())


@pytest.mark.parametrize("kind", ["CustomDataset", "HFDataset"])
def test_f5_batches(both, clips, kind):
    rows = [
        {"audio_path": path, "text": path[-9:], "duration": soundfile.info(path).duration}
        for path in clips
    ]
    if kind == "CustomDataset":
        rows = datasets.Dataset.from_list(rows)
    else:
        for row in rows:
            samples, rate = soundfile.read(row["audio_path"], always_2d=True)
            row["audio"] = {"array": samples[:, 0], "sampling_rate": rate}

    def batches(module, loader):
        dataset = getattr(module, kind)(rows)
        sampler = module.DynamicBatchSampler(SequentialSampler(dataset), 1600, random_seed=666)
        options = {"batch_sampler": sampler, "collate_fn": module.collate_fn, "num_workers": 2}
        return batches_of(loader(dataset, **options))

    theirs, ours = map(batches, both("f5_tts.model.dataset"), (DataLoader, fastio.Loader))
    assert sum(len(batch["text"]) for batch in ours) == len(clips)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_same_logs(actual.pop("mel"), expected.pop("mel"))
        assert actual.pop("text") == expected.pop("text")
        torch.testing.assert_close(actual, expected)
