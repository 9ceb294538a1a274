"""Training on two real ranks over Gloo."""

import sys

import pytest

from workbench.protocol.events import Rate
from workbench.protocol.jobs import ObservationWindows, WorkloadSpec

# Makes every step last a second on rank 0's clock, so that a rate is the items of one step.
STEADY = """
import runpy, sys
from workbench_agent.worker import step_timing
class Steady(step_timing.StepWindows):
    def __init__(self, windows, synchronize):
        self.now = 0
        super().__init__(windows, synchronize, lambda: self.now)
    def finish(self, step):
        self.now += 1
        return super().finish(step)
step_timing.StepWindows = Steady
runpy.run_module(sys.argv[-1], run_name="__main__")
"""
# Rank 1 takes longer over its model than the ranks may take to join.
SLOW_TO_BUILD = """
import datetime, os, runpy, sys, time
import torch.distributed as dist
from workbench_agent.worker import device
import workbench_agent.workloads.collectives.sweep
store = dist.FileStore(os.environ["MEETING"], 2)
store.set(os.environ["RANK"], "loaded")
store.wait(["0", "1"])
device.JOIN_TIMEOUT, join = datetime.timedelta(seconds=3), device.TorchDevice.join_ranks
device.TorchDevice.join_ranks = lambda self: (join(self), time.sleep(4 * dist.get_rank()))
runpy.run_module(sys.argv[-1], run_name="__main__")
"""
OPT = {"model_name": "facebook/opt-6.7b", "per_gpu_batch_size": 2, "gradient_accumulation_steps": 2}


@pytest.mark.parametrize(
    ("definition", "options", "items"),
    [
        ("timm", {"model": "test_resnet", "workers": 0, "epochs": 10**6}, 2 * 2),
        ("accelerate_opt", OPT | {"use_deepspeed": True}, 2 * 2 * 2),
    ],
    ids=["ddp", "fsdp"],
)
def test_ranks_stop_together_by_rank_0s_clock_and_the_rate_is_the_whole_jobs(workers, definition, options, items):
    work = WorkloadSpec(definition=definition, options=options, windows=ObservationWindows(skip=1, stop=1), smoke=True)
    first, second = workers(work, ranks=2, launcher=(sys.executable, "-c", STEADY))
    assert (first.code, second.code) == (0, 0), (first.reason, second.reason)
    assert [rate.rate for rate in first.of(Rate)] == [items] * 2
    assert second.events == []


def test_the_timeout_for_joining_does_not_govern_later_collectives(workers, tmp_path):
    script = SLOW_TO_BUILD.replace('os.environ["MEETING"]', repr(str(tmp_path / "meeting")))
    work = WorkloadSpec(definition="collectives", options={"maxbytes": 1024, "minbytes": 1024}, smoke=True)
    first, second = workers(work, ranks=2, launcher=(sys.executable, "-c", script))
    assert (first.code, second.code) == (0, 0), (first.reason, second.reason)
