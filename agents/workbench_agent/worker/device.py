"""Everything that differs between CUDA and the CPU, so that the rest runs the same on both."""

import itertools
import re
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from datetime import timedelta

import torch
import torch.distributed as dist

from workbench.catalog.base import Precision
from workbench_agent.worker.context import Failure, Skip, WorkerContext

JOIN_TIMEOUT = timedelta(minutes=2)


class TorchDevice:
    def __init__(self, job: WorkerContext) -> None:
        self._job = job
        self.is_cuda = not job.spec.on_cpu
        self.kind = "cuda" if self.is_cuda else "cpu"
        self.torch = cuda_device(job.local_rank) if self.is_cuda else torch.device("cpu")
        self.backend = "nccl" if self.is_cuda else "gloo"
        if self.is_cuda:
            _require_cuda()
            torch.cuda.set_device(self.torch)
            _require_kernels(self.torch)

    def synchronize(self) -> None:
        if self.is_cuda:
            torch.cuda.synchronize(self.torch)

    @property
    def visible(self) -> list[torch.device]:
        """For one process that drives all of a job's devices. Each CPU slot stands for one."""
        count = len(self._job.spec.devices)
        return [cuda_device(index) if self.is_cuda else self.torch for index in range(count)]

    def synchronize_visible(self) -> None:
        if self.is_cuda:
            for each in self.visible:
                torch.cuda.synchronize(each)

    def tune_convolutions(self) -> None:
        """cuDNN then tries its algorithms on each new shape, and keeps the fastest."""
        torch.backends.cudnn.benchmark = True

    def profiler(self, *, enabled: bool) -> AbstractContextManager[object]:
        use_device = "cuda" if self.is_cuda else None
        return torch.autograd.profiler.profile(enabled, use_device=use_device, record_shapes=True)

    def replicate(self, model: torch.nn.Module) -> torch.nn.Module:
        if self._job.spec.world_size == 1:
            return model
        return torch.nn.parallel.DistributedDataParallel(model, device_ids=[self.torch] if self.is_cuda else None)

    def shard(
        self,
        model: torch.nn.Module,
        blocks: Iterable[torch.nn.Module],
        *,
        keep_gathered: bool,
        half: torch.dtype | None = None,
    ) -> None:
        """FSDP. With `keep_gathered`, a block's weights stay whole until its backward pass, as in ZeRO stage 2."""
        # Importing these takes a second, which other workloads need not pay.
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.torch.type, (self._job.spec.world_size,))
        policy = MixedPrecisionPolicy(half)
        for block in blocks:
            fully_shard(block, mesh=mesh, reshard_after_forward=not keep_gathered, mp_policy=policy)
        # What is left is needed first in the backward pass, so it would be gathered again at once.
        fully_shard(model, mesh=mesh, reshard_after_forward=False, mp_policy=policy)
        # The allocator would keep the whole fp32 model's blocks, and they would show as memory in use.
        self.reset_peak_memory()

    def use_precision(self, precision: Precision) -> torch.dtype | None:
        """Sets the TF32 switches, and returns the type to autocast to."""
        half = half_type(precision)
        if not self.is_cuda:
            # Where a CPU only emulates bf16, a smoke run of a convolutional network would take minutes.
            runs_as = "bf16" if half is torch.bfloat16 and not self._job.spec.work.smoke else "fp32"
            if runs_as != precision:
                self._job.note(f"On a CPU, {precision} runs as {runs_as}.", changes_work=True)
            return half if runs_as == "bf16" else None
        # TF32 and bf16 came together, with Ampere.
        if not torch.cuda.is_bf16_supported(including_emulation=False):
            if half is torch.bfloat16:
                raise Skip(f"This GPU has no bf16; try {self._job.override('--precision=fp16')}")
            if "tf32" in precision:
                self._job.note("This GPU has no TF32, so 32-bit operations run as fp32, as they do in milabench.")
        torch.backends.cuda.matmul.allow_tf32 = "tf32" in precision
        torch.backends.cudnn.allow_tf32 = True  # PyTorch's default, which milabench leaves on even for fp32
        return half

    def require_bf16(self) -> None:
        if self.is_cuda and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise Skip("This workload runs in bf16, which GPUs have only from Ampere on.")

    def reset_peak_memory(self) -> None:
        if self.is_cuda:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.torch)

    def peak_memory_mib(self) -> float | None:
        return torch.cuda.max_memory_allocated(self.torch) / 2**20 if self.is_cuda else None

    def join_ranks(self) -> None:
        self._job.arrive()
        try:
            # With a device, NCCL connects now, rather than inside the first operation.
            dist.init_process_group(self.backend, timeout=JOIN_TIMEOUT, device_id=self.torch if self.is_cuda else None)
        except (dist.DistNetworkError, dist.DistStoreError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Failure(
                f"The ranks did not meet ({cause}); check that the nodes can reach each other's TCP ports."
            ) from None
        # The same timeout would govern every collective, where a rank may wait long for one that builds its model.
        _set_collective_timeout(max(JOIN_TIMEOUT, timedelta(seconds=min(self._job.spec.work.max_duration_s, 86400))))

    def time_each(self, operation: Callable[[], object], count: int, *, ahead: int = 2) -> list[float]:
        """The seconds of each of `count` calls. They run back to back, so no time falls between two of them.

        At most `ahead` are queued at once, because NCCL's timeout runs from when an operation is queued.
        """
        if not self.is_cuda:
            clock = [time.perf_counter()]
            for _ in range(count):
                operation()
                clock.append(time.perf_counter())
            return [end - start for start, end in itertools.pairwise(clock)]
        # A CUDA call returns once it is queued, so only events on its stream see when it ends.
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]  # type: ignore[no-untyped-call]
        marks[0].record()
        for number, mark in enumerate(marks[1:], 1):
            if number > ahead:
                marks[number - ahead].synchronize()
            operation()
            mark.record()
        self.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(marks)]


