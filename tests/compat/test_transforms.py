"""Against the installed torchaudio, whose transforms are those of 2.8."""

import copy
import inspect
import pickle
from operator import attrgetter

import pytest
import torch
import torchaudio

from fastio import compat
from fastio.errors import SettingError
from tests.compat.helpers import WAVEFORM, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*mel filterbank")

SPECTRA = [
    {},
    {"n_fft": 512, "win_length": 301, "hop_length": 100, "power": 1.0},
    {"center": False, "pad": 30, "window_fn": torch.hamming_window},
    {"normalized": True, "wkwargs": {"periodic": False}, "pad_mode": "constant"},
    {"normalized": "frame_length"},
]
SLANEY = {"n_mels": 40, "f_min": 50, "f_max": 9000, "norm": "slaney", "mel_scale": "slaney"}
KAISER = {"resampling_method": "sinc_interp_kaiser", "lowpass_filter_width": 64, "rolloff": 0.9476}
RESAMPLINGS = [
    {"orig_freq": 22050, "new_freq": 24000},
    {"orig_freq": 44100, "new_freq": 16000},
    {"orig_freq": 48000, "new_freq": 16000},
    {"orig_freq": 8000.0, "new_freq": 48000.0},
    {"orig_freq": 11025, "new_freq": 32000, "lowpass_filter_width": 1},
    {"orig_freq": 44100, "new_freq": 24000, **KAISER},
    {"orig_freq": 10, "new_freq": 9, **KAISER, "beta": 2.0, "rolloff": 1.0},
]
NATIVE = [
    *((name, options) for name in ("Spectrogram", "MelSpectrogram") for options in SPECTRA),
    *(("Resample", options) for options in RESAMPLINGS),
    ("Resample", {**RESAMPLINGS[0], "dtype": torch.float32}),
    ("MelSpectrogram", SLANEY),
    ("MelSpectrogram", {"sample_rate": 11025.0}),
    ("MFCC", {"melkwargs": {"n_mels": 60}}),
    ("MFCC", {"melkwargs": {"n_mels": 60, "power": 1.0}, "norm": None}),
    ("MFCC", {"melkwargs": SLANEY, "log_mels": True, "n_mfcc": 13}),
]
TORCHS = [
    ("Spectrogram", {"power": None, "normalized": "window"}),
    ("Spectrogram", {"onesided": False, "power": 0.3}),
    ("Spectrogram", {"pad_mode": "circular"}),
    ("MelSpectrogram", {"n_fft": 1103, "sample_rate": 44100}),
]
ONE_OF_EACH = [
    ("Resample", RESAMPLINGS[0]),
    ("Spectrogram", {}),
    ("MelSpectrogram", {"n_mels": 40}),
    ("MFCC", {"melkwargs": {"n_mels": 40}}),
]
each_module = pytest.mark.parametrize(("name", "options"), ONE_OF_EACH)
# The quiet channel shows which peak top_db counts from.
INPUTS = [WAVEFORM[0], WAVEFORM[:1, ::2], WAVEFORM * torch.tensor([[1], [1e-5]])]
INPUTS.append(INPUTS[-1][:, None])


def pair(name, options):
    return (getattr(library.transforms, name)(**options) for library in (compat, torchaudio))


