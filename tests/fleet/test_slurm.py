import os
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.harness import BIN, ROOT, assert_refused, free_port, steady, wait_for
from tests.standin.driver import StandIn, build
from workbench.fleet.launch.slurm import gpus_by_node


@pytest.fixture
def slurm(bench):
    """A real Slurm of two nodes, both on this machine."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = {name: shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "salloc")}
    if not all(programs.values()) or os.geteuid() != 0:
        pytest.skip("needs root, and munge, slurmctld, slurmd and slurm-client")
    # Its sockets' paths must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        home = Path(name)
        home.chmod(0o755)
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmUser": "root",
            "AuthInfo": f"socket={home}/munge",
            "StateSaveLocation": home / "state",
            "SlurmdSpoolDir": home / "spool-%n",
            "SlurmctldPidFile": home / "ctld.pid",
            "SlurmdPidFile": home / "%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SlurmdParameters": "config_overrides",
            "SelectType": "select/cons_tres",
            "GresTypes": "gpu",
            "Prolog": home / "prolog",
            "Epilog": home / "epilog",
        }
        lines = [
            *(f"{key}={value}" for key, value in settings.items()),
            *(f"NodeName=gpu-0{n} NodeAddr=127.0.0.{n} Port={free_port()} CPUs=4 Gres=gpu:big:4" for n in (1, 2)),
            "PartitionName=all Nodes=ALL Default=YES State=UP",
        ]
        for script in ("prolog", "epilog"):
            (home / script).write_text("#!/bin/sh\n")
            (home / script).chmod(0o755)
        (home / "slurm.conf").write_text("\n".join(lines) + "\n")
        for index in range(4):  # Slurm counts device files. Nothing opens these.
            os.mknod(home / f"nvidia{index}", 0o600 | stat.S_IFCHR, os.makedev(1, 3))
        (home / "gres.conf").write_text(f"Name=gpu Type=big File={home}/nvidia[0-3]\n")
        bench.env["SLURM_CONF"] = str(home / "slurm.conf")
        files = (
            f"--{flag}={home}/munge{end}"
            for flag, end in {"socket": "", "key-file": ".key", "pid-file": ".pid", "seed-file": ".seed"}.items()
        )
        bench.spawn(programs["munged"], "--foreground", "--force", *files)
        wait_for((home / "munge").exists, "munged")
        bench.spawn(programs["slurmctld"], "-D")
        for node in ("gpu-01", "gpu-02"):
            bench.spawn(programs["slurmd"], "-D", "-N", node)
        sinfo = {"args": ["sinfo", "-h", "-o", "%t"], "env": bench.env, "capture_output": True, "text": True}
        wait_for(lambda: subprocess.run(**sinfo).stdout.strip() == "idle", "the node")
        yield home
        bench.close()


@pytest.mark.usefixtures("slurm")
def test_inside_an_allocation_the_nodes_come_from_slurm(bench):
    suite = bench.suite(x=steady("--show", "SLURM_STEP_ID"))
    allocation = ("salloc", "--quiet", "--nodes=1", "--ntasks=2")
    run = bench.spawn(
        *allocation, BIN / "workbench", "run", suite, "--launch", "slurm", "--cpu-slots", 2, "--json"
    ).finish()
    assert run.code == 0, run.stderr
    assert run.report["nodes"]["gpu-01"]["benchmarks"] == {"x": 200}
    assert {log["message"] for log in run.events("log")} == {"SLURM_STEP_ID=0"}
    port = run.report["nodes"]["gpu-01"]["inventory"]["address"].rpartition(":")[2]
    assert not [each for each in psutil.process_iter(["cmdline"]) if f"0.0.0.0:{port}" in (each.info["cmdline"] or ())]


@pytest.fixture
def run_in(bench, slurm):
    """Runs a benchmark in an allocation, on stand-in GPUs. Each agent listens on its own node's address."""
    agent = bench.folder / "agent"
    agent.write_text(f'#!/bin/bash\nexec {BIN}/workbench-agent "${{@/0.0.0.0/127.0.0.${{SLURMD_NODENAME: -1}}}}"\n')
    agent.chmod(0o755)
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=4) as nvml:
        for gpu in range(4):
            nvml.set(gpu, util_pct=0, mem_used_bytes=0)

        def run_in(allocation, *arguments, inside=(), before_agent=""):
            launch = ("--launch", "slurm", "--agent-command", f"{before_agent} {agent}", *arguments)
            command = (*inside, BIN / "workbench", "run", bench.suite(x=steady()), *launch, "--json")
            run = bench.spawn("salloc", "--quiet", *allocation.split(), *command, env=nvml.variables).finish()
            assert run.code == 0, run.stderr
            return run

        yield run_in


