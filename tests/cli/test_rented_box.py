"""`accept --quick` as a rented container has it."""

import os
import subprocess
import sys

import pytest

from tests.standin.sysfs import write
from workbench_agent import cgroups

# A mount namespace with 1 MiB of /dev/shm, a disk of 100 MiB and this Python, and in it a user with no rights.
CONTAINER = """
mount -t tmpfs -o size=1m none /dev/shm && mount -t tmpfs -o size=100m,mode=777 none /mnt && cd /mnt &&
mkdir python && mount --bind -o ro "$0" python && touch kmsg && chmod 600 kmsg &&
exec setpriv --reuid 54321 --regid 54321 --clear-groups env python/bin/python3 "$@"
"""
PYTHON = ("unshare", "--mount", "sh", "-c", CONTAINER, sys.base_prefix)
ENVIRONMENT = {
    **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), "/mnt/home"),
    "PYTHONPATH": os.pathsep.join(each for each in sys.path if each and not each.startswith(sys.base_prefix)),
    "LD_LIBRARY_PATH": "/mnt/python/lib",
    "WORKBENCH_KMSG": "/mnt/kmsg",
    "WORKBENCH_SYSFS": "/mnt",
}


def test_it_needs_no_root_no_kernel_log_and_little_shared_memory(bench):
    probe = [*PYTHON, "-c", "import msgspec, workbench_agent"]
    if subprocess.run(probe, env=bench.env | ENVIRONMENT, capture_output=True).returncode:
        pytest.skip("needs root to make the container, and a checkout that other users may read")
    command = ("-m", "workbench", "accept", "--quick", "--smoke", "--cpu-slots", 1, "--json")
    run = bench.spawn(*PYTHON, *command, env=ENVIRONMENT).finish()
    statuses = {name: result["status"] for name, result in run.report["benchmarks"].items()}
    assert statuses == dict.fromkeys(("storage", "gemm", "memory", "allreduce", "burn"), "ok") | {"transfer": "skipped"}
    [node] = run.report["nodes"].values()
    assert (run.code, node["verdict"], node["inventory"]["kernel_log"]) == (0, "pass", False)


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        ({"proc/self/cgroup": "0::/", "cpu.max": "1250000 100000", "memory.max": 2**36}, (12.5, 2**36)),
        ({"proc/self/cgroup": "0::/a/b", "a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, (4, None)),
        ({"proc/self/cgroup": "0::/", "cpu.max": "20000000 100000", "memory.max": "max"}, (None, None)),
        (
            {
                "proc/self/cgroup": "4:cpu,cpuacct:/docker/x\n3:memory:/docker/x",
                "cpu/cpu.cfs_quota_us": 800000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 9223372036854771712,
            },
            (8, None),
        ),
        ({"proc/self/cgroup": "4:cpu:/", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, (None, None)),
    ],
)
def test_a_containers_limits_are_read(tmp_path, files, limits):
    write(tmp_path, **{name if "proc" in name else f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert (cgroups.cpu_limit(128, tmp_path), cgroups.memory_limit_bytes(2**40, tmp_path)) == limits


def test_a_simulated_run_says_why_it_is_not_resumed(bench):
    agent = bench.agent("sim", "--simulate", "1x1")
    bench.run("accept", "--quick", "--nodes", agent.address, "--duration", 1, "--record", "r.parquet")
    resumed = bench.run("accept", "--resume", "r.parquet")
    assert (resumed.code, "is of simulated nodes" in resumed.stderr) == (2, True)
