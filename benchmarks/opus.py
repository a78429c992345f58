"""fastio's CELT decoder beside libopus, both called from C++, on one core.

    PYTHONPATH=. python benchmarks/opus.py [RECORDING]

The first 20 s of a stereo recording are encoded at several bit rates, and decoded to mono. Without
one, the audio is generated. A header that swaps the channels sends the same packets to libopus.
"""

import argparse
import time

import numpy as np

import fastio
from fastio.audio.decode import CHANNEL_MEAN
from tests.audio.libopus import encode, ogg_opus
from tests.audio.signals import decoded, voice

SECONDS = 20
ROUNDS = 9


def row(samples: np.ndarray, kbps: int, sample_rate: int) -> str:
    packets = encode(samples, 960, kbps)
    sides = [ogg_opus(packets, 2), ogg_opus(packets, 2, mapping=[1, 0])]
    seconds = np.empty((ROUNDS, 2))
    for turn, side in np.ndindex(seconds.shape):
        start = time.thread_time()
        decoded(sides[side], CHANNEL_MEAN, sample_rate=sample_rate)
        seconds[turn, side] = time.thread_time() - start
    own, library = len(samples) / 48000 / np.median(seconds, axis=0)
    speeds = f"{own:,.0f} | {library:,.0f} | {own / library:.1f}x"
    return f"| {kbps} kb/s to {sample_rate // 1000} kHz | {speeds} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", nargs="?")
    if path := parser.parse_args().recording:
        channels = [fastio.load(path, sample_rate=48000, channel=number)[0] for number in [0, 1]]
        samples = np.stack(channels, axis=1)[: SECONDS * 48000]
    else:
        samples = voice(SECONDS * 48000, 2, rate=48000)
    print("| audio seconds per CPU second | fastio | libopus | ratio |\n|---|---|---|---|")
    for sample_rate in [16000, 48000]:
        for kbps in [64, 128, 256]:
            print(row(samples, kbps, sample_rate))


if __name__ == "__main__":
    main()
