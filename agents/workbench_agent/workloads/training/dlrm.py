"""DLRM in one process, as the original runs it: the tables are spread over the devices, and the batch is split."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from workbench.catalog.dlrm import DlrmOptions, sizes
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Mark, Step, Steps, measure


class Bags(NamedTuple):
    indices: Tensor
    offsets: Tensor


class ClickBatch(NamedTuple):
    dense: Tensor
    bags: list[Bags]  # for each table
    targets: Tensor


def run(job: WorkerContext, options: DlrmOptions) -> None:
    device = TorchDevice(job)
    device.use_precision("fp32")
    devices = device.visible[: min(len(sizes(options.arch_embedding_size)), options.mini_batch_size)]
    if len(devices) < len(device.visible):
        job.note(f"It used {len(devices)} of {len(device.visible)} devices: each needs a table and part of the batch.")
    if not (options.use_gpu or job.spec.on_cpu):
        job.note("Without --use-gpu milabench runs DLRM on the CPU, but this ran on GPUs.", changes_work=True)
    if job.spec.on_cpu or len(devices) == 1:  # the estimate is of one device that holds everything
        check_memory(job, options, estimate)
    torch.manual_seed(options.numpy_rand_seed)
    random = np.random.default_rng(options.numpy_rand_seed)
    job.phase("building DLRM")
    model = Dlrm(options, devices).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=options.learning_rate)

    def steps() -> Steps:
        for _ in range(options.num_batches):
            batch = random_batch(options, random)
            yield Mark.START
            loss = model.loss(batch)
            step = Step(options.mini_batch_size, loss.item())
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            device.synchronize_visible()  # as the original does after every step
            yield step

    with device.profiler(enabled=options.enable_profiling):
        measure(job, steps(), device.synchronize, more=f"--num-batches={max(1000, options.num_batches * 10)}")


def estimate(options: DlrmOptions, target: JobDevice) -> MemoryEstimate:
    # The tables are nearly all of the weights, and their gradients grow with the batch rather than with them.
    return estimate_memory(
        lambda: Dlrm(options, [META]), lambda model: _loss_on_meta(model, options), copies=1, on_gpu=target.on_gpu
    )


class Dlrm(nn.Module):
    def __init__(self, options: DlrmOptions, devices: Sequence[torch.device]) -> None:
        super().__init__()
        self._devices = devices
        width, rows = options.arch_sparse_feature_size, sizes(options.arch_embedding_size)
        self.tables = nn.ModuleList(
            _table(count, width, device) for count, device in zip(rows, itertools.cycle(devices), strict=False)
        )
        self.bottom = _mlp(sizes(options.arch_mlp_bot), nn.ReLU()).to(devices[0])
        self.top = _mlp([width + math.comb(len(rows) + 1, 2), *sizes(options.arch_mlp_top)], nn.Sigmoid()).to(
            devices[0]
        )

    def loss(self, batch: ClickBatch) -> Tensor:
        """The batch is on the host. Each stage is queued on every device before the next, so they work at once."""
        first = self._devices[0]
        dense = self._scatter(batch.dense.to(first))
        bags = [
            Bags(indices.to(device), offsets.to(device))
            for (indices, offsets), device in zip(batch.bags, itertools.cycle(self._devices), strict=False)
        ]
        bottoms = self._replicated(self.bottom, dense)
        pooled = [table(*own) for table, own in zip(self.tables, bags, strict=True)]
        shares = zip(bottoms, *map(self._scatter, pooled), strict=True)
        scores = self._replicated(self.top, [_interact(vectors) for vectors in shares])
        return nn.functional.mse_loss(torch.cat([score.to(first) for score in scores]), batch.targets.to(first))

    def _scatter(self, whole: Tensor) -> list[Tensor]:
        parts = whole.tensor_split(len(self._devices))
        return [part.to(device) for part, device in zip(parts, self._devices, strict=True)]

    def _replicated(self, mlp: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The weights are copied out on every step, and autograd sums their gradients back."""
        copies = [{name: weight.to(device) for name, weight in mlp.named_parameters()} for device in self._devices]
        return [torch.func.functional_call(mlp, weights, own) for weights, own in zip(copies, inputs, strict=True)]


def random_batch(options: DlrmOptions, random: np.random.Generator) -> ClickBatch:
    size, most = options.mini_batch_size, options.num_indices_per_lookup
    return ClickBatch(
        torch.from_numpy(random.random((size, sizes(options.arch_mlp_bot)[0]), dtype=np.float32)),
        [_random_bags(size, rows, min(most, rows), random) for rows in sizes(options.arch_embedding_size)],
        torch.from_numpy(random.random((size, 1), dtype=np.float32)),
    )


def _random_bags(size: int, rows: int, most: int, random: np.random.Generator) -> Bags:
    drawn = random.integers(rows, size=(size, most))
    # What lies past a bag's length becomes a repeat of its first index, and goes with the other repeats.
    drawn = np.sort(np.where(np.arange(most) < random.integers(1, most + 1, size=(size, 1)), drawn, drawn[:, :1]))
    distinct = np.diff(drawn, prepend=-1) != 0
    lengths = distinct.sum(axis=1)
    return Bags(torch.from_numpy(drawn[distinct]), torch.from_numpy(lengths.cumsum() - lengths))


def _loss_on_meta(model: Dlrm, options: DlrmOptions) -> Tensor:
    size = options.mini_batch_size
    indices = torch.empty(size * (options.num_indices_per_lookup + 1) // 2, dtype=torch.long, device=META)
    bags = Bags(indices, torch.empty(size, dtype=torch.long, device=META))
    dense = torch.empty(size, sizes(options.arch_mlp_bot)[0], device=META)
    loss = model.loss(ClickBatch(dense, [bags] * len(model.tables), torch.empty(size, 1, device=META)))
    # The meta device does not size a sparse gradient, which has a row for each lookup.
    gradients = torch.empty(len(model.tables), len(indices), options.arch_sparse_feature_size, device=META)
    return loss + gradients.sum()


def _table(rows: int, width: int, device: torch.device) -> nn.EmbeddingBag:
    weights = torch.empty(rows, width, device=device).uniform_(-(rows**-0.5), rows**-0.5)
    table: nn.EmbeddingBag = nn.EmbeddingBag.from_pretrained(weights, freeze=False, mode="sum", sparse=True)
    return table


def _mlp(widths: Sequence[int], last: nn.Module) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.xavier_normal_(linear.weight)
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1], last)


def _interact(vectors: Sequence[Tensor]) -> Tensor:
    """The bottom MLP's output, then the dot product of every pair of vectors."""
    stacked = torch.stack(list(vectors), dim=1)
    row, column = torch.tril_indices(len(vectors), len(vectors), -1, device=stacked.device)
    return torch.cat([vectors[0], (stacked @ stacked.mT)[:, row, column]], dim=1)
