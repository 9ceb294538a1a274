"""Thin stand-ins for what needs a driver: `torch.cuda`, NCCL, DDP's reducer and the compiler.

A `torch.cuda` function that is not in `cuda_functions` fails for lack of a driver. Add it there.
"""

import contextlib
import sys
import time
from types import SimpleNamespace
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # registers the backend
from torch._C._distributed_c10d import FakeWork
from torch._subclasses import fake_tensor


class FakeGpu(NamedTuple):
    name: str
    memory_bytes: int
    capability: tuple[int, int]


H100 = FakeGpu("NVIDIA H100 80GB HBM3", 81559 * 2**20, (9, 0))
_OPERATION_MS = 100  # long, so that a workload which runs for a given time needs few operations


class Event:
    mode = None  # whose count of operations is the device's clock

    def __init__(self, enable_timing=False, **_):
        self._is_timed, self._at_ms = enable_timing, None

    def record(self, stream=None):
        self.mode.device_operations += 1
        self._at_ms = self.mode.device_operations * _OPERATION_MS

    def elapsed_time(self, end):
        assert self._is_timed and end._is_timed, "both events need enable_timing"
        assert None not in (self._at_ms, end._at_ms), "both events must have been recorded"
        return float(end._at_ms - self._at_ms)

    def query(self):
        return True

    def synchronize(self):
        pass

    def wait(self, stream=None):
        pass


class Stream(contextlib.nullcontext):
    def __init__(self, *_, **__):
        super().__init__()

    def record_event(self, event=None):
        event = event or Event()
        event.record()
        return event

    def wait_stream(self, stream):
        pass

    def wait_event(self, event):
        pass

    def synchronize(self):
        pass


class Graph:
    def replay(self):
        pass


class DataParallel(torch.nn.Module):
    """Makes DDP's own checks: the weights are on the rank's GPU, and each gets a gradient on every step."""

    def __init__(self, module, device_ids, **_):
        super().__init__()
        self.module = module
        self._weights = [weight for weight in module.parameters() if weight.requires_grad]
        assert {weight.device for weight in module.parameters()} == set(device_ids)
        self._waiting, self._hook = 0, None
        for weight in self._weights:
            weight.register_post_accumulate_grad_hook(self._on_gradient)

    def forward(self, *args, **kwargs):
        assert not self._waiting, f"{self._waiting} weights got no gradient in the last step"
        self._waiting = len(self._weights)
        return self.module(*args, **kwargs)

    def register_comm_hook(self, state, hook):
        self._hook = hook

    def _on_gradient(self, weight):
        self._waiting -= 1
        if self._hook and not self._waiting:
            self._hook(None, SimpleNamespace(buffer=lambda: weight.grad))


def cuda_functions(gpus, gpu):
    (major, minor), memory_bytes = gpu.capability, gpu.memory_bytes
    state = SimpleNamespace(current=0)
    properties = SimpleNamespace(
        name=gpu.name,
        total_memory=memory_bytes,
        major=major,
        minor=minor,
        multi_processor_count=132,
        L2_cache_size=50 * 2**20,
    )

    def set_device(device):
        state.current = device if isinstance(device, int) else device.index
        assert state.current < gpus

    def returning(value):
        return lambda *_, **__: value

    no_effect = (
        *("init", "_lazy_init", "synchronize", "empty_cache", "reset_peak_memory_stats"),
        *("set_stream", "set_rng_state"),
    )
    return {
        **dict.fromkeys(no_effect, returning(None)),
        **dict.fromkeys(("is_available", "can_device_access_peer"), returning(True)),
        **dict.fromkeys(("stream", "graph", "device"), Stream),
        **dict.fromkeys(("current_stream", "default_stream"), returning(Stream())),
        **dict.fromkeys(("max_memory_allocated", "memory_allocated", "memory_reserved"), returning(2**20)),
        "Event": Event,
        "Stream": Stream,
        "CUDAGraph": Graph,
        "set_device": set_device,
        "current_device": lambda: state.current,
        "device_count": returning(gpus),
        "get_arch_list": returning(["sm_75", "sm_90"]),
        "get_device_capability": returning(gpu.capability),
        "is_bf16_supported": returning(major >= 8),
        "get_device_name": returning(gpu.name),
        "get_device_properties": returning(properties),
        "get_rng_state": returning(torch.zeros(16, dtype=torch.uint8)),
        "is_current_stream_capturing": returning(False),
        "mem_get_info": returning((memory_bytes - 2**29, memory_bytes)),
        "memory_snapshot": returning([{"segment_pool_id": (0, 1), "total_size": 2**21, "allocated_size": 0}]),
    }


def install(patch, mode, *, gpus, world_size, gpu):
    patch.setattr(Event, "mode", mode)
    patch.setattr(time, "sleep", lambda seconds: None)
    for name, double in cuda_functions(gpus, gpu).items():
        patch.setattr(torch.cuda, name, double)
    patch.setattr(torch, "lazy", torch.cuda, raising=False)  # where FSDP looks for a device's streams
    patch.setattr(torch.backends.cuda, "is_built", lambda: True)
    patch.setattr(torch.accelerator, "is_available", lambda: False)
    patch.setattr(fake_tensor, "init_gpu_context", lambda device: None)
    patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    patch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    patch.setattr(fake_tensor.FakeTensor, "tolist", lambda tensor: tensor.cpu().tolist())
    patch.setattr(torch.utils, "swap_tensors", _swap_tensors)
    patch.setattr(torch, "compile", lambda function, **_: function)
    patch.setattr(torch.autograd.profiler, "profile", Stream)
    patch.setattr(torch.nn.parallel, "DistributedDataParallel", DataParallel)
    patch.setattr(FakeWork, "get_future", _finished_future, raising=False)
    patch.setattr(dist.Work, "get_future", _finished_future)
    # Adam allows `capturable` and `fused` only on the devices that it lists.
    patch.setattr(
        sys.modules["torch.optim.optimizer"], "_get_fused_kernels_supported_devices", lambda: ["cuda", "lazy"]
    )
    patch.setattr(sys.modules["torch.optim.adam"], "_get_capturable_supported_devices", lambda **_: ["cuda", "lazy"])
    init_process_group = dist.init_process_group

    def join(backend, timeout, device_id):
        assert (backend, device_id.index) == ("nccl", torch.cuda.current_device())
        init_process_group("fake", store=dist.HashStore(), rank=0, world_size=world_size)

    patch.setattr(dist, "init_process_group", join)
    patch.setattr(dist, "set_timeout", lambda _: None)
    patch.setattr(dist, "barrier", lambda *_, **__: None)


def _finished_future(work):
    future = torch.futures.Future()
    future.set_result(None)
    return future


def _swap_tensors(first, second):
    """`Module.to` moves a fake weight this way. torch's version refuses, since the mode holds weak references."""
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__
    for slot in getattr(type(first), "__slots__", ()):  # a DTensor's shard is in one
        own = getattr(first, slot)
        setattr(first, slot, getattr(second, slot))
        setattr(second, slot, own)
    first.__class__, second.__class__ = second.__class__, first.__class__
    torch._C._swap_tensor_impl(first, second)
