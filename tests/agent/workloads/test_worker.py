"""The worker as the agent sees it: a process, its events, its exit code and the last line of its stderr."""

import pytest

from workbench.protocol.events import Note, Phase, Rate
from workbench.protocol.jobs import EXIT_FAILED, EXIT_OUT_OF_MEMORY, EXIT_SKIPPED, ObservationWindows, WorkloadSpec
from workbench_agent.worker.device import explain_cuda_start

UNEXPECTED = "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before?"
# Linux may grant any allocation and kill the process later. Under a limit it refuses, as a GPU does.
LIMITED = ("sh", "-c", 'ulimit -d 8000000 && exec "$@"', "sh")


def test_a_smoke_run_trains_and_ends_by_itself_saying_that_fp16_became_fp32(workers, tmp_path):
    options = {"model": "squeezenet1_1", "batch_size": 256, "precision": "tf32-fp16"}
    windows = ObservationWindows(interval_steps=1, skip=1, stop=2)
    (outcome,) = workers(WorkloadSpec(definition="torchvision", options=options, windows=windows, smoke=True))
    assert outcome.code == 0
    assert isinstance(outcome.events[0], Phase)
    assert [rate.rate > 0 and 0 < rate.loss < 100 for rate in outcome.of(Rate)] == [True] * 3
    assert outcome.of(Note) == [Note(message="On a CPU, tf32-fp16 runs as fp32.", changes_work=True)]
    assert len(list(tmp_path.glob("cache/**/*.jpg"))) == 32


def test_a_gpu_job_never_falls_back_to_the_cpu(workers):
    (outcome,) = workers(WorkloadSpec(definition="ticks"), on_cpu=False)
    assert outcome.code == EXIT_FAILED
    assert "CUDA" in outcome.reason
    assert "install" in outcome.reason
    assert outcome.events == outcome.of(Phase)


def test_out_of_memory_suggests_the_override(workers):
    (outcome,) = workers(WorkloadSpec(definition="ticks", options={"batch_sizes": [2**26]}), launcher=LIMITED)
    assert outcome.code == EXIT_OUT_OF_MEMORY
    assert outcome.reason.endswith(f"--set b.argv.--batch-sizes={2**25}")


def test_out_of_memory_later_in_a_sweep_leaves_the_earlier_points(workers):
    options = {"batch_sizes": [2, 2**26, 2**27], "ticks": 2, "window": 2, "threads": 1}
    (outcome,) = workers(WorkloadSpec(definition="ticks", options=options), launcher=LIMITED)
    assert outcome.code == 0
    assert [event.B for event in outcome.events if event.kind == "ticks"] == [2]
    assert f"Out of memory at B = {2**26}" in outcome.of(Note)[0].message


def test_a_job_from_another_version_says_so(workers):
    (unknown,) = workers(WorkloadSpec(definition="os"))
    (newer,) = workers(WorkloadSpec(definition="ticks", options={"novelty": 1}))
    assert (unknown.code, newer.code) == (EXIT_SKIPPED, EXIT_FAILED)
    assert "same version" in unknown.reason
    assert "novelty" in newer.reason


def test_without_its_extra_a_workload_is_skipped_with_the_remedy(workers, tmp_path):
    (tmp_path / "stable_baselines3.py").write_text("raise ModuleNotFoundError(name='stable_baselines3')")
    work = WorkloadSpec(definition="stable_baselines3", options={"algo": "ppo", "env": "HalfCheetahBulletEnv-v0"})
    (outcome,) = workers(work, launcher=("env", f"PYTHONPATH={tmp_path}"))
    assert outcome.code == EXIT_SKIPPED
    assert outcome.reason.endswith("pip install '.[rl]'")


@pytest.mark.parametrize(
    ("error", "quoted", "remedy"),
    [
        (
            f"{UNEXPECTED} Error 802: system not yet initialized",
            "(Error 802: system not yet initialized)",
            "Fabric Manager",
        ),
        (f"{UNEXPECTED} Error 803: system has unsupported display driver", "(Error 803: system has", "reboot"),
        ("The NVIDIA driver on your system is too old (found version 12020). Please", "12020", "install a driver"),
        ("No CUDA GPUs are available", "(No CUDA GPUs are available)", "nvidia-smi"),
    ],
)
def test_cuda_that_will_not_start_is_quoted_with_the_remedy_for_that_cause(error, quoted, remedy):
    message = explain_cuda_start(error)
    assert quoted in message
    assert remedy in message
    assert ("install a driver" in message) == ("too old" in error)
