"""Compares fastio.Phonemes with phonemizer, coqui-tts and piper-tts, in results and in speed.

    python benchmarks/phonemes.py DATA {plain,coqui,piper,speed-plain,speed-coqui}

DATA holds text/vits/ljs_audio_text_{train,val,test}_filelist.txt, text/commonvoice_tsv/*.tsv and
configs/coqui_vits_finetune.json. The exit status is 1 if a result differs or a target is missed.
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import fastio
from fastio._util.system import usable_cores
from fastio.errors import FastioWarning
from fastio.text.espeak import installation, pool
from fastio.text.espeak.voices import Voices
from fastio.text.table import tokenize_corpus

PIPER_CONFIG = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"


def ljspeech(data, splits=("train", "val", "test")):
    paths = [data / f"text/vits/ljs_audio_text_{split}_filelist.txt" for split in splits]
    return [line.split("|")[1] for path in paths for line in path.read_text("utf-8").splitlines()]


def common_voice(data, espeak_data):
    """(locale, espeak-ng language, sentences) for every locale that has a voice."""
    voices = Voices(espeak_data)
    for path in sorted((data / "text/commonvoice_tsv").glob("*.tsv")):
        header, *rows = [line.split("\t") for line in path.read_text("utf-8").splitlines()]
        if voice := voices.nearest(path.stem):
            yield path.stem, voice.code, [row[header.index("sentence")] for row in rows]


def compare(name, texts, ours, theirs):
    differences = [row for row in zip(texts, ours, theirs, strict=True) if row[1] != row[2]]
    print(f"{name}: {len(texts) - len(differences)} of {len(texts)} equal", flush=True)
    for text, our, their in differences[:5]:
        print(f"    text   {text!r}\n    fastio {our!r}\n    peer   {their!r}")
    return not differences


def ids_of(tokenizer, texts):
    return [ids.tolist() for ids in tokenize_corpus(tokenizer, texts, name_row=str)]


def phonemizer_backend(language, espeak):
    from phonemizer.backend import EspeakBackend
    from phonemizer.backend.espeak.wrapper import EspeakWrapper

    found = installation.find_espeak(espeak, None)
    EspeakWrapper.set_library(str(found.library))
    EspeakWrapper.set_data_path(str(found.data))
    return EspeakBackend(
        language, preserve_punctuation=True, with_stress=True, language_switch="remove-flags"
    )


def coqui_tokenizer(data):
    from TTS.config import load_config
    from TTS.tts.utils.text.tokenizer import TTSTokenizer

    return TTSTokenizer.init_from_config(load_config(data / "configs/coqui_vits_finetune.json"))[0]


def plain(data, espeak):
    corpora = [("LJSpeech", "en-us", ljspeech(data))]
    corpora += common_voice(data, installation.find_espeak(espeak, None).data)
    for name, language, texts in corpora:
        tokenizer = fastio.Phonemes(language, espeak=espeak, cache=False, on_unknown="warn")
        ours = tokenizer.phonemize(texts)
        theirs = phonemizer_backend(language, espeak).phonemize(texts, strip=True)
        yield compare(name, texts, ours, theirs)


def coqui(data, espeak):
    from TTS.tts.utils.text.phonemizers import ESpeak

    texts, peer = ljspeech(data, ["val", "test"]), coqui_tokenizer(data)
    ours = fastio.Phonemes.from_coqui(data / "configs/coqui_vits_finetune.json", cache=False)
    yield compare("LJSpeech ids", texts, ids_of(ours, texts), map(peer.text_to_ids, texts))
    for name, language, texts in common_voice(data, installation.find_espeak("system", None).data):
        if name in ("fa", "zh-CN", "zh-HK", "zh-TW", "hi", "vi"):
            ours = fastio.Phonemes(language, mode="coqui", cache=False, on_unknown="warn")
            phonemes = ours.phonemize(texts)
            peer = ESpeak(language)
            theirs = [peer.phonemize(text, "") for text in texts]
            for row in [row for row, each in enumerate(theirs) if each == "." != texts[row]]:
                print(f"{name}: Coqui loses the words of {texts[row]!r}; comparing them apart")
                theirs[row] += peer.phonemize(texts[row][1:], "")
            yield compare(name, texts, phonemes, theirs)


def piper(data, espeak):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    model = hf_hub_download("rhasspy/piper-voices", PIPER_CONFIG.removesuffix(".json"))
    config = hf_hub_download("rhasspy/piper-voices", PIPER_CONFIG)
    voice, texts = PiperVoice.load(model, config), ljspeech(data)
    theirs = [
        [id_ for sentence in voice.phonemize(text) for id_ in voice.phonemes_to_ids(sentence)]
        for text in texts
    ]
    ours = fastio.Phonemes.from_piper(config, cache=False)
    yield compare("LJSpeech ids", texts, ids_of(ours, texts), theirs)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cold_and_warm_seconds(make_tokenizer, texts):
    """Both include making the tokenizer and hashing espeak-ng, as a new process would."""
    times = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            pool.stop_idle_helpers()
            installation._hash_files.cache_clear()
            times.append(
                seconds(lambda: tokenize_corpus(make_tokenizer(cache), texts, name_row=str))
            )
    assert not pool._alive, "the warm run started espeak-ng"
    return times


def report_speed(peer, line_count, runs, target):
    peer_rate, cold, warm = map(statistics.median, zip(*runs, strict=True))
    ratio = line_count / cold / peer_rate
    print(f"{line_count} lines, {usable_cores()} cores, median of {len(runs)}")
    print(f"{peer}: {peer_rate:.0f} lines/s")
    print(f"fastio, cold: {line_count / cold:.0f} lines/s, {ratio:.2f}x (target {target}x)")
    print(f"fastio, warm: {warm:.3f} s (target 0.2 s)")
    return ratio >= target and warm < 0.2


def speed_plain(data, espeak):
    texts, peer = ljspeech(data), phonemizer_backend("en-us", espeak)
    runs = [
        (
            len(texts) / seconds(lambda: peer.phonemize(texts, strip=True)),
            *cold_and_warm_seconds(
                lambda cache: fastio.Phonemes("en-us", espeak=espeak, cache=cache), texts
            ),
        )
        for _ in range(3)
    ]
    yield report_speed("phonemizer", len(texts), runs, 1.5)


def speed_coqui(data, espeak):
    texts, peer = ljspeech(data), coqui_tokenizer(data)
    sample = texts[::131]
    config = data / "configs/coqui_vits_finetune.json"
    run = (
        len(sample) / seconds(lambda: list(map(peer.text_to_ids, sample))),
        *cold_and_warm_seconds(
            lambda cache: fastio.Phonemes.from_coqui(config, cache=cache), texts
        ),
    )
    yield report_speed(f"coqui-tts, on {len(sample)} lines", len(texts), [run], 50)


def main():
    checks = {
        check.__name__.replace("_", "-"): check
        for check in (plain, coqui, piper, speed_plain, speed_coqui)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("check", choices=checks)
    parser.add_argument(
        "--loader", action="store_true", help="plain mode on espeakng-loader's build"
    )
    arguments = parser.parse_args()
    if arguments.loader and "plain" not in arguments.check:
        parser.error("--loader goes with plain and speed-plain")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FastioWarning)
    passed = list(
        checks[arguments.check](arguments.data, "loader" if arguments.loader else "system")
    )
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
