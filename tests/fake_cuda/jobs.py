"""Takes a suite's entries through the real scheduler and their real `run`, on a fake GPU."""

import gc
import importlib
import io
import os
from contextlib import contextmanager, suppress

import msgspec
import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch.utils.data import DataLoader, dataloader

from tests.fake_cuda import doubles
from tests.fake_cuda.tensors import FakeGpuMode
from workbench.catalog import WORKLOADS
from workbench.protocol.events import AnyEvent
from workbench.protocol.jobs import ARRIVED, ObservationWindows
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources, schedule
from workbench.suite.model import Entry, Suite
from workbench_agent.worker import device, stop_signal
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.memory import check

# Options that only say how often the same work is repeated. Every layer, batch and buffer keeps its full size.
FEWER_REPEATS = {
    "collectives": {"iters": 1, "warmup_iters": 0},
    "mimic": {"iters": 1, "warmup_iters": 1},
    "ticks": {"ticks": 2, "window": 2, "repeat": 1},
    "accelerate_opt": {"max_train_steps": 3},
    "torchvision": {"epochs": 1, "no_stdout": True},
    "llm": {"gradient_accumulation_steps": 1, "layers": 2},
    "llama": {"new_tokens": 2, "layers": 2},
    "flops": {"number": 1},
    "stargan": {"n_critic": 1},
    "gemm": {"seconds": 0.001, "warmup_seconds": 0.001},
    "memory": {"seconds": 0.001, "fill": 0.01},
    "transfer": {"seconds": 0.001},
    "rails": {"seconds": 0.001},
    "burn": {"seconds": 0.001},
}
_FEWER_RL_STEPS = {"ppo": ["n_steps:8"], "td3": ["learning_starts:999"]}
_FLEETS = ((2, 2), (8, 8), (1, 1))  # nodes, and GPUs on each


def suite_of(name, config):
    definition = config["definition"]
    entry = Entry(name=name, weight=0, enabled=True, selected=True, definition=definition, config=config, changes=())
    return Suite(name="default", entries=(entry,), warnings=())


def gpu_jobs(suite, fleets=_FLEETS):
    """The first job of each of the suite's entries, disabled ones too, on each fleet where it runs on GPUs."""
    plan = plan_run(suite)
    for entry in plan.benchmarks:
        for nodes, gpus in fleets:
            shared = {"on_cpu": False, "can_shape": True, "gpu_bytes": doubles.H100.memory_bytes}
            fleet = [NodeResources(f"n{node}", tuple(range(gpus)), **shared) for node in range(nodes)]
            [first, *_] = next(schedule(plan.run, entry, fleet, 0))
            if first.specs and not first.specs[0].on_cpu and entry.definition != "storage":
                yield first.specs[0]


def shortened(spec):
    work = spec.work
    options = work.options | FEWER_REPEATS.get(work.definition, {})
    if work.definition == "stable_baselines3":
        options["hyperparams"] = _FEWER_RL_STEPS[options["algo"]]
    if work.definition == "collectives":
        options["minbytes"] = options["maxbytes"]
    windows = ObservationWindows(interval_steps=1, skip=0, stop=0)
    return replace(spec, work=replace(work, options=options, windows=windows))


class _NeedsBackward(Exception):
    pass


def run_on_fake_gpu(spec, run=None, gpu=doubles.H100, *, check_memory=False):
    """Returns rank 0's events. `run` stands in for the workload's own. The memory check would take as long again.

    The job runs on `cuda`, with CUDA's autocast and shape rules, until its first backward pass: autograd asks the
    driver for streams there. It then starts again on `lazy`, a device that has none.
    """
    workload = WORKLOADS[spec.work.definition]
    run = run or importlib.import_module(f"workbench_agent.workloads.{workload.module}").run
    options = msgspec.convert(spec.work.options, workload.options)
    with pytest.MonkeyPatch.context() as patch:
        if not check_memory:
            patch.setattr(check, "_check_gpu", lambda *_: None)
        with suppress(_NeedsBackward):
            return _attempt(spec, run, options, "cuda", gpu)
        return _attempt(spec, run, options, "lazy", gpu)


def _attempt(spec, run, options, device_type, gpu):
    events = io.BytesIO()
    # Rank 0 reports. It gets the node's last GPU, so that anything left on GPU 0 is a mismatch.
    job = WorkerContext(spec, 0, spec.processes - 1, events)
    with _fake_gpu(spec, device_type, gpu) as mode:
        run(job, options)
    assert mode.device_operations, "nothing ran on the device"
    return [msgspec.json.decode(line, type=AnyEvent) for line in events.getvalue().splitlines() if line != ARRIVED]


@contextmanager
def _fake_gpu(spec, device_type, gpu):
    switches = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.benchmark
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", dict(os.environ))
        mode = FakeGpuMode()
        doubles.install(patch, mode, gpus=len(spec.devices), world_size=spec.world_size, gpu=gpu)
        patch.setattr(device, "cuda_device", lambda index: torch.device(device_type, index))
        patch.setattr(stop_signal, "_NOTICE_STEPS", 0)
        patch.setattr(gc, "collect", lambda: 0)  # each takes a second in a process of this size
        _load_in_process(patch)
        if device_type == "cuda":
            _stop_at_backward(patch)
        try:
            with mode, torch.autograd.set_multithreading_enabled(False):
                yield mode
        finally:
            torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.benchmark = switches
            if dist.is_initialized():
                dist.destroy_process_group()


def _stop_at_backward(patch):
    run_backward = torch.autograd._engine_run_backward

    def unless_on_cuda(outputs, *args, **kwargs):
        if any(output.is_cuda for output in outputs):
            raise _NeedsBackward
        return run_backward(outputs, *args, **kwargs)

    patch.setattr(torch.autograd, "_engine_run_backward", unless_on_cuda)


def _load_in_process(patch):
    """Batches have their full size, but repeat one image, and no loader process starts."""
    from PIL import Image

    from workbench_agent.workloads.training import images

    def first_sample(dataset, index):
        if "sample" not in vars(dataset):
            dataset.sample = dataset.transform(Image.new("RGB", (images.SIDE, images.SIDE))), 0
        return dataset.sample

    def iterate(loader):
        loader.num_workers, loader.pin_memory = 0, False
        return dataloader._SingleProcessDataLoaderIter(loader)

    patch.setattr(images.NoiseImages, "_generate", lambda *_: None)
    patch.setattr(images.NoiseImages, "__getitem__", first_sample)
    patch.setattr(DataLoader, "__iter__", iterate)
