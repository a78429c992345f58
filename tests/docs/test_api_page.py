import inspect
import re

import pytest
import torchaudio
from torch.utils.data import DataLoader

from tests.docs.api_page import entries
from tests.docs.pages import text_of

# Their arguments are those of another library, which documents them.
MODELS = {
    "fastio.Loader": DataLoader,
    "fastio.compat.load": torchaudio.load,
    "fastio.compat.info": torchaudio.load,  # Later releases have no info; load has its arguments.
    "fastio.compat.save": torchaudio.save,
    "fastio.compat.MelSpectrogram": torchaudio.transforms.MelSpectrogram,
    "fastio.compat.Spectrogram": torchaudio.transforms.Spectrogram,
}


def parameters_of(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def outline(parameters):
    return [(each.name, each.kind, each.default) for each in parameters]


@pytest.mark.parametrize("entry", list(entries()), ids=lambda entry: entry.name)
def test_the_signature_is_the_real_one(entry):
    if entry.arguments is None:
        assert not inspect.isroutine(entry.value)
        return
    real = parameters_of(entry.value)
    shown = parameters_of(eval(f"lambda {entry.arguments.removesuffix('...')}: None"))
    if not entry.arguments.endswith("..."):
        assert outline(shown) == outline(real)
        return

    names = {each.name for each in shown}
    assert outline(shown) == outline(each for each in real if each.name in names)
    positional = [each for each in shown if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert outline(positional) == outline(real[: len(positional)])
    explained = set(re.findall(r"\w+", " ".join(re.findall(r"`+[^`]+`+", text_of(entry.page)))))
    if entry.name in MODELS:
        explained |= {each.name for each in parameters_of(MODELS[entry.name])}
    left_out = [each for each in real if each.name not in names and each.kind != each.VAR_KEYWORD]
    assert all(each.default is not each.empty for each in left_out)
    assert {each.name for each in left_out} <= explained
