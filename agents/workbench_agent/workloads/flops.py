"""The TFLOP/s of a run of matrix products, as milabench's `flops` reports it."""

import torch

from workbench.catalog.flops import FlopsOptions
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.hardware.gemm import product, supported_types


def run(job: WorkerContext, options: FlopsOptions) -> None:
    device = TorchDevice(job)
    precision = options.precision
    if device.is_cuda:
        [precision] = supported_types(job, device, (precision,))
    elif precision != "fp32":
        job.note(f"On a CPU, {precision} runs as fp32.", changes_work=True)
        precision = "fp32"
    # Random data, where the original multiplies by an identity matrix, whose zeros draw less power.
    left, right = (torch.randn(rows, options.n, device=device.torch) for rows in (options.m, options.n))
    multiply = product(left, right, precision)
    products = 2 * options.number

    def steps() -> Steps:
        while True:
            for _ in range(products):
                multiply()
            yield Step(products * 2 * options.m * options.n**2 / 1e12, None)

    measure(job, steps(), device.synchronize, unit="TFLOP/s")
