"""The ways in which whole_steps.py brings a job's batches to the device."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

import pinalloc.torch
from step_jobs import Job

CEILING = "ceiling"
COLLATION = "collation"
STOCK = "stock"
SIDE = "side-stream"
THREADS = "threads"
PREFETCH = "prefetch"
RAGGED = "DataLoader"
COLLATE = "collate"
CONTENDERS = (CEILING, COLLATION, STOCK, SIDE, THREADS, PREFETCH, RAGGED, COLLATE)
PEERS = (STOCK, SIDE, THREADS)
PREFETCH_FACTORS = (2, 4)
DEPTH = 2


def tensors_of(batch: Any) -> list[Tensor]:
    if isinstance(batch, Tensor):
        return [batch]
    if not isinstance(batch, list):
        named = batch if isinstance(batch, dict) else batch.to_dict()  # PyG's, in no fixed order
        batch = [named[name] for name in sorted(named)]
    return [tensor for part in batch for tensor in tensors_of(part)]


def each(function: Callable[[Any], Any], batch: Any) -> Any:
    """PyTorch's tree_map() is slower, which would count against the peers."""
    if isinstance(batch, list):
        return [each(function, part) for part in batch]
    if isinstance(batch, dict):
        return {name: each(function, part) for name, part in batch.items()}
    return function(batch)


def upload(batch: Any, device: str) -> Any:
    return each(lambda leaf: leaf.to(device, non_blocking=True), batch)


