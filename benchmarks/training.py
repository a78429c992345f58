"""An epoch of a small CTC model on the CPU: what faster loading saves, and what less padding does.

Run: python benchmarks/training.py LIBRISPEECH_FOLDER
"""

import statistics
import sys
import time
from collections.abc import Iterable

import torch
from torch import nn

import fastio
from fastio._util.system import usable_cores
from fastio.bench.baseline import StftDataset, choose_task, make_loader, pad_items

ROWS, BATCH_SIZE, ROUNDS = 800, 16, 3
CHANNELS, SUBSAMPLING = 128, 4
TOKENIZER = fastio.Characters()


class TranscribedDataset(StftDataset):
    def __init__(self, corpus: fastio.Corpus) -> None:
        super().__init__([row.path for row in corpus], choose_task("asr"))
        self.tokens = [torch.tensor(TOKENIZER(text)) for text in corpus.texts]

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {**super().__getitem__(index), "tokens": self.tokens[index]}


def make_model(classes: int) -> nn.Module:
    layers = [nn.Conv1d(80, CHANNELS, 5, stride=SUBSAMPLING, padding=2), nn.ReLU()]
    for _ in range(3):
        layers += [nn.Conv1d(CHANNELS, CHANNELS, 5, padding=2), nn.BatchNorm1d(CHANNELS), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv1d(CHANNELS, classes, 1), nn.LogSoftmax(1))


def train_epoch(loader: Iterable[dict], classes: int) -> tuple[float, float]:
    """Seconds, and the share of frames that were padding."""
    torch.manual_seed(0)
    model = make_model(classes)
    optimizer = torch.optim.AdamW(model.parameters())
    criterion = nn.CTCLoss(blank=classes - 1, zero_infinity=True)
    frames = padded_frames = 0
    start = time.perf_counter()
    for batch in loader:
        scores = model(batch["mel"]).permute(2, 0, 1)
        steps = batch["mel_lens"] // SUBSAMPLING
        criterion(scores, batch["tokens"], steps, batch["tokens_lens"]).backward()
        optimizer.step()
        optimizer.zero_grad()
        frames += int(batch["mel_lens"].sum())
        padded_frames += batch["mel"][:, 0].numel()
    return time.perf_counter() - start, 1 - frames / padded_frames


def main(source: str) -> None:
    corpus = fastio.Corpus(source)
    corpus = corpus.select(torch.arange(ROWS).numpy() % len(corpus))
    dataset = fastio.SpeechDataset(
        corpus, features={"mel": choose_task("asr").mel}, tokenizer=TOKENIZER
    )
    stock_dataset = TranscribedDataset(corpus)
    classes = int(pad_items([{"ids": ids} for ids in stock_dataset.tokens])["ids"].max()) + 2

    def plan(bucket: bool) -> list[list[int]]:
        return list(fastio.BucketSampler(corpus.durations, batch_size=BATCH_SIZE, bucket=bucket))

    loaders = {
        "DataLoader, random batches": make_loader(stock_dataset, plan(False), usable_cores()),
        "fastio, the same batches": fastio.Loader(dataset, batch_sampler=plan(False)),
        "fastio, bucketed": fastio.Loader(dataset, batch_sampler=plan(True)),
    }
    rounds = [
        {name: train_epoch(loader, classes) for name, loader in loaders.items()}
        for _ in range(1 + ROUNDS)
    ][1:]
    print("| loader | seconds per epoch | padding |\n|---|---|---|")
    for name in loaders:
        seconds = statistics.median(results[name][0] for results in rounds)
        print(f"| {name} | {seconds:.1f} | {rounds[0][name][1]:.0%} |")


if __name__ == "__main__":
    main(sys.argv[1])
