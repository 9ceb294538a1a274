"""The memory that a step will take, found by running it on tensors that have no data."""

import logging
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.catalog.base import Precision
from workbench_agent.worker.device import half_type
from workbench_agent.worker.memory.meta_kernels import MetaKernels

Model = TypeVar("Model", bound=torch.nn.Module)
META = torch.device("meta")

_log = logging.getLogger(__name__)


class JobDevice(NamedTuple):
    """Where the job is to run."""

    on_gpu: bool
    ranks: int

    @property
    def ddp_copies(self) -> int:
        """DDP holds each gradient once more, in its buckets."""
        return 1 if self.ranks > 1 else 0


class MemoryEstimate(NamedTuple):
    model_bytes: int  # weights, gradients and optimizer state, which are known exactly
    step_bytes: int  # the peak of what a step allocates besides


def estimate_memory(
    build: Callable[[], Model],
    loss: Callable[[Model], torch.Tensor],
    copies: float,
    *,
    on_gpu: bool = False,
    precision: Precision = "fp32",
) -> MemoryEstimate:
    """`copies` counts each trained weight with its gradient and optimizer state."""
    model = build_on_meta(build).train()
    model_bytes = sum(weight.nbytes * (copies if weight.requires_grad else 1) for weight in model.parameters())
    tracker = _PeakMemoryTracker(model)
    try:
        with MetaKernels(on_gpu=on_gpu, half=half_type(precision)), tracker:
            result = loss(model)
            if result.requires_grad:
                torch.autograd.backward(result)
    except RuntimeError as error:  # some models branch on their data
        _log.warning("The memory estimate covers only a part of a step, and is a lower bound: %r", error)
    return MemoryEstimate(int(model_bytes), tracker.peak_bytes)


def build_on_meta(build: Callable[[], Model]) -> Model:
    with _EmptyOnMeta():
        return build().to(META)


class _EmptyOnMeta(TorchFunctionMode):
    """Layers get their weights from `torch.empty`. Other tensors stay real: RegNet computes its widths with them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:
            kwargs = kwargs | {"device": META}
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
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return torch.zeros((), dtype=args[0].dtype).item()  # a model that reads a value goes on as if it were 0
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