@pytest.mark.parametrize(
    "name",
    [
        *(f"transforms.{name}" for name in compat.transforms.__all__),
        *("load", "save", "functional.resample", "compliance.kaldi.fbank", "compliance.kaldi.mfcc"),
    ],
)
def test_signatures_are_torchaudios(name):
    def outline(library):
        parameters = inspect.signature(attrgetter(name)(library)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert outline(compat) == outline(torchaudio)


@pytest.mark.parametrize(("name", "options"), NATIVE)
def test_the_native_path(name, options, without_torchs_kernels):
    ours, theirs = pair(name, options)
    expected = [theirs(each.contiguous()) for each in INPUTS]
    without_torchs_kernels()
    for waveform, values in zip(INPUTS, expected, strict=True):
        assert_same(ours(waveform), values, 2e-6 if name == "Resample" else 5e-5)
    assert ours(INPUTS[0]).stride() == expected[0].stride()


@pytest.mark.parametrize(("name", "options"), NATIVE + TORCHS)
def test_the_torch_path_has_the_same_gradients(name, options):
    def results(module):
        waveform = INPUTS[2].clone().requires_grad_()
        values = module(waveform)
        return values, torch.autograd.grad(values.abs().square().sum(), waveform)[0]

    for actual, expected in zip(*map(results, pair(name, options)), strict=True):
        assert_same(actual, expected, 1e-4)


@pytest.mark.parametrize(("name", "options"), TORCHS)
def test_what_the_kernel_lacks_is_left_to_torch(name, options):
    ours, theirs = pair(name, options)
    assert_same(ours(WAVEFORM), theirs(WAVEFORM))


@pytest.mark.parametrize("options", [*RESAMPLINGS, {"orig_freq": 1499, "new_freq": 1500}])
def test_functional_resample(options, without_torchs_kernels):
    # Only the last has a kernel too large to make, and so lacks torchaudio's float32 rounding.
    share = 3e-4 if options["orig_freq"] == 1499 else 2e-6
    clips = [WAVEFORM[0, :1], WAVEFORM[:, :7].contiguous(), WAVEFORM[None]]
    expected = [torchaudio.functional.resample(each, **options) for each in clips]
    for waveform in (WAVEFORM.double(), WAVEFORM.clone().requires_grad_()):
        actual = compat.functional.resample(waveform, **options)
        assert_same(actual, torchaudio.functional.resample(waveform, **options), 2e-6)
        assert actual.requires_grad == waveform.requires_grad
    without_torchs_kernels()
    for waveform, values in zip(clips, expected, strict=True):
        assert_same(compat.functional.resample(waveform, **options), values, share)


def test_equal_rates_change_nothing_and_no_samples_give_none():
    assert compat.functional.resample(WAVEFORM, 8000, 8000) is WAVEFORM
    assert compat.transforms.Resample()(WAVEFORM) is WAVEFORM
    assert torch.equal(torch.jit.script(compat.transforms.Resample())(WAVEFORM), WAVEFORM)
    assert not compat.transforms.Resample().state_dict()
    assert compat.functional.resample(WAVEFORM[:, :0], 8000, 16000).shape == (2, 0)


@each_module
def test_a_module_has_torchaudios_attributes_and_buffers(name, options):
    ours, theirs = pair(name, options)
    for path, module in theirs.named_modules():
        public = {key: value for key, value in vars(module).items() if key[0] != "_"}
        assert public.items() <= vars(ours.get_submodule(path)).items()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-5, rtol=0)


@each_module
@pytest.mark.parametrize("way", ["load_state_dict", "through_data"])
def test_changed_buffers_are_used(name, options, way):
    ours, theirs = pair(name, options)
    untouched, before = copy.deepcopy(ours), ours(WAVEFORM[0])
    for key, buffer in theirs.named_buffers():
        buffer.mul_(0.5 + torch.rand_like(buffer))
        if way == "through_data":
            ours.get_buffer(key).data.copy_(buffer)
        else:
            ours.load_state_dict(theirs.state_dict())
        assert_same(ours(WAVEFORM[0]), theirs(WAVEFORM[0]))
    assert torch.equal(untouched(WAVEFORM[0]), before)
    assert torch.equal(next(pair(name, options))(WAVEFORM[0]), before)


@each_module
def test_dense_and_trainable_buffers(name, options):
    ours, theirs = pair(name, options)
    for buffer in theirs.buffers():
        buffer.add_(0.01 * torch.rand_like(buffer))
    ours.load_state_dict(theirs.state_dict())
    assert_same(ours(WAVEFORM[0]), theirs(WAVEFORM[0]))
    for buffer in ours.buffers():
        buffer.requires_grad_()
        assert torch.autograd.grad(ours(WAVEFORM[0]).sum(), buffer)[0].any()
        buffer.requires_grad_(False)


def test_changed_attributes_and_children_are_used():
    ours, theirs = pair("MelSpectrogram", {"n_mels": 40})
    ours(WAVEFORM)
    ours.spectrogram.hop_length = theirs.spectrogram.hop_length = 77
    assert_same(ours(WAVEFORM), theirs(WAVEFORM))
    ours.mel_scale = theirs.mel_scale = torch.nn.Identity()
    assert_same(ours(WAVEFORM), theirs(WAVEFORM))


