"""Every bundled entry as a GPU job at full size, on tensors with no data. A new suite is found by itself."""

import json

import pytest
import torch
import torch.distributed as dist

from tests.fake_cuda.doubles import FakeGpu
from tests.fake_cuda.jobs import gpu_jobs, run_on_fake_gpu, shortened, suite_of
from tests.harness import ROOT
from workbench.catalog import WORKLOADS
from workbench.protocol.events import Collective, Note, Observation
from workbench.suite.loading import load_suite
from workbench_agent.worker.context import Failure, Skip
from workbench_agent.worker.device import TorchDevice


def distinct_jobs():
    """Entries that do the same work share one run, with one device and with several."""
    jobs = {}
    suites = [
        load_suite(str(path)) for path in (*sorted(ROOT.glob("configs/*.yaml")), ROOT / "tests/milabench_2026.yaml")
    ]
    for suite in suites:
        for spec in map(shortened, gpu_jobs(suite)):
            work = spec.work.definition, json.dumps(spec.work.options, sort_keys=True), spec.ngpu > 1
            jobs.setdefault(work, pytest.param(spec, id=f"{suite.name}-{spec.bench}-{spec.ngpu}"))
    return list(jobs.values())


T4 = FakeGpu("Tesla T4", 15 * 2**30, (7, 5))
JOBS = distinct_jobs()


def job_of(definition):
    return next(job.values[0] for job in JOBS if job.values[0].work.definition == definition)


@pytest.mark.parametrize("spec", JOBS)
def test_an_entry_takes_its_steps_on_a_gpu(spec):
    assert any(isinstance(event, Observation) for event in run_on_fake_gpu(spec))


def test_every_workload_is_in_a_suite_and_so_among_them():
    assert {job.values[0].work.definition for job in JOBS} == set(WORKLOADS) - {"storage"}  # which uses no GPU


def batch_on_the_cpu(device):
    torch.nn.Linear(4, 4).to(device.torch)(torch.ones(2, 4))


def model_on_the_cpu(device):
    torch.nn.Conv2d(3, 4, 1)(torch.ones(2, 3, 8, 8, device=device.torch))


def on_the_cpu_after_the_backward_pass(device):
    weight = torch.ones(4, device=device.torch, requires_grad=True)
    weight.sum().backward()
    weight.grad.add_(torch.ones(4))


def on_another_gpu(device):
    torch.ones(4, device=device.torch) + torch.ones(4, device="cuda:0")


def collective_of_a_cpu_tensor(device):
    device.join_ranks()
    dist.all_reduce(torch.ones(4))


@pytest.mark.parametrize(
    "mistake",
    [
        batch_on_the_cpu,
        model_on_the_cpu,
        on_the_cpu_after_the_backward_pass,
        on_another_gpu,
        collective_of_a_cpu_tensor,
    ],
)
def test_a_tensor_on_the_wrong_device_fails(mistake):
    with pytest.raises(RuntimeError, match=r"(?i)device|rank's GPU"):
        run_on_fake_gpu(job_of("collectives"), lambda job, _: mistake(TorchDevice(job)))


def test_a_workload_that_never_uses_the_gpu_fails():
    with pytest.raises(AssertionError, match="nothing ran on the device"):
        run_on_fake_gpu(job_of("collectives"), lambda *_: torch.ones(4).sum())


def test_a_gpu_without_bf16_skips_it_and_one_without_kernels_fails():
    spec = job_of("collectives")
    with pytest.raises(Skip, match="no bf16"):
        run_on_fake_gpu(spec, lambda job, _: TorchDevice(job).use_precision("bf16"), T4)
    with pytest.raises(Failure, match=r"no kernels for this GPU \(compute capability 7.0\)"):
        run_on_fake_gpu(spec, gpu=T4._replace(capability=(7, 0)))


def test_an_old_gpu_moves_fp8_but_does_not_reduce_it():
    argv = {"--collective": "all_reduce,all_gather", "--datatype": "f8e4m3", "--maxbytes": "1M"}
    spec = next(gpu_jobs(suite_of("x", {"definition": "collectives", "argv": argv})))
    events = run_on_fake_gpu(shortened(spec), gpu=T4)
    assert [event.op for event in events if isinstance(event, Collective)] == ["all_gather"]
    assert any("reduces FP8 only" in event.message for event in events if isinstance(event, Note))
