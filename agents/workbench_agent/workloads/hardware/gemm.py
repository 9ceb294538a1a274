"""Sustained TFLOP/s of square matrix products."""

from collections.abc import Callable

import torch

from workbench.catalog.gemm import GemmOptions
from workbench_agent.worker.context import Skip, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.sustained import seconds_per_call

TORCH_TYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8": torch.float8_e4m3fn,
    "fp64": torch.float64,
}
_LEAST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0), "fp8": (8, 9)}
_CPU_TYPES = ("fp32", "fp64")  # most CPUs only emulate the others
_OBSERVATIONS = 10


def run(job: WorkerContext, options: GemmOptions) -> None:
    device = TorchDevice(job)
    dtypes = supported_types(job, device, options.dtypes)
    torch.manual_seed(options.seed)
    for index, dtype in enumerate(dtypes):
        job.phase(dtype)
        # Zeros or ones would draw less power, and so read up to 15% high.
        left, right = (torch.randn(options.size, options.size, device=device.torch) for _ in range(2))
        multiply = product(left, right, dtype)
        timings = seconds_per_call(device, multiply, options.warmup_seconds, options.seconds, _OBSERVATIONS)
        for number, seconds in enumerate(timings, 1):
            progress = (index + number / _OBSERVATIONS) / len(dtypes)
            job.metric("gemm_tflops", 2 * options.size**3 / seconds / 1e12, progress=progress, dtype=dtype)


def types_of(device: TorchDevice, wanted: tuple[str, ...]) -> list[str]:
    """Those that the device has units for."""
    if not device.is_cuda:
        return [dtype for dtype in wanted if dtype in _CPU_TYPES]
    capability = torch.cuda.get_device_capability(device.torch)
    return [dtype for dtype in wanted if capability >= _LEAST_CAPABILITY.get(dtype, (0, 0))]


def supported_types(job: WorkerContext, device: TorchDevice, wanted: tuple[str, ...]) -> list[str]:
    dtypes = types_of(device, wanted)
    missing, kind = ", ".join(dtype for dtype in wanted if dtype not in dtypes), "GPU" if device.is_cuda else "CPU"
    if not dtypes:
        raise Skip(f"This {kind} has no units for {missing}; try {job.override('--dtype=fp32')}")
    if missing:
        job.note(f"This {kind} has no units for {missing}, so that is left out.")
    return dtypes


def product(left: torch.Tensor, right: torch.Tensor, dtype: str) -> Callable[[], torch.Tensor]:
    """A call that multiplies the two in `dtype`. It sets the TF32 switch, which holds until the next `product`."""
    torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
    left, right = left.to(TORCH_TYPES[dtype]), right.to(TORCH_TYPES[dtype])
    if dtype == "fp8":
        scale = torch.ones((), device=left.device)
        # cuBLASLt takes the second fp8 matrix only in column-major order.
        columns = right.t().contiguous().t()
        return lambda: torch._scaled_mm(left, columns, scale, scale, out_dtype=torch.bfloat16)
    result = left.new_empty(left.shape[0], right.shape[1])
    return lambda: torch.mm(left, right, out=result)