def _set_collective_timeout(timeout: timedelta) -> None:
    # Older releases of torch have this function only under a private name.
    (getattr(dist, "set_timeout", None) or dist.distributed_c10d._set_pg_timeout)(timeout)
    assert dist.group.WORLD
    dist.group.WORLD.get_group_store().set_timeout(timeout)  # through which NCCL connects two ranks that first talk


def half_type(precision: Precision) -> torch.dtype | None:
    if "fp16" in precision:
        return torch.float16
    return torch.bfloat16 if "bf16" in precision else None


def cuda_device(index: int) -> torch.device:
    return torch.device("cuda", index)


def _require_cuda() -> None:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise Failure(
            f"This node has a GPU, but its torch {torch.__version__} was built without CUDA; "
            "install a CUDA build from pytorch.org."
        )
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise Failure(explain_cuda_start(str(error))) from None


def explain_cuda_start(error: str) -> str:
    """Quotes why CUDA would not start, with the remedy for that cause."""
    # torch puts a guess of its own before CUDA's words.
    numbered = re.search(r"Error (\d+): .*", error)
    quoted = numbered[0] if numbered else error.strip().partition("\n")[0].partition(". ")[0]
    if numbered and numbered[1] == "802":
        remedy = "start Fabric Manager (systemctl start nvidia-fabricmanager), in the same version as the driver"
    elif numbered and numbered[1] in ("803", "804"):
        remedy = "libcuda does not match the kernel's driver: reboot after an upgrade, or remove cuda-compat"
    elif "too old" in error or "no NVIDIA driver" in error:
        remedy = f"install a driver that supports CUDA {torch.version.cuda}, or a torch built for this driver's CUDA"
    else:
        remedy = "check nvidia-smi, the kernel log and the permissions of /dev/nvidia*"
    return f"This node has a GPU, but torch {torch.__version__} cannot start CUDA ({quoted.rstrip('.')}); {remedy}."


def _require_kernels(device: torch.device) -> None:
    """torch only warns of a GPU older than any that it was built for, and then fails with "no kernel image"."""
    major, minor = torch.cuda.get_device_capability(device)
    built_for = [int(found[0]) for name in torch.cuda.get_arch_list() if (found := re.search(r"\d+", name))]
    if built_for and 10 * major + minor < min(built_for):
        raise Failure(
            f"torch {torch.__version__} has no kernels for this GPU (compute capability {major}.{minor}); "
            "install a build for an older CUDA from pytorch.org."
        )
