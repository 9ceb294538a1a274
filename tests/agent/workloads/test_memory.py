"""A CPU job must end as out of memory before the machine does."""

import dataclasses
import subprocess
import sys

import pytest
import torch

from workbench.catalog.huggingface import HuggingfaceOptions
from workbench.catalog.opt import OptOptions
from workbench.protocol.jobs import EXIT_OUT_OF_MEMORY
from workbench_agent.worker.context import OutOfMemory
from workbench_agent.worker.memory.budget import MemoryBudget
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, estimate_memory
from workbench_agent.worker.memory.host_limit import HostMemoryLimit
from workbench_agent.workloads.training import accelerate_opt, huggingface

GIB = 2**30


def machine(root, available_gib=90, **files):
    files["proc/meminfo"] = f"MemTotal: {100 * 2**20} kB\nMemAvailable: {available_gib * 2**20} kB\nSwapFree: 99 kB\n"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "draft").write_text(str(text))
        (root / "draft").replace(root / name)
    return root


def test_without_a_cgroup_the_room_is_what_is_available_less_a_reserve(tmp_path):
    assert HostMemoryLimit(machine(tmp_path)).left_bytes() == 88 * GIB


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": 20 * GIB,
            "sys/fs/cgroup/job/memory.current": 12 * GIB,
            "sys/fs/cgroup/job/memory.stat": f"anon 1\nactive_file {GIB}\ninactive_file {2 * GIB}\n",
        },
        {
            "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/not-mounted\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 20 * GIB,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 12 * GIB,
            "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {3 * GIB}\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_cgroup_above_us_limits_the_room_and_its_file_cache_is_free(tmp_path, files):
    assert HostMemoryLimit(machine(tmp_path, **files)).left_bytes() == (20 - 12 + 3 - 1) * GIB


def test_the_guard_ends_the_process_when_the_room_is_gone(tmp_path):
    script = (
        "import pathlib, sys; from workbench_agent.worker.memory.host_limit import HostMemoryLimit;"
        "HostMemoryLimit(pathlib.Path(sys.argv[1])).guard('No room.'); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, machine(tmp_path, available_gib=3)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        machine(tmp_path, available_gib=1)
        assert (process.wait(), process.stderr.read().strip()) == (EXIT_OUT_OF_MEMORY, b"No room.")


def test_an_estimate_counts_what_backward_keeps_and_not_what_is_freed():
    def layers():
        return torch.nn.Sequential(*(layer for _ in range(50) for layer in (torch.nn.Linear(8, 8), torch.nn.Tanh())))

    footprint = estimate_memory(layers, lambda model: model(torch.empty(GIB, 8, device=META)).sum(), copies=4)
    assert footprint.model_bytes == 50 * 72 * 4 * 4
    assert 51 <= footprint.step_bytes / (32 * GIB) <= 54


def refusal(inline, budget, function):
    with pytest.raises(OutOfMemory) as caught:
        inline(lambda job: function(dataclasses.replace(job, budget=budget)))
    return str(caught.value)


def test_jobs_that_run_at_once_share_the_room_and_the_suggested_batch_fits(inline):
    def estimate(options, _):
        inputs = torch.empty(options.batch_size, 2**28, 1, device=META)
        return estimate_memory(lambda: torch.nn.Linear(1, 1), lambda model: model(inputs).sum(), 4)

    def check(job, batch=1000):
        check_memory(job, HuggingfaceOptions(model="T5", batch_size=batch), estimate)

    inline(lambda job: check(dataclasses.replace(job, budget=MemoryBudget(4000 * GIB, 1))))
    shared = MemoryBudget(4000 * GIB, 4)
    message = refusal(inline, shared, check)
    assert "in each of 4 processes, and 4,000.0 GiB is available; try --smoke, or --set b.argv.--batch-size=" in message
    inline(lambda job: check(dataclasses.replace(job, budget=shared), int(message.rpartition("=")[2])))


def test_a_full_size_entry_is_refused_with_a_batch_only_if_one_would_help(inline):
    budget = MemoryBudget(8 * GIB, 1)
    reformer = HuggingfaceOptions(model="Reformer", batch_size=64)
    assert "--set b.argv.--batch-size=" in refusal(inline, budget, lambda job: huggingface.run(job, reformer))
    opt = OptOptions(model_name="facebook/opt-1.3b")
    assert refusal(inline, budget, lambda job: accelerate_opt.run(job, opt)).endswith("try --smoke")