def gpus_used(run):
    return {node: len({rate["gpu"] for rate in run.events("rate", node=node)}) for node in run.report["nodes"]}


def test_agents_get_all_the_jobs_gpus_however_it_asked_for_them(run_in):
    # SLURM_EXPORT_ENV is what `sbatch --export=NONE` leaves, and the stand-in driver is found through a variable.
    per_task = run_in("-N2 --ntasks-per-node=3 --gpus-per-task=1", inside=("env", "SLURM_EXPORT_ENV=NONE"))
    assert gpus_used(per_task) == {"gpu-01": 3, "gpu-02": 3}
    assert [device["usable"] for device in per_task.events("device", node="gpu-01")] == [True, True, True, False]
    assert per_task.report["problems"] == []
    assert gpus_used(run_in("-N2 --gpus=big:8", "--nodes", "gpu-02")) == {"gpu-02": 4}
    assert gpus_used(run_in("-N2 --gpus=6")) == {"gpu-01": 4, "gpu-02": 2}


def test_an_agent_with_fewer_gpus_than_the_job_is_named(run_in):
    run = run_in("-N1 --gres=gpu:2", before_agent="CUDA_VISIBLE_DEVICES=0")
    assert "can use 1 of the 2 GPUs" in run.stderr
    assert "gpu-01: Its agent can use 1 of the 2 GPUs" in run.report["problems"][0]


def test_gpus_are_counted_over_their_types_and_among_other_resources():
    details = """\
       Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=nic:1,gpu:a:2(IDX:0,2),gpu:b:1(IDX:3)
       Nodes=n3 CPU_IDs=0 Mem=0 GRES=gpu:8(IDX:0-7)
       Nodes=n4 CPU_IDs=0 Mem=0 GRES=
    """
    assert gpus_by_node(details) == {"n1": 3, "n2": 3, "n3": 8, "n4": 0}


def test_outside_an_allocation_it_says_so(bench):
    bench.agent("makes the key")
    assert_refused(bench.run("run", "--launch", "slurm"), 2, "needs an allocation")


def test_the_example_drains_a_node_that_fails_and_as_a_prolog_keeps_the_job_off_it(bench, slurm):
    def state():
        return bench.spawn("sinfo", "-h", "-n", "gpu-01", "-o", "%t %E").finish().stdout.strip()

    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=4) as nvml:
        variables = nvml.variables | {name: value for name, value in bench.env.items() if "WORKBENCH" in name}
        wrapper = bench.folder / "workbench"
        assignments = " ".join(f"{name}={value}" for name, value in variables.items())
        wrapper.write_text(f'#!/bin/sh\n{assignments} {BIN}/workbench "$@"; s=$?; echo $s >> {slurm}/exits; exit $s\n')
        wrapper.chmod(0o755)
        example = (ROOT / "examples" / "slurm-epilog.sh").read_text()
        (slurm / "epilog").write_text(example.replace("/opt/workbench/bin/workbench", str(wrapper)))
        job = ("srun", "--nodelist=gpu-01", "--gpus=1", "true")

        assert bench.spawn(*job).finish().code == 0
        wait_for(lambda: (slurm / "exits").exists() and state() == "idle none", "the epilog of a healthy node")
        nvml.set(3, remap_failed=1)
        assert bench.spawn(*job).finish().code == 0
        assert "GPU 3 failed to remap" in wait_for(lambda: (now := state()).startswith("drain") and now, "the drain")
        assert (slurm / "exits").read_text().split() == ["0", "1"]

        (slurm / "prolog").write_text((slurm / "epilog").read_text())
        (slurm / "epilog").write_text("#!/bin/sh\n")
        refused = bench.spawn("srun", "--nodelist=gpu-02", "touch", "started").finish()
        assert (refused.code != 0, (bench.folder / "started").exists()) == (True, False)
