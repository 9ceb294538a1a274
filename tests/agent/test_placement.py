"""What a worker is given before it starts: cores, NCCL's interfaces, locked memory and a shaped link."""

import json
import os
import resource
import shutil
import subprocess

import pytest

from tests.harness import wait_for
from workbench.protocol.events import Device, Job, Log
from workbench.protocol.jobs import GPU_CORES_VARIABLE, JobSpec, Rendezvous, WorkloadSpec
from workbench.session.doctor import locked_memory_fault
from workbench.suite.loading import load_suite
from workbench.suite.planning import plan
from workbench_agent import nccl_config
from workbench_agent.jobs.placement import Placement
from workbench_agent.jobs.processes import ProcessPool
from workbench_agent.jobs.shaping import tbf
from workbench_agent.jobs.supervisor import JobSupervisor
from workbench_agent.rdma_inventory import active_rdma_ports

GPUS = tuple(Device(gpu=gpu, uuid=f"GPU-{gpu}", pci_bus_id=f"00000000:{gpu}B:00.0") for gpu in range(2))
CORES = sorted(os.sched_getaffinity(0))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def gpu_job(work, **fields):
    return JobSpec(
        **{"job": "j", "bench": "b", "nodes": ("a",), "devices": (0, 1), "on_cpu": False} | fields, work=work
    )


def two_sockets(root, second_node=1, second_cores=CORES[-1]):
    files = {"0000:0b:00.0/numa_node": 0, "0000:0b:00.0/local_cpulist": f"{CORES[0]},9000-9003"}
    files |= {"0000:1b:00.0/numa_node": second_node, "0000:1b:00.0/local_cpulist": second_cores}
    write(root / "bus/pci/devices", files)
    return Placement(GPUS, 1, root)


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
@pytest.mark.parametrize("pinned", [True, False])
def test_each_worker_runs_on_its_gpus_numa_node_and_the_job_records_it(tmp_path, pinned):
    script = """echo $(grep Cpus_allowed_list /proc/self/status); echo '{"rate": 1}'"""
    spec = gpu_job(WorkloadSpec(command=("sh", "-c", script), pin_numa=pinned), processes=2, world_size=2)
    events = []
    supervisor = JobSupervisor(spec, two_sockets(tmp_path), ProcessPool(0), None, events.extend)
    supervisor.start()
    wait_for(supervisor.ended.is_set)
    allowed = [event.message.split()[-1] for event in sorted((e for e in events if isinstance(e, Log)), key=str)]
    assert (allowed == [str(CORES[0]), str(CORES[-1])]) == pinned
    assert {event.numa_nodes for event in events if isinstance(event, Job)} == {(0, 1) if pinned else None}


def test_one_process_on_several_gpus_gets_all_their_nodes(tmp_path):
    assert two_sockets(tmp_path).cores(gpu_job(WorkloadSpec(pin_numa=True)), 0) == sorted({CORES[0], CORES[-1]})


@pytest.mark.parametrize("second", [{"second_node": -1}, {"second_cores": "9000-9003"}, {"second_cores": ""}])
def test_nothing_is_pinned_where_a_node_is_unknown_or_its_cores_are_not_ours(tmp_path, second):
    placement, spec = two_sockets(tmp_path, **second), gpu_job(WorkloadSpec(pin_numa=True), processes=2)
    assert (placement.numa_nodes(spec), placement.cores(spec, 0)) == ([], [])


@pytest.mark.parametrize(("suite", "pinned"), [("quick", True), ("collectives", True), ("ao476", False)])
def test_our_suites_pin_and_milabenchs_does_not(suite, pinned):
    entries = load_suite(suite).entries
    assert {plan(each.name, each.config, on_cpu=False, smoke=False).work.pin_numa for each in entries} == {pinned}


@pytest.mark.parametrize("chosen_in", [None, "system", "user"])
def test_an_interface_named_in_nccl_conf_is_not_overridden(tmp_path, monkeypatch, chosen_in):
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(nccl_config, "SYSTEM_FILE", tmp_path / "system")
    write(tmp_path, {chosen_in or "unread": "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME=^docker,lo"})
    spec = gpu_job(WorkloadSpec(env={"NCCL_CONF_FILE": str(tmp_path / "user")}), nodes=("a", "b"))
    environment = Placement(GPUS, 1).environment(spec, 0, Rendezvous(address="127.0.0.1", port=1))
    assert environment.get("NCCL_SOCKET_IFNAME") == (None if chosen_in else "=lo")


def test_a_worker_may_lock_as_much_memory_as_the_hard_limit_allows():
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    events = []
    spec = gpu_job(WorkloadSpec(command=("sh", "-c", "ulimit -S -l")), on_cpu=True, devices=(0,))
    supervisor = JobSupervisor(spec, Placement((), 1), ProcessPool(0), None, events.extend)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, hard))
    try:
        supervisor.start()
        wait_for(supervisor.ended.is_set)
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (soft, hard))
    expected = "unlimited" if hard == resource.RLIM_INFINITY else str(hard // 1024)
    assert [event.message for event in events if isinstance(event, Log)] == [expected]


def test_the_doctor_warns_of_a_containers_limit_and_not_of_a_logins():
    assert [bool(locked_memory_fault(limit)) for limit in (8 * 2**20, 256 * 2**30, None)] == [True, False, False]


def test_only_active_rdma_ports_are_counted(tmp_path):
    states = {"mlx5_0/ports/1": "4: ACTIVE", "mlx5_0/ports/2": "1: DOWN", "mlx5_1/ports/1": "2: INIT"}
    write(tmp_path / "class/infiniband", {f"{port}/state": state for port, state in states.items()})
    assert active_rdma_ports(tmp_path) == ("mlx5_0:1",)


@pytest.mark.parametrize("gbit", [1, 86, 400])
def test_a_fast_link_limit_keeps_a_long_queue(lab, gbit):
    tc = (*lab.inside("hub"), shutil.which("tc"), "-json", "qdisc")
    subprocess.run([*tc, "add", "dev", "br0", "root", *tbf(gbit * 10**9)], check=True)
    [qdisc] = json.loads(subprocess.check_output([*tc, "show", "dev", "br0"]))
    assert qdisc["options"]["rate"] == gbit * 10**9 // 8
    assert qdisc["options"]["lat"] >= 30_000  # microseconds


def test_a_worker_that_drives_every_gpu_is_told_the_cores_of_each(tmp_path):
    spec = gpu_job(WorkloadSpec(definition="transfer", pin_numa=True))
    environment = two_sockets(tmp_path).environment(spec, 0, Rendezvous(address="127.0.0.1", port=1))
    assert json.loads(environment[GPU_CORES_VARIABLE]) == [[CORES[0]], [CORES[-1]]]
