"""A CPU job must end as out of memory before the machine does."""

import dataclasses
import importlib
import io
import itertools
import statistics
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest
import torch

from benchmarks.gpu_memory import points
from tests.fake_cuda.jobs import gpu_jobs, suite_of
from tests.harness import shared
from workbench.catalog import WORKLOADS
from workbench.catalog.huggingface import HuggingfaceOptions
from workbench.catalog.llm import LlmOptions
from workbench.catalog.opt import OptOptions
from workbench.protocol.jobs import EXIT_OUT_OF_MEMORY
from workbench.suite.loading import load_suite
from workbench.suite.planning import plan
from workbench_agent.worker.context import OutOfMemory, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.budget import MemoryBudget
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, estimate_memory
from workbench_agent.worker.memory.host_limit import HostMemoryLimit
from workbench_agent.workloads.llm import training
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


@pytest.mark.parametrize(("method", "recomputed"), [("lora", None), ("full", None), ("lora", 1)])
def test_the_estimate_of_a_language_model_covers_what_its_steps_really_allocate(inline, method, recomputed):
    sizes = {"layers": 4, "width": 128, "vocabulary": 1024, "batch_size": 8, "sequence_length": 64}
    options = LlmOptions(model="llama-3.1-8b", method=method, recomputed_layers=recomputed, **sizes)

    def train(job):
        trainer = training.Trainer(options, TorchDevice(job), sharded=False)
        for _ in range(2):
            trainer.step()

    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        inline(train)
    changes = sorted((each.start_ns(), each.nbytes()) for each in profile.kineto_results.events() if each.nbytes())
    peak_bytes = max(itertools.accumulate(change for _, change in changes))
    assert 0.97 < sum(training.estimate(options, JobDevice(on_gpu=False, ranks=1))) / peak_bytes < 1.35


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


def on_gpu(argv, gib, definition="llm"):
    """Runs the check alone, as the job would on a GPU of this size."""
    spec = next(gpu_jobs(suite_of("b", {"definition": definition, "argv": argv})))
    module = importlib.import_module(f"workbench_agent.workloads.{WORKLOADS[definition].module}")
    job = WorkerContext(spec, 0, 0, io.BytesIO())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gib * GIB))
        check_memory(job, msgspec.convert(spec.work.options, WORKLOADS[definition].options), module.estimate)
    return job.events.getvalue().decode()


LORA = {"--model": "llama-3.1-8b", "--method": "lora"}


def test_what_cannot_fit_a_gpu_is_refused_with_a_setting_that_fits():
    with pytest.raises(
        OutOfMemory, match=r"before starting.*this one has 40.0; try --set b.argv.--batch-size="
    ) as caught:
        on_gpu(LORA | {"--batch-size": 256}, 40)
    assert "may run out" not in on_gpu(LORA | {"--batch-size": str(caught.value).rpartition("=")[2]}, 40)
    with pytest.raises(OutOfMemory, match=r"try --set b.argv.--model=llama-3.1-8b$"):
        on_gpu({"--model": "llama-3.1-70b"}, 80)


def test_an_estimate_that_may_be_wrong_warns_and_does_not_refuse():
    assert "It may run out of memory" in on_gpu(LORA | {"--batch-size": 48}, 40)


@pytest.mark.parametrize("gib", [15, 22.5, 39.5, 79.2, 179])
def test_the_model_that_the_llm_suite_picks_fits_by_the_estimate(gib, caplog):
    for entry in load_suite("llm", select="train-gpu,generate-64").entries:
        if entry.selected:
            options = plan(entry.name, entry.config, on_cpu=False, smoke=False, gpu_bytes=int(gib * GIB)).work.options
            argv = {f"--{name}": value for name, value in options.items() if value}
            assert "may run out" not in on_gpu(argv, gib, entry.definition)
    assert "estimate" not in caplog.text


def test_the_estimate_is_near_the_peaks_of_real_gpus():
    """`python -m benchmarks.gpu_memory` compares every entry."""
    suite = load_suite(str(shared("milabench/suite-2026/standard.yaml")))
    [entry] = (each for each in suite.entries if each.name == "llm-full-mp-gpus")
    errors = [abs(point.error) for point in points(entry, shared("milabench/scaling"))]
    assert len(errors) == 7
    assert statistics.median(errors) < 0.2