class Order:
    """A batch sampler that repeats a few batches until `stopped` is set.

    Each cycle has every batch once, so that whole cycles are equal work. Each begins one batch
    later than the last, so that a worker does not always get the same one.
    """

    def __init__(self, batches: list[list[int]]) -> None:
        self.batches = batches
        self.stopped = False
        self.issued = 0

    def number_at(self, position: int) -> int:
        return (position + position // len(self.batches)) % len(self.batches)

    def restart(self) -> None:
        self.stopped, self.issued = False, 0

    def __iter__(self) -> Iterator[list[int]]:
        while not self.stopped:
            self.issued += 1
            yield self.batches[self.number_at(self.issued - 1)]


@dataclass(frozen=True)
class Contender:
    settings: str
    order: Order
    epoch: Callable[[], Iterable[Any]]
    # Producers finish their batches together, so only multiples of this many steps are timed.
    period: int
    collate: Any = None  # ours, for its statistics


class Contenders:
    """Makes a job's contenders. Their workers start with their first epoch."""

    def __init__(self, job: Job, device: str, workers: int) -> None:
        self.job, self.device, self.workers = job, device, workers
        self._pin = device == "cuda"
        self._streams = torch.get_device_module(device)
        rng, indices = random.Random(1), range(len(job.samples))
        draw = rng.sample if len(indices) >= job.batch_size else rng.choices
        self._batches = [draw(indices, k=job.batch_size) for _ in range(workers)]

    @cached_property
    def expected(self) -> list[Any]:
        """The batches on the device, made without a loader."""
        with ThreadPoolExecutor(self.workers) as threads:
            batches = list(threads.map(self._samples, self._batches))
        return [upload(self.job.collate(samples), self.device) for samples in batches]

    def candidates(self, name: str) -> list[Callable[[], Contender]]:
        """One for each choice of settings, the defaults first. Ours have only their defaults."""
        counts = [n for n in self.job.thread_counts if n <= 2 * self.workers] or [self.workers]
        choices: dict[str, list[Callable[[], Contender]]] = {
            CEILING: [self.ceiling],
            COLLATION: [self.collation],
            STOCK: [partial(self.stock, self._uploaded, n) for n in PREFETCH_FACTORS],
            SIDE: [partial(self.stock, self._uploaded_ahead, n) for n in PREFETCH_FACTORS],
            THREADS: [partial(self.threads, count) for count in counts],
            PREFETCH: [self.prefetch],
            RAGGED: [self.ragged],
            COLLATE: [self.collate_alone],
        }
        return choices[name]

    def with_new_workers(self, name: str) -> Contender:
        """STOCK or PREFETCH, with workers that start again in each epoch."""
        if name == STOCK:
            return self.stock(self._uploaded, PREFETCH_FACTORS[0], persistent_workers=False)
        return self.prefetch(persistent_workers=False)

    def _samples(self, indices: list[int]) -> list[Any]:
        return [self.job.samples[index] for index in indices]

    def _loader(self, kind: Any = DataLoader, **options: Any) -> Any:
        usual = {
            "batch_sampler": Order(self._batches),
            "num_workers": self.workers,
            "pin_memory": self._pin,
            "persistent_workers": True,
            "multiprocessing_context": "fork",
        }
        return kind(self.job.samples, **usual | options)

    def _uploaded(self, batches: Iterable[Any]) -> Iterator[Any]:
        return (upload(batch, self.device) for batch in batches)

    @cached_property
    def _side_stream(self) -> Any:
        return self._streams.Stream()

    def _uploaded_ahead(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The usual prefetcher, which uploads one batch ahead on a second stream."""

        def when_done(batch: Any, event: Any) -> Any:
            current = self._streams.current_stream()
            current.wait_event(event)
            for tensor in tensors_of(batch):
                if tensor.is_cuda:
                    tensor.record_stream(current)
            return batch

        uploads: deque[tuple[Any, Any]] = deque()
        for batch in batches:
            with self._streams.stream(self._side_stream):
                uploads.append((upload(batch, self.device), self._side_stream.record_event()))
            if len(uploads) > 1:
                yield when_done(*uploads.popleft())
        if uploads:
            yield when_done(*uploads.popleft())

    def _on_device(self, order: Order, pace: Iterable[Any]) -> Contender:
        def epoch() -> Iterator[Any]:
            return (self.expected[order.number_at(position)] for position, _ in enumerate(pace))

        return Contender("", order, epoch, self.workers)

    def ceiling(self) -> Contender:
        order = Order(self._batches)
        return self._on_device(order, order)

    def collation(self) -> Contender:
        """The ceiling beside workers that collate, and send nothing."""

        def collate_and_drop(samples: list[Any]) -> None:
            self.job.collate(samples)

        loader = self._loader(collate_fn=collate_and_drop, pin_memory=False)
        return self._on_device(loader.batch_sampler, loader)

    def stock(self, move: Callable[[Any], Any], factor: int, **options: Any) -> Contender:
        loader = self._loader(collate_fn=self.job.collate, prefetch_factor=factor, **options)
        settings = f"prefetch_factor={factor}"
        return Contender(settings, loader.batch_sampler, lambda: move(loader), self.workers)

    def _pinned_batch(self, indices: list[int]) -> Any:
        samples, job = self._samples(indices), self.job
        in_place = job.collate_in_place
        batch = in_place(samples, self._pin) if in_place else job.collate(samples)
        return each(lambda leaf: leaf.pin_memory() if self._pin else leaf, batch)

    def threads(self, count: int) -> Contender:
        order = Order(self._batches)
        threads = ThreadPoolExecutor(count)

        def pinned() -> Iterator[Any]:
            pending: deque[Future[Any]] = deque()
            for indices in order:
                pending.append(threads.submit(self._pinned_batch, indices))
                if len(pending) > count + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

        period = math.lcm(count, self.workers)
        return Contender(f"count={count}", order, lambda: self._uploaded_ahead(pinned()), period)

    def prefetch(self, **options: Any) -> Contender:
        collate = pinalloc.torch.collate(self.job.collate)  # as prefetch() would, but ours to ask
        loader = self._loader(collate_fn=collate, **options)
        wrapper = pinalloc.torch.prefetch(loader, self.device, DEPTH)
        return Contender("", loader.batch_sampler, lambda: wrapper, self.workers, collate)

    def collate_alone(self) -> Contender:
        """As under a framework, which uploads with copies of its own."""
        collate = pinalloc.torch.collate(self.job.collate)
        loader = self._loader(collate_fn=collate)
        order = loader.batch_sampler
        return Contender("", order, lambda: self._uploaded(loader), self.workers, collate)

    def ragged(self) -> Contender:
        """Packs the samples itself, in place of the job's collate function."""
        assert self.job.ragged is not None
        layout, as_collated = self.job.ragged
        loader = self._loader(pinalloc.torch.DataLoader, device=self.device, layout=layout)
        return Contender("", loader.batch_sampler, lambda: map(as_collated, loader), self.workers)
