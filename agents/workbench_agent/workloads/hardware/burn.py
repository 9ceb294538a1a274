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
_MOST_ATTEMPTS = 3
_DIGEST_SIZE = 4096  # enough tiles to reach every multiprocessor
_EXACT_SIZE = 128  # sums of this many of -1, 0 and 1 are exact even in bf16
# The inputs' scales, which keep every product within its type's range.
_SCALES = {"fp16": (1, 0.05, 4), "fp8": (1, 0.25, 16)}
_WIDE_SCALES = (1, 1e-9, 1e9)


class BurnCase(NamedTuple):
    dtype: str
    scale: float
    size: int


class Burn:
    """Counts the wrong results of one device."""

    def __init__(self, device: TorchDevice, seed: int) -> None:
        self._device = device
        self._seed = seed
        self._digests: dict[BurnCase, int] = {}
        self.wrong = 0
        generator = torch.Generator().manual_seed(seed)
        left, right = torch.randint(-1, 2, (2, _EXACT_SIZE, _EXACT_SIZE), generator=generator)
        known = (left[:, :, None] * right[None]).sum(1)  # without a matrix product, which is what is in doubt
        self._exact = [each.float().to(device.torch) for each in (left, right, known)]

    def check_exact(self, dtype: str, size: int) -> None:
        """The small case is repeated over a result of about this size, so that every multiprocessor has a part."""
        left, right, known = self._exact
        tiles = max(1, size // _EXACT_SIZE)
        result = product(left.repeat(tiles, 1), right.repeat(1, tiles), dtype)()
        self.wrong += bool((result != known.to(result.dtype).repeat(tiles, tiles)).any().item())

    def digest(self, case: BurnCase) -> int:
        self._confirmed_result(case, self._product(case))
        return self._digests.pop(case)

    def load(self, case: BurnCase, seconds: float) -> float:
        """Repeats one product for about that long. Returns its TFLOP/s, without the time that the checks take."""
        deadline = time.monotonic() + seconds
        multiply = self._product(case)
        expected = _words(self._confirmed_result(case, multiply)).clone()
        calls, total_us, queued = 0, 0.0, 1
        while not calls or time.monotonic() < deadline:
            marks, differing = [], torch.zeros((), dtype=torch.int64, device=self._device.torch)
            for _ in range(queued):
                start = stopwatch.now(self._device)
                result = multiply()
                marks.append((start, stopwatch.now(self._device)))
                differing += (_words(result) != expected).any()
            self._device.synchronize()
            self.wrong += int(differing.item())
            calls, total_us = calls + queued, total_us + sum(itertools.starmap(stopwatch.elapsed_us, marks))
            left_us = 1e6 * (deadline - time.monotonic())
            queued = min(_MOST_QUEUED, max(1, int(left_us * calls / total_us)))
        return 2 * case.size**3 * calls / total_us / 1e6

    def _product(self, case: BurnCase) -> Callable[[], torch.Tensor]:
        torch.manual_seed(self._seed)
        # fp64 inputs are drawn as such, so that all their mantissa bits are in use.
        drawn = torch.float64 if case.dtype == "fp64" else torch.float32
        left, right = (torch.randn(case.size, case.size, dtype=drawn, device=self._device.torch) for _ in range(2))
        return product(left.mul_(case.scale), right.mul_(case.scale), case.dtype)

    def _confirmed_result(self, case: BurnCase, multiply: Callable[[], torch.Tensor]) -> torch.Tensor:
        """One that the device has given twice. If a wrong one were kept, all the right ones would count as wrong."""
        seen = {self._digests[case]} if case in self._digests else set()
        for _ in range(_MOST_ATTEMPTS):
            result = multiply()
            digest = self._digests[case] = _digest_of(result)
            if digest in seen:
                break
            seen.add(digest)
        self.wrong += len(seen) - 1 + bool((~torch.isfinite(result)).any().item())
        return result


def _digest_of(result: torch.Tensor) -> int:
    """Each word is weighted by an odd number of its own, so a change of any one bit changes the sum."""
    words = _words(result)
    weights = distinct_words(len(words), 0, result.device).bitwise_or_(1)
    # A product carries bits only upwards, so without the shifted copy two changed sign bits would cancel.
    return int(weights.mul_(words ^ ((words >> 32) & 0xFFFFFFFF)).sum().item()) % 2**64


def _words(result: torch.Tensor) -> torch.Tensor:
    return result.flatten().view(torch.int64)


def _scales(dtype: str) -> tuple[float, ...]:
    return _SCALES.get(dtype, _WIDE_SCALES)


def run(job: WorkerContext, options: BurnOptions) -> None:
    device = TorchDevice(job)
    dtypes = types_of(device, DTYPES)
    main = next(dtype for dtype in ("bf16", "fp16", "fp32") if dtype in dtypes)
    others = [dtype for dtype in dtypes if dtype != main]
    burn = Burn(device, options.seed)
    job.phase("computing digests")
    checked_size = min(options.size, _DIGEST_SIZE)
    _report_digests(job, burn, dtypes, checked_size)
    job.phase("burning")
    cycle_s, begun = min(_LONGEST_CYCLE_S, options.seconds / _CYCLES), time.monotonic()
    for cycle in itertools.count():
        for dtype in dtypes:
            burn.check_exact(dtype, checked_size)
        # The main type keeps one scale, so that a change in its rate comes from the device alone.
        tflops = burn.load(BurnCase(main, 1, options.size), _MAIN_SHARE * cycle_s)
        for dtype in others:
            scale = _scales(dtype)[cycle % len(_scales(dtype))]
            burn.load(BurnCase(dtype, scale, options.size), (1 - _MAIN_SHARE) * cycle_s / len(others))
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
            digest = burn.digest(BurnCase(dtype, scale, size))
            job.emit(Checksum(check=f"the {dtype} product at scale {scale:g}", digest=f"{digest:016x}"))
    torch.set_num_threads(threads)
