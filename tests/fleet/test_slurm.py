import os
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.harness import BIN, assert_refused, free_port, steady, wait_for
from tests.standin.driver import StandIn, build


@pytest.fixture
def slurm(bench):
    """A real one-node Slurm, in the foreground."""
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
            "SlurmdPort": free_port(),
            "SlurmUser": "root",
            "AuthInfo": f"socket={home}/munge",
            "StateSaveLocation": home / "state",
            "SlurmdSpoolDir": home / "spool",
            "SlurmctldPidFile": home / "ctld.pid",
            "SlurmdPidFile": home / "d.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SlurmdParameters": "config_overrides",
            "SelectType": "select/cons_tres",
            "GresTypes": "gpu",
            "NodeName": "gpu-01 NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:4",
            "PartitionName": "all Nodes=ALL Default=YES State=UP",
        }
        (home / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        for index in range(4):  # Slurm counts device files. Nothing opens these.
            os.mknod(home / f"nvidia{index}", 0o600 | stat.S_IFCHR, os.makedev(1, 3))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/nvidia[0-3]\n")
        bench.env["SLURM_CONF"] = str(home / "slurm.conf")
        files = (
            f"--{flag}={home}/munge{end}"
            for flag, end in {"socket": "", "key-file": ".key", "pid-file": ".pid", "seed-file": ".seed"}.items()
        )
        bench.spawn(programs["munged"], "--foreground", "--force", *files)
        wait_for((home / "munge").exists, "munged")
        bench.spawn(programs["slurmctld"], "-D")
        bench.spawn(programs["slurmd"], "-D", "-N", "gpu-01")
        sinfo = {"args": ["sinfo", "-h", "-o", "%t"], "env": bench.env, "capture_output": True, "text": True}
        wait_for(lambda: subprocess.run(**sinfo).stdout.strip() == "idle", "the node")
        yield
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


@pytest.mark.usefixtures("slurm")
def test_only_the_allocations_gpus_are_used(bench):
    command = (
        "salloc",
        "--quiet",
        "--gres=gpu:2",
        BIN / "workbench",
        "run",
        bench.suite(x=steady()),
        "--launch",
        "slurm",
    )
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=4) as nvml:
        run = bench.spawn(*command, "--json", env=nvml.variables).finish()
    assert run.code == 0, run.stderr
    assert [device["usable"] for device in run.events("device")] == [True, True, False, False]
    assert {rate["gpu"] for rate in run.events("rate")} == {0, 1}


def test_outside_an_allocation_it_says_so(bench):
    bench.agent("makes the key")
    assert_refused(bench.run("run", "--launch", "slurm"), 2, "needs an allocation")
