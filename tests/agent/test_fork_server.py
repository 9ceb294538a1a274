"""torch is imported once for a run's jobs, and each job still has a process of its own."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.harness import Bench, alive, wait_for

# Each worker says what it starts with, and then leaves behind what its benchmark's name says.
SPY = """
import json, os, subprocess, sys, time

def in_each_worker():
    import torch

    bench = json.loads(os.environ["WORKBENCH_ORDER"])["bench"]
    seen = {"pid": os.getpid(), "server": os.getppid(), "job": os.environ["TORCHELASTIC_RUN_ID"]}
    seen |= {"left": os.environ.get("LEFT"), "own": os.environ.get("OWN"), "dtype": str(torch.get_default_dtype())}
    seen["orphans"] = [pid for pid in open("orphans").read().split() if os.path.exists(f"/proc/{pid}")]
    print(json.dumps(seen), flush=True)
    if bench == "untidy":
        os.environ["LEFT"] = "behind"
        torch.set_default_dtype(torch.float64)
        print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, file=open("orphans", "a"), flush=True)
    if bench == "killed":
        print("its last words", end="", file=sys.stderr, flush=True)
        os.kill(os.getpid(), 9)
    if bench == "hangs":
        time.sleep(600)

if "workbench_agent.worker" in sys.orig_argv and "workbench_agent.jobs.reaper" not in sys.orig_argv:
    os.register_at_fork(after_in_child=in_each_worker)
"""


def gemm(dtype="fp32", **keys):
    argv = {"--size": 16, "--seconds": 0.01, "--warmup-seconds": 0.01, "--dtype": dtype}
    return {"definition": "gemm", "argv": argv, **keys}


@pytest.fixture(scope="module")
def ran(tmp_path_factory, cache_home):
    with closing(Bench(tmp_path_factory.mktemp("forks"), cache_home)) as bench:
        (bench.folder / "sitecustomize.py").write_text(SPY)
        (bench.folder / "orphans").touch()
        agent = bench.agent("a", env={"PYTHONPATH": str(bench.folder)})
        idle = {child.pid for child in psutil.Process(agent.popen.pid).children(recursive=True)}
        suite = bench.suite(
            untidy=gemm(),
            killed=gemm(),
            skipped=gemm("fp8"),
            after=gemm(),
            other_env=gemm(env={"OWN": "value"}),
            hangs=gemm(max_duration=1),
            last=gemm(env={"OWN": "value"}),
        )
        run = bench.run("run", suite, "--nodes", agent.address, "--json")
        run.seen = {log["bench"]: json.loads(log["message"]) for log in run.events("log", stream="stdout")}
        run.left = lambda: {child.pid for child in psutil.Process(agent.popen.pid).children(recursive=True)} - idle
        yield run


def test_jobs_share_one_import_and_nothing_else(ran):
    jobs = [ran.seen[name] for name in ("untidy", "killed", "skipped", "after", "hangs")]
    assert len({job["server"] for job in jobs}) == 1
    assert len({job["pid"] for job in jobs}) == len({job["job"] for job in jobs}) == len(jobs)
    assert {(job["left"], job["own"], job["dtype"], *job["orphans"]) for job in jobs} == {(None, None, "torch.float32")}


def test_an_entrys_own_variables_are_there_before_torch_is_imported(ran):
    assert ran.seen["other_env"]["own"] == "value"
    assert ran.seen["last"]["server"] == ran.seen["other_env"]["server"] != ran.seen["after"]["server"]


def test_each_job_has_its_own_outcome(ran):
    results = ran.report["benchmarks"]
    bad = {name: result["status"] for name, result in results.items() if result["status"] != "ok"}
    assert bad == {"killed": "failed", "skipped": "skipped", "hangs": "timeout"}
    assert results["killed"]["message"].startswith("It was killed by SIGKILL")
    assert results["killed"]["message"].endswith("\nits last words")
    assert results["skipped"]["message"].startswith("This CPU has no units for fp8")


def test_a_standing_agent_keeps_no_process_after_the_run(ran):
    wait_for(lambda: not ran.left(), "the fork servers to go")
    assert not any(alive(job[process]) for job in ran.seen.values() for process in ("pid", "server"))


@pytest.mark.parametrize(("answer", "forks"), [(3, True), (0, False)], ids=["loaded", "started"])
def test_once_cuda_has_started_no_worker_is_forked(bench, answer, forks):
    """A stand-in for the driver gives its answer from before cuInit, or from after it."""
    compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
    source = f"int cuDeviceGetCount(int *count) {{ return {answer}; }}"
    build = [compiler, "-shared", "-Wl,-soname,libcuda.so.1", "-o", bench.folder / "driver.so", "-xc", "-"]
    subprocess.run(build, input=source, text=True, check=True)
    script = (
        "import ctypes, os; from workbench_agent.worker.fork_server import run_in_fork\n"
        "ctypes.CDLL('./driver.so'); own = os.getpid()\n"
        "if not run_in_fork([]): print(os.getpid() != own)"
    )
    env = {"WORKBENCH_FORK_SERVER": "1", "WORKBENCH_EVENTS_FD": "2"}
    assert bench.spawn(sys.executable, "-c", script, env=env).finish().stdout.split() == [str(forks)]
