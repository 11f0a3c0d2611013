"""The jobs of whole_steps.py: samples, their ordinary collate function, and a model's step."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

Step = Callable[[Any], Tensor]

# The samples fill this many batches, so that the large ones outgrow the CPU's cache.
BATCHES_OF_SAMPLES = 4
ID_LISTS = 26
DENSE_FEATURES = 13
FRAME_SAMPLES = 320


@dataclass(frozen=True)
class Setup:
    device: str
    quick: bool
    scratch: Path
    jpegs: list[Path]

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def autocast(self) -> Any:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.on_gpu)


@dataclass(frozen=True)
class Job:
    title: str
    samples: Any  # a map-style dataset
    batch_size: int
    collate: Callable[[list[Any]], Any]
    step: Step
    # The result of `collate`, built straight in pinned memory if the second argument says so.
    collate_in_place: Callable[[list[Any], bool], Any] | None = None
    thread_counts: tuple[int, ...] = (4, 8, 16)
    # For pinalloc.torch.DataLoader: its layout, and what makes its batch the result of `collate`.
    ragged: tuple[Any, Callable[[Any], Any]] | None = None


def training(model: nn.Module, loss_of: Step, kind: Any = torch.optim.SGD, **options: Any) -> Step:
    optimizer = kind(model.parameters(), lr=1e-4, **options)

    def step(batch: Any) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def resnet_job(setup: Setup, title: str, samples: Any, batch_size: int) -> Job:
    from torchvision.models import resnet50

    model = resnet50().eval().to(setup.device, memory_format=torch.channels_last)

    def step(batch: Any) -> Tensor:
        images, labels = batch
        with torch.no_grad(), setup.autocast():
            dtype = torch.bfloat16 if setup.on_gpu else torch.float32
            pixels = images.to(dtype, memory_format=torch.channels_last)
            scores = model(pixels / 255 if images.dtype == torch.uint8 else pixels)
        return (scores.argmax(1) == labels).sum()

    return Job(
        f"ResNet-50 inference, {title}", samples, batch_size, default_collate, step, stack_images
    )


def stack_images(samples: list[Any], pin: bool) -> list[Tensor]:
    images, labels = zip(*samples, strict=True)
    out = torch.empty(len(images), *images[0].shape, dtype=images[0].dtype, pin_memory=pin)
    return [torch.stack(images, out=out), torch.tensor(labels)]


def images_in_memory(setup: Setup, dtype: str) -> Job:
    batch_size, side = setup.size(256, 2), setup.size(224, 32)
    shape = (BATCHES_OF_SAMPLES * batch_size, 3, side, side)
    images = torch.randint(256, shape, dtype=torch.uint8).to(getattr(torch, dtype))
    samples = [(image, index % 1000) for index, image in enumerate(images)]
    return resnet_job(setup, f"{dtype} images", samples, batch_size)


@dataclass(frozen=True)
class Jpegs:
    paths: list[Path]
    transform: Callable[[Any], Tensor]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        from PIL import Image

        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), index % 1000


def encode_jpegs(folder: Path, count: int, width: int) -> list[Path]:
    """Smooth colours under fine noise, which the codec compresses about as it does a photograph."""
    from PIL import Image

    def encode(index: int) -> Path:
        rng = np.random.default_rng(index)
        coarse = Image.fromarray(rng.integers(32, 224, (12, 16, 3), dtype=np.uint8))
        smooth = np.asarray(coarse.resize((width, width * 3 // 4)))
        noise = rng.integers(32, size=(*smooth.shape[:2], 1), dtype=np.uint8)
        path = folder / f"{index}.jpg"
        Image.fromarray(smooth + noise).save(path, quality=92)
        return path

    with ThreadPoolExecutor() as threads:
        return list(threads.map(encode, range(count)))


def jpeg(setup: Setup) -> Job:
    from torchvision import transforms

    batch_size, side = setup.size(64, 2), setup.size(224, 32)
    count = BATCHES_OF_SAMPLES * batch_size
    paths = setup.jpegs or encode_jpegs(setup.scratch, count, setup.size(500, 48))
    transform = transforms.Compose(
        [transforms.Resize(side * 8 // 7), transforms.CenterCrop(side), transforms.PILToTensor()]
    )
    kib = sum(path.stat().st_size for path in paths[:count]) / len(paths[:count]) / 1024
    title = f"{'given' if setup.jpegs else 'generated'} JPEG files of {kib:.0f} KiB"
    job = resnet_job(setup, title, Jpegs(paths, transform), batch_size)
    return replace(job, thread_counts=(4, 8))


def pad_waveforms(samples: list[Any]) -> list[Tensor]:
    waveforms, lengths = zip(*samples, strict=True)
    return [pad_sequence(list(waveforms), batch_first=True), torch.tensor(lengths)]


def pad_waveforms_in_place(samples: list[Any], pin: bool) -> list[Tensor]:
    lengths = [length for _, length in samples]
    out = torch.empty(len(samples), max(lengths), pin_memory=pin)
    for row, (waveform, length) in zip(out, samples, strict=True):
        row[:length] = waveform
        row[length:] = 0
    return [out, torch.tensor(lengths)]


def speech(setup: Setup) -> Job:
    batch_size, width, layers = setup.size(64, 2), setup.size(256, 32), setup.size(12, 1)
    # A log-normal fit to LibriSpeech dev-clean, whose quantiles are in harness/workload.c.
    rng = random.Random(1)
    drawn = (rng.lognormvariate(math.log(95_000), 0.6) for _ in range(16 * batch_size))
    # Even the quick batches are large enough to stay in the memory shared with workers.
    lengths = [int(min(max(length, 23_000), 522_000)) // setup.size(1, 4) for length in drawn]
    samples = list(zip(torch.rand(sum(lengths)).split(lengths), lengths, strict=True))

    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
    dtype = torch.bfloat16 if setup.on_gpu else torch.float32
    model = nn.Sequential(nn.Linear(FRAME_SAMPLES, width), encoder).eval().to(setup.device, dtype)

    def step(batch: Any) -> Tensor:
        waveforms, lengths = batch
        with torch.no_grad():
            encoded = model(waveforms.unfold(1, FRAME_SAMPLES, FRAME_SAMPLES).to(dtype))
        starts = torch.arange(encoded.shape[1], device=setup.device) * FRAME_SAMPLES
        return (encoded * (starts < lengths[:, None])[..., None]).sum(1)

    title = "A speech encoder's inference, padded waveforms"
    ragged = "padded", lambda batch: [batch[0].values, batch[1]]
    return Job(
        title, samples, batch_size, pad_waveforms, step, pad_waveforms_in_place, ragged=ragged
    )


def join_id_lists(samples: list[Any]) -> dict[str, Any]:
    dense, id_lists, clicks = zip(*samples, strict=True)
    features = list(zip(*id_lists, strict=True))
    return {
        "dense": torch.from_numpy(np.array(dense)),
        "ids": [torch.from_numpy(np.concatenate(lists)) for lists in features],
        "offsets": [torch.from_numpy(np.cumsum([0, *map(len, lists)])) for lists in features],
        "clicks": torch.tensor(clicks),
    }


def name_id_lists(batch: Any) -> dict[str, Any]:
    dense, features, clicks = batch
    ids, offsets = [f.values for f in features], [f.offsets for f in features]
    return {"dense": dense, "ids": ids, "offsets": offsets, "clicks": clicks}


def recommender(setup: Setup) -> Job:
    batch_size, rows, width = setup.size(4096, 4), setup.size(100_000, 50), setup.size(64, 4)
    rng = np.random.default_rng(1)
    count = BATCHES_OF_SAMPLES * batch_size
    ends = rng.integers(1, 20, count * ID_LISTS).cumsum()
    lists = np.split(rng.integers(rows, size=ends[-1]), ends[:-1])
    samples = [
        (dense, tuple(lists[index * ID_LISTS : (index + 1) * ID_LISTS]), index % 2)
        for index, dense in enumerate(rng.random((count, DENSE_FEATURES), dtype=np.float32))
    ]

    with torch.device(setup.device):
        tables = [nn.EmbeddingBag(rows, width, include_last_offset=True) for _ in range(ID_LISTS)]
        inputs, hidden = ID_LISTS * width + DENSE_FEATURES, 8 * width
        top = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def loss_of(batch: Any) -> Tensor:
        features = zip(tables, batch["ids"], batch["offsets"], strict=True)
        pooled = [table(ids, offsets) for table, ids, offsets in features]
        scores = top(torch.cat([batch["dense"], *pooled], 1)).squeeze(1)
        return nn.functional.binary_cross_entropy_with_logits(scores, batch["clicks"].float())

    step = training(nn.ModuleList([*tables, top]), loss_of)
    title = f"A recommender's training, {ID_LISTS} id lists a sample"
    ragged = ("stacked", None, None), name_id_lists
    return Job(title, samples, batch_size, join_id_lists, step, thread_counts=(1, 2), ragged=ragged)


def graphs(setup: Setup) -> Job:
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import SAGEConv, global_mean_pool

    batch_size, width = setup.size(128, 2), setup.size(256, 4)
    sizes = random.Random(1).choices(range(100, 501), k=BATCHES_OF_SAMPLES * batch_size)
    samples = [
        Data(
            torch.rand(nodes, width), torch.randint(nodes, (2, 4 * nodes)), y=torch.randint(9, [1])
        )
        for nodes in sizes
    ]
    layers = [SAGEConv(width, width), SAGEConv(width, width)]
    head = nn.Linear(width, 9)
    model = nn.ModuleList([*layers, head]).to(setup.device)

    def loss_of(batch: Any) -> Tensor:
        nodes = batch.x
        for layer in layers:
            nodes = layer(nodes, batch.edge_index).relu()
        scores = head(global_mean_pool(nodes, batch.batch, batch.num_graphs))
        return nn.functional.cross_entropy(scores, batch.y)

    collate, step = DataLoader(samples).collate_fn, training(model, loss_of)
    title = "A graph network's training, PyG mini-batches"
    return Job(title, samples, batch_size, collate, step, thread_counts=(2, 4, 8))


def pad_tokens(samples: Sequence[Tensor]) -> dict[str, Tensor]:
    labels = pad_sequence(list(samples), batch_first=True, padding_value=-100)
    mask = (labels >= 0).long()
    return {"input_ids": labels.clamp(min=0), "attention_mask": mask, "labels": labels}


def language(setup: Setup) -> Job:
    from transformers import LlamaConfig, LlamaForCausalLM

    batch_size, width, longest = setup.size(16, 2), setup.size(768, 24), setup.size(512, 16)
    config = LlamaConfig(
        vocab_size=setup.size(32_000, 50),
        hidden_size=width,
        intermediate_size=width * 8 // 3,
        num_hidden_layers=setup.size(8, 1),
        num_attention_heads=12,
        use_cache=False,
    )
    lengths = random.Random(1).choices(range(longest // 8, longest + 1), k=64 * batch_size)
    samples = [torch.randint(config.vocab_size, (length,)) for length in lengths]
    with torch.device(setup.device):
        model = LlamaForCausalLM(config).train()

    def loss_of(batch: Any) -> Tensor:
        with setup.autocast():
            return model(**batch).loss

    step = training(model, loss_of, torch.optim.AdamW, fused=True)
    title = "A small Llama's training, padded tokens"
    return Job(title, samples, batch_size, pad_tokens, step, thread_counts=(1, 2))
