"""Makes the meta device allocate what a CPU's or a GPU's kernels would."""

from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Autocast ignores meta tensors. These are the functions of its CUDA lists that large tensors pass through.
_AUTOCAST_TO_HALF = frozenset(
    {"linear", "conv1d", "conv2d", "conv_transpose2d", "matmul", "__matmul__", "bmm", "baddbmm", "addmm", "einsum"}
    | {"scaled_dot_product_attention"}
)
_AUTOCAST_TO_FP32 = frozenset(
    {"softmax", "log_softmax", "layer_norm", "group_norm", "cross_entropy", "mse_loss", "exp", "pow", "rsqrt", "sum"}
)


class MetaKernels(TorchFunctionMode):
    """`half` is the type that a GPU autocasts to, if any."""

    def __init__(self, *, on_gpu: bool, half: torch.dtype | None) -> None:
        super().__init__()
        self._on_gpu = on_gpu
        self._half = half if on_gpu else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if self._half and name in _AUTOCAST_TO_HALF:
            args = [_cast(each, self._half) for each in args]
        elif self._half and name in _AUTOCAST_TO_FP32:
            args = [_cast(each, torch.float32) for each in args]
        # The meta device would hold the whole attention matrix. A CPU does so only with dropout, and a GPU never.
        is_attention = func is functional.scaled_dot_product_attention and len(args) >= 3
        if is_attention and (self._on_gpu or not kwargs.get("dropout_p")):
            return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*args[:3])[0]
        if func is functional.dropout and self._on_gpu and kwargs["training"] and kwargs["p"]:
            return torch.native_dropout(args[0], kwargs["p"], True)[0]  # its mask takes a byte for each value
        return func(*args, **kwargs)


def _cast(value: object, dtype: torch.dtype) -> object:
    return value.to(dtype) if isinstance(value, torch.Tensor) and value.is_floating_point() else value
