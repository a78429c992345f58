"""Batches for VITS: waveforms, linear and mel spectrograms, and tokens.

Run: python examples/quickstart.py [CORPUS]. Without a corpus, a small one is generated.
"""

import sys
import tempfile
from pathlib import Path

import fastio
from fastio.bench.generated import write_corpus


def main(source: str) -> None:
    dataset = fastio.SpeechDataset(
        source,
        features={"spec": "vits-linear", "mel": "vits-mel"},
        tokenizer=fastio.Characters(),
        audio=True,
    )
    loader = fastio.Loader(dataset, max_batch_seconds=200, shuffle=True)
    for step, batch in enumerate(loader):
        if step < 3:
            print({key: list(batch[key].shape) for key in ("audio", "spec", "mel", "tokens")})
    stats = loader.stats()
    print(
        f"{stats['rows']} clips in {stats['batches']} batches, "
        f"{1 - stats['audio_seconds'] / stats['padded_seconds']:.1%} padding, "
        f"{stats['wait_seconds']:.2f} s spent waiting\n"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(Path(folder), clips=256, sample_rate=22050)
            main(folder)
