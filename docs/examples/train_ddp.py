"""Trains a small classifier on ragged batches with DistributedDataParallel.

    torchrun --standalone --nproc-per-node 2 train_ddp.py [--stock]

--stock uses PyTorch's own loader and pinned allocator, and prints the same losses.
"""

import argparse
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn

import pinalloc.torch

CLASSES = 4
WORDS = 400
BATCH = 32

Sample = tuple[Tensor, int]


class Sentences:
    """Of 5 to 200 words, which lean towards their label's part of the vocabulary."""

    def __len__(self) -> int:
        return 2048

    def __getitem__(self, index: int) -> Sample:
        generator = torch.Generator().manual_seed(index)
        label = index % CLASSES
        words = torch.randint(WORDS // 2, (5 + index * 37 % 196,), generator=generator)
        return (words + label * WORDS // CLASSES) % WORDS, label


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.EmbeddingBag(WORDS, 32, include_last_offset=True)
        self.classify = nn.Linear(32, CLASSES)

    def forward(self, words: Tensor, offsets: Tensor) -> Tensor:
        return self.classify(self.embed(words, offsets))


def concatenate(samples: list[Sample]) -> tuple[Tensor, Tensor, Tensor]:
    words, labels = zip(*samples, strict=True)
    return torch.cat(words), torch.tensor([0, *map(len, words)]).cumsum(0), torch.tensor(labels)


def batches(device: torch.device, stock: bool) -> Iterator[tuple[Tensor, ...]]:
    dataset = Sentences()
    options = {"sampler": torch.utils.data.DistributedSampler(dataset), "num_workers": 2}
    if stock:
        for batch in torch.utils.data.DataLoader(
            dataset, BATCH, collate_fn=concatenate, pin_memory=device.type == "cuda", **options
        ):
            yield tuple(part.to(device, non_blocking=True) for part in batch)
    else:
        for words, labels in pinalloc.torch.DataLoader(dataset, BATCH, device=device, **options):
            yield words.values, words.offsets, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", action="store_true", help="do without pinalloc")
    stock = parser.parse_args().stock
    gpus = torch.cuda.device_count()
    if gpus > 0 and not stock:
        pinalloc.torch.install()

    device = torch.device(f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}" if gpus else "cpu")
    if gpus > 0:
        torch.cuda.set_device(device)
    # NCCL needs a GPU for each rank.
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Classifier().to(device))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)

    for step, (words, offsets, labels) in enumerate(batches(device, stock)):
        loss = nn.functional.cross_entropy(model(words, offsets), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if dist.get_rank() == 0:
            print(f"step {step} loss {loss.item()!r}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
