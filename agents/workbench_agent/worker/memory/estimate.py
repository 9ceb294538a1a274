"""The memory that a training step will take on a CPU, found by rehearsing it on tensors that have no data."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import psutil
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.catalog.base import BatchedOptions
from workbench_agent.worker.context import OutOfMemory, WorkerContext

Model = TypeVar("Model", bound=torch.nn.Module)
META = torch.device("meta")
# The kernels' code and workspaces and the allocator's slack, which a rehearsal does not show.
_UNSEEN = 1.15
_UNSEEN_BYTES = 2**29


class MemoryEstimate(NamedTuple):
    model_bytes: int  # weights, gradients and optimizer state
    batch_bytes: int  # what grows with the batch


def check_host_memory(
    job: WorkerContext,
    options: BatchedOptions,
    build: Callable[[], Model],
    loss: Callable[[Model], torch.Tensor],
    copies: float,
) -> None:
    """Ends a CPU job that will not fit. `copies` counts each trained weight with its gradient and optimizer state."""
    if job.budget is None:
        return
    job.phase("estimating memory")
    footprint = estimate_memory(build, loss, copies)
    sharers = job.budget.sharers()
    fixed = psutil.Process().memory_info().rss + _UNSEEN_BYTES + footprint.model_bytes * _UNSEEN
    growing = footprint.batch_bytes * _UNSEEN
    share = job.budget.room_bytes / sharers
    if fixed + growing <= share:
        return
    # A little under what fits now, so that it still does when the user tries it.
    fitting = int(0.9 * options.batch * (share - fixed) / growing) if growing else 0
    smaller = f", or {job.override(f'{options.batch_flag}={fitting}')}" if fitting > 0 else ""
    remedy = "free some." if job.spec.work.smoke else f"try --smoke{smaller}"
    each = f" in each of {sharers} processes" if sharers > 1 else ""
    raise OutOfMemory(
        f"Out of memory before starting: it needs about {(fixed + growing) / 2**30:,.1f} GiB{each}, and "
        f"{max(job.budget.room_bytes, 0) / 2**30:,.1f} GiB is available; {remedy}"
    )


def estimate_memory(build: Callable[[], Model], loss: Callable[[Model], torch.Tensor], copies: float) -> MemoryEstimate:
    model = build_on_meta(build).train()
    model_bytes = sum(weight.nbytes * (copies if weight.requires_grad else 1) for weight in model.parameters())
    ledger = _PeakMemoryTracker(model)
    try:
        with _CpuAttention(), ledger:
            torch.autograd.backward(loss(model))
    except (NotImplementedError, RuntimeError):
        # Some models branch on their data. What was seen until then is a lower bound, and the guard covers the rest.
        pass
    return MemoryEstimate(int(model_bytes), ledger.peak_bytes)


def build_on_meta(build: Callable[[], Model]) -> Model:
    with _EmptyOnMeta():
        return build().to(META)


class _EmptyOnMeta(TorchFunctionMode):
    """Layers get their weights from `torch.empty`. Other tensors stay real: RegNet computes its widths with them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}) | ({"device": META} if func is torch.empty else {}))


class _CpuAttention(TorchFunctionMode):
    """Without dropout a CPU never holds the attention matrix, though the meta device would."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.scaled_dot_product_attention and len(args) == 3 and not kwargs.get("dropout_p"):
            return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*args)[0]
        return func(*args, **kwargs)


def _drop_gradient(weight: torch.Tensor) -> None:
    weight.grad = None


class _PeakMemoryTracker(TorchDispatchMode):
    """The most bytes that were alive at once, apart from the weights and their gradients."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak_bytes = self._alive_bytes = 0
        self._seen = weakref.WeakSet(weight.untyped_storage() for weight in model.parameters())
        for weight in model.parameters():
            if weight.requires_grad:
                weight.register_post_accumulate_grad_hook(_drop_gradient)  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple | list) else (result,):
            is_dense = isinstance(tensor, torch.Tensor) and not tensor.is_sparse
            if is_dense and (storage := tensor.untyped_storage()) not in self._seen:
                self._seen.add(storage)
                self._count(storage.nbytes())
                weakref.finalize(storage, self._count, -storage.nbytes())
        return result

    def _count(self, change: int) -> None:
        self._alive_bytes += change
        self.peak_bytes = max(self.peak_bytes, self._alive_bytes)