@each_module
def test_a_module_pickles_and_moves(name, options):
    ours, theirs = pair(name, options)
    assert torch.equal(pickle.loads(pickle.dumps(ours))(WAVEFORM), ours(WAVEFORM))
    shape = theirs(WAVEFORM).shape
    assert_same(ours.double()(WAVEFORM.double()), theirs.double()(WAVEFORM.double()))
    assert ours.float().to("meta")(WAVEFORM.to("meta")).shape == shape
    with torch.device("meta"):
        made_there = getattr(compat.transforms, name)(**options)
    assert all(buffer.is_meta for buffer in made_there.buffers())


@each_module
@pytest.mark.filterwarnings("ignore")
def test_torch_can_record_a_module(name, options):
    ours, theirs = pair(name, options)
    first, other = WAVEFORM[:1], WAVEFORM[1:]
    expected = theirs(other)
    assert_same(torch.jit.script(ours)(other), expected)
    assert_same(torch.jit.trace(ours, first)(other), expected)
    assert_same(torch.compile(ours, backend="eager", fullgraph=True)(other), expected)
    assert_same(torch.func.vmap(ours)(other[None])[0], expected)
    with torch.inference_mode():
        assert_same(getattr(compat.transforms, name)(**options)(other), expected)


@pytest.mark.parametrize("shape", [(2, 3, 201, 9), (2, 201, 9), (201, 9)])
def test_mel_scale_and_decibels(shape):
    powers = torch.rand(shape) ** 20
    for name, options in [("MelScale", SLANEY), ("AmplitudeToDB", {"stype": "m", "top_db": 30})]:
        ours, theirs = pair(name, options)
        assert_same(ours(powers), theirs(powers))


@pytest.mark.parametrize(
    ("name", "options", "word"),
    [
        ("Resample", {"orig_freq": 5512.5}, "whole numbers"),
        ("Resample", {"new_freq": 0}, "positive"),
        ("Resample", {"resampling_method": "linear"}, "resampling_method"),
        ("Resample", {"lowpass_filter_width": 0}, "lowpass_filter_width"),
        ("Spectrogram", {"normalized": "yes"}, "normalized"),
        ("MelSpectrogram", {"mel_scale": "bark"}, "mel_scale"),
        ("MelSpectrogram", {"f_min": 9000}, "fmin"),
        ("MFCC", {"n_mfcc": 200}, "n_mfcc"),
        ("MFCC", {"dct_type": 3}, "dct_type"),
    ],
)
def test_bad_settings_are_refused(name, options, word):
    with pytest.raises(SettingError, match=word):
        getattr(compat.transforms, name)(**options)


def test_integers_are_not_resampled():
    with pytest.raises(SettingError, match="32768"):
        compat.transforms.Resample(2, 1)(WAVEFORM.short())
    with pytest.raises(SettingError, match="32768"):
        compat.functional.resample(WAVEFORM.short(), 2, 1)


@pytest.mark.parametrize("name", ["Spectrogram", "MelSpectrogram", "MFCC"])
@pytest.mark.parametrize("waveform", [WAVEFORM.T, WAVEFORM[:, :200]], ids=["transposed", "short"])
def test_what_is_too_short_for_torchaudio_is_too_short_here(name, waveform):
    for library in (torchaudio, compat):
        with pytest.raises(RuntimeError, match="Padding size"):
            getattr(library.transforms, name)()(waveform)
    theirs, ours = (getattr(each.transforms, name)() for each in (torchaudio, compat))
    assert_same(ours(WAVEFORM[0, :201]), theirs(WAVEFORM[0, :201]))


@pytest.mark.parametrize(
    "child", ["amplitude_to_DB", "MelSpectrogram", "MelSpectrogram.spectrogram"]
)
@pytest.mark.parametrize(
    "change",
    [
        lambda child: child.register_forward_hook(lambda _, given, result: 9 * result),
        lambda child: child.register_forward_pre_hook(lambda _, given: 9 * given[0]),
        lambda child: setattr(child, "forward", lambda x: 9 * type(child).forward(child, x)),
    ],
)
def test_a_childs_hooks_run(child, change):
    theirs, ours = torchaudio.transforms.MFCC(), compat.transforms.MFCC()
    for module in (theirs, ours):
        change(module.get_submodule(child))
    assert_same(ours(WAVEFORM[0]), theirs(WAVEFORM[0]))


def test_a_lazily_negated_view():
    waveform = torch.complex(WAVEFORM, WAVEFORM).conj().imag
    assert_same(
        compat.functional.resample(waveform, 3, 2), -compat.functional.resample(WAVEFORM, 3, 2)
    )
