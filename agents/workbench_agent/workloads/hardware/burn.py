"""Matrix products under full load, each compared bit for bit.

Three checks find different faults. Each product must equal the device's own earlier ones, which finds a rare error.
The digest of each case goes to the workbench, which compares devices and so finds one that is always wrong in the same
way. A product of small integers has a known answer, which finds that on a lone device too.
"""

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from workbench.catalog.burn import BurnOptions
from workbench.catalog.gemm import DTYPES
from workbench.protocol.events import Checksum
from workbench_agent.worker import stopwatch
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.workloads.hardware.gemm import product, types_of
from workbench_agent.workloads.hardware.patterns import distinct_words

_CYCLES = 24
_LONGEST_CYCLE_S = 20.0
_MAIN_SHARE = 0.7  # of the time, for the type that draws the most power
_MOST_QUEUED = 32
_DIGEST_SIZE = 4096  # enough tiles to reach every multiprocessor
_EXACT_SIZE = 128  # sums of this many of -1, 0 and 1 are exact even in bf16
# The inputs' scales, which keep every product within its type's range.
_SCALES = {"fp16": (1, 0.05, 4), "fp8": (1, 0.25, 16)}
_WIDE_SCALES = (1, 1e-9, 1e9)
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Case(NamedTuple):
    dtype: str
    scale: float
    size: int


class Burn:
    def __init__(self, device: TorchDevice, seed: int) -> None:
        self._device = device
        self._seed = seed
        self._digests: dict[Case, int] = {}
        self.wrong = 0

    def check_exact(self, dtype: str) -> None:
        generator = torch.Generator().manual_seed(self._seed)
        left, right = torch.randint(-1, 2, (2, _EXACT_SIZE, _EXACT_SIZE), generator=generator)
        known = (left[:, :, None] * right[None]).sum(1)  # without a matrix product, which is what is in doubt
        on_device = (each.float().to(self._device.torch) for each in (left, right))
        result = product(next(on_device), next(on_device), dtype)()
        self.wrong += bool((result != known.to(result.device, result.dtype)).any().item())

    def digest(self, case: Case) -> int:
        return self._digest_of(self._product(case)())

    def load(self, case: Case, seconds: float) -> float:
        """Repeats one product for about that long. Returns its TFLOP/s, without the time that the checks take."""
        deadline = time.monotonic() + seconds
        multiply = self._product(case)
        first = _bits(result := multiply()).clone()
        digest = self._digest_of(result)
        self.wrong += self._digests.setdefault(case, digest) != digest
        calls, total_us, queued = 0, 0.0, 1
        while not calls or time.monotonic() < deadline:
            marks, differing = [], torch.zeros((), dtype=torch.int64, device=self._device.torch)
            for _ in range(queued):
                start = stopwatch.now(self._device)
                result = multiply()
                marks.append((start, stopwatch.now(self._device)))
                differing += (_bits(result) != first).any()
            self._device.synchronize()
            self.wrong += int(differing.item())
            calls, total_us = calls + queued, total_us + sum(itertools.starmap(stopwatch.elapsed_us, marks))
            left_us = 1e6 * (deadline - time.monotonic())
            queued = min(_MOST_QUEUED, max(1, int(left_us * calls / total_us)))
        return 2 * case.size**3 * calls / total_us / 1e6

    def _product(self, case: Case) -> Callable[[], torch.Tensor]:
        torch.manual_seed(self._seed)
        # fp64 inputs are drawn as such, so that all their mantissa bits are in use.
        drawn = torch.float64 if case.dtype == "fp64" else torch.float32
        left, right = (torch.randn(case.size, case.size, dtype=drawn, device=self._device.torch) for _ in range(2))
        return product(left.mul_(case.scale), right.mul_(case.scale), case.dtype)

    def _digest_of(self, result: torch.Tensor) -> int:
        """Each element is weighted by an odd number of its own, so a change of any one bit changes the sum."""
        self.wrong += bool((~torch.isfinite(result)).any().item())
        weights = distinct_words(result.numel(), 0, result.device).bitwise_or_(1)
        return int(weights.mul_(_bits(result).flatten()).sum().item()) % 2**64


def _bits(result: torch.Tensor) -> torch.Tensor:
    return result.view(_INTEGERS[result.element_size()])


def _scales(dtype: str) -> tuple[float, ...]:
    return _SCALES.get(dtype, _WIDE_SCALES)


def run(job: WorkerContext, options: BurnOptions) -> None:
    device = TorchDevice(job)
    dtypes = types_of(device, DTYPES)
    main = next(dtype for dtype in ("bf16", "fp16", "fp32") if dtype in dtypes)
    others = [dtype for dtype in dtypes if dtype != main]
    burn = Burn(device, options.seed)
    job.phase("computing digests")
    _report_digests(job, burn, dtypes, min(options.size, _DIGEST_SIZE))
    job.phase("burning")
    cycle_s, begun = min(_LONGEST_CYCLE_S, options.seconds / _CYCLES), time.monotonic()
    for cycle in itertools.count():
        for dtype in dtypes:
            burn.check_exact(dtype)
        # The main type keeps one scale, so that a change in its rate comes from the device alone.
        tflops = burn.load(Case(main, 1, options.size), _MAIN_SHARE * cycle_s)
        for dtype in others:
            scale = _scales(dtype)[cycle % len(_scales(dtype))]
            burn.load(Case(dtype, scale, options.size), (1 - _MAIN_SHARE) * cycle_s / len(others))
        progress = min(1.0, (time.monotonic() - begun) / options.seconds)
        job.metric("burn_tflops", tflops, dtype=main)
        job.metric("wrong_results", burn.wrong, progress=math.floor(1e4 * progress) / 1e4)
        if progress == 1:
            return


def _report_digests(job: WorkerContext, burn: Burn, dtypes: list[str], size: int) -> None:
    # A CPU's order of summation depends on its number of threads, which may differ from slot to slot.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for dtype in dtypes:
        for scale in _scales(dtype):
            case = Case(dtype, scale, size)
            digest = burn.digest(case)
            burn.wrong += burn.digest(case) != digest
            job.emit(Checksum(check=f"the {dtype} product at scale {scale:g}", digest=f"{digest:016x}"))
    torch.set_num_threads(threads)
