"""What is read from sysfs, /proc and the kernel log, from real files."""

import os
import shutil
import tarfile
import time

import pytest

from tests.harness import shared
from tests.standin.sysfs import add_pci_device, add_port, log, write
from workbench.protocol.events import Gpu, Port
from workbench.protocol.xids import xid_alert
from workbench_agent.telemetry import pci
from workbench_agent.telemetry.kernel_log import KernelLog, XidDeduplicator
from workbench_agent.telemetry.processes import HOST_NAMESPACE, ProcessTable
from workbench_agent.telemetry.rdma import RdmaPorts


def test_a_port_gives_its_state_traffic_and_errors(tmp_path):
    folder, ports = add_port(tmp_path, "mlx5_0"), RdmaPorts(tmp_path)
    assert ports.read(10)[0].rx_bytes_s is None
    write(folder, counters__port_rcv_data=500, counters__port_xmit_data=1000, counters__symbol_error=7)
    write(folder, counters__link_downed=1, counters__link_error_recovery=2, counters__port_rcv_errors=3)
    assert ports.read(12) == [
        Port(
            port="mlx5_0:1",
            status="up",
            state="ACTIVE, LinkUp",
            link_layer="InfiniBand",
            link_gbit=400,
            rx_bytes_s=1000,
            tx_bytes_s=2000,
            link_downed=1,
            link_recoveries=2,
            symbol_errors=7,
            receive_errors=3,
        )
    ]
    write(folder, state="1: DOWN", phys_state="2: Polling", rate="10 Gb/sec (4X SDR)", counters__port_rcv_data=0)
    [down] = ports.read(14)
    assert (down.status, down.state, down.link_gbit, down.rx_bytes_s) == ("down", "DOWN, Polling", None, None)
    shutil.rmtree(folder.parent.parent)
    add_port(tmp_path, "mlx5_1")
    assert [(port.port, port.status) for port in ports.read(16)] == [("mlx5_0:1", "down"), ("mlx5_1:1", "up")]


def test_efa_counts_bytes_and_a_counter_that_fails_is_left_alone(tmp_path):
    folder = add_port(tmp_path, "efa_0")
    shutil.rmtree(folder / "counters")
    write(folder, hw_counters__rx_bytes=0, hw_counters__tx_bytes=0, counters__link_downed="N/A (no PMA)", rate="?")
    ports = RdmaPorts(tmp_path)
    ports.read(0)
    write(folder, hw_counters__rx_bytes=300, counters__symbol_error=5)
    [port] = ports.read(1)
    assert (port.rx_bytes_s, port.tx_bytes_s, port.status) == (300, 0, "up")
    assert (port.symbol_errors, port.link_downed, port.link_gbit) == (None, None, None)


def test_a_real_nodes_ports(tmp_path):
    with tarfile.open(shared("hardware/h100-sysfs.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    ports = RdmaPorts(tmp_path).read(0)
    assert [(p.status, p.link_gbit, p.link_layer) for p in ports] == [
        *[("up", 400, "InfiniBand")] * 8,
        ("up", 200, "Ethernet"),
    ]
    assert ports[1].link_downed == 255


def test_the_bus_lists_gpus_but_not_switches_or_a_guests(tmp_path):
    assert pci.count_gpus(tmp_path) is None
    add_pci_device(tmp_path, 0x10, width=8)
    (add_pci_device(tmp_path, 0x18, "0x030000") / "driver").symlink_to("../../drivers/nvidia")
    (add_pci_device(tmp_path, 0x20) / "driver").symlink_to("../../drivers/vfio-pci")
    add_pci_device(tmp_path, 0x28, "0x068000")
    write(add_pci_device(tmp_path, 0x30, "0x030000"), vendor="0x1a03")
    (add_pci_device(tmp_path, 0x38) / "driver").symlink_to("../../drivers/nouveau")
    assert pci.count_gpus(tmp_path) == 3
    assert [pci.card_width(tmp_path, f"00000000:{bus}:00.0") for bus in ("10", "FF")] == [8, None]


@pytest.mark.parametrize(
    ("environ", "hidden"),
    [
        ({}, False),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, False),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, False),
        ({"NVIDIA_VISIBLE_DEVICES": "2,3"}, True),
        ({"SLURM_STEP_GPUS": "2,3"}, True),
        ({"SLURM_JOB_GPUS": "1,2,3"}, False),
    ],
)
def test_gpus_that_a_container_or_slurm_hides_are_told_from_missing_ones(environ, hidden, tmp_path):
    assert pci.gpus_hidden(2, 8, environ, tmp_path) is hidden


GPUS = {"0000:03:00": 0, "0000:91:00": 1, "0019:01:00": 2, "0000:18:00": 3}


def test_each_form_of_xid_is_read_once(tmp_path):
    path = tmp_path / "kmsg"
    path.touch()
    kernel = KernelLog(path, GPUS)
    assert kernel.backlog() == []
    log(path, "NVRM: Xid (0000:03:00): 13, Channel 00000001")
    log(path, "NVRM: Xid (PCI:0000:91:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.")
    log(path, "NVRM: GPU 0000:91:00.0: GPU has fallen off the bus.")
    log(path, "NVRM: Xid (PCI:0019:01:00): 149, NETIR Fatal XC0 i0 Link -1")
    log(path, "NVRM: Xid (PCI:0019:01:00): 145, RLW_RX Nonfatal XC0 i0 Link 02")
    log(path, "NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.")
    log(path, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up")
    log(path, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Data {0x10000000, 0x00000000}")
    log(path, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error")
    log(path, "NVRM: Xid (PCI:0000:ff:00): 48, on a GPU of another job")
    log(path, "NVRM: Xid (PCI:0000:03:00): 79, written by a program", priority=12)
    alerts = kernel.poll()
    assert [(alert.code, alert.gpu, alert.xid, alert.level) for alert in alerts] == [
        ("xid", 0, 13, "info"),
        ("xid", 1, 79, "error"),
        ("xid", 2, 149, "error"),
        ("xid", 2, 145, "warning"),
        ("xid", 3, 79, "error"),
        ("sxid", None, 20034, "error"),
        ("sxid", None, 12028, "warning"),
        ("xid", None, 48, "error"),
    ]
    assert "0000:ff:00" in alerts[-1].message
    with path.open("ab", buffering=0) as file:
        file.write(b"4,2,5,-;\xff NVRM: Xid (PCI:0000:03:00): 7")
        assert kernel.poll() == []
        file.write(b"4, half written\n")
    assert [alert.xid for alert in kernel.poll()] == [74]


def test_the_backlog_has_ages_and_ends_a_day_back(tmp_path):
    for xid, seconds in ((48, 10), (63, 100_000), (74, 107_000)):
        log(tmp_path / "kmsg", f"NVRM: Xid (PCI:0000:03:00): {xid}, x", seconds)
    log(tmp_path / "kmsg", "eth0: link becomes ready", 107_200)
    assert [(a.xid, a.age_s) for a in KernelLog(tmp_path / "kmsg", GPUS).backlog()] == [(63, 7200), (74, 200)]


def test_real_kernel_logs():
    assert KernelLog(shared("hardware/healthy.kmsg.log"), {}).backlog() == []
    alerts = KernelLog(shared("hardware/xid-119.dmesg.log"), {"0000:9b:00": 4}).backlog()
    assert [(alert.gpu, alert.xid, alert.level) for alert in alerts] == [(4, 119, "error")] * 5


def test_a_log_that_cannot_be_read_says_why(tmp_path):
    for path, problem in ((tmp_path / "none", "No such file"), (tmp_path, "Is a directory")):
        kernel = KernelLog(path, {})
        assert kernel.backlog() == kernel.poll() == []
        assert problem in kernel.problem


def test_an_xid_from_both_sources_counts_once_and_a_repeat_twice():
    pairs = XidDeduplicator()
    sources = ("kernel", "kernel", "driver", "driver", "driver")
    assert [pairs.is_new(xid_alert(0, 31), source, 0) for source in sources] == [True, True, False, False, True]
    assert pairs.is_new(xid_alert(0, 31), "kernel", 60)
    assert pairs.is_new(xid_alert(0, 149), "driver", 60) and pairs.is_new(xid_alert(0, 149, fatal=True), "kernel", 60)


@pytest.mark.parametrize(
    ("cgroup", "environ", "job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0", "SLURM_JOB_ID=1", "4711"),
        ("4:memory:/slurm_node1/uid_1000/job_42/step_batch", "", "42"),
        ("0::/user.slice", "A=1\0SLURM_JOB_ID=77\0B=2", "77"),
        ("0::/system.slice/cron_job_5", "OLD_SLURM_JOB_ID=3\0", None),
    ],
)
def test_a_process_has_its_owner_job_and_age(cgroup, environ, job, tmp_path):
    (tmp_path / "self/ns").mkdir(parents=True)
    (tmp_path / "self/ns/pid").symlink_to(HOST_NAMESPACE)
    stat = f"7 (a) b) S {'0 ' * 18}{3 * os.sysconf('SC_CLK_TCK')} 0"
    write(tmp_path / "7", stat=stat, status="Name:\tx\nUid:\t0\t0", cgroup=cgroup, environ=environ, cmdline="py\0-k")
    sample = Gpu(gpu=0, status="ok", process_ids=(7, 8))
    private = ProcessTable(commands=False, proc=tmp_path).describe(sample)
    assert (private.process_names, private.process_jobs) == (("a) b", None), (job, None))
    assert private.process_users in (("root", None), ("0", None))
    assert private.process_ages_s == (pytest.approx(time.clock_gettime(time.CLOCK_BOOTTIME) - 3, abs=30), None)
    assert private.process_commands is None
    assert ProcessTable(commands=True, proc=tmp_path).describe(sample).process_commands == ("py -k", None)


def test_a_pasted_log_with_other_spaces_and_line_ends(tmp_path):
    lines = "NVRM: Xid (PCI:0000:18:00): 119, Timeout\rNVRM:\u00a0Xid (PCI:0000:18:00): 79, Gone\r"
    (tmp_path / "log").write_bytes(lines.encode())
    kernel_log = KernelLog(tmp_path / "log", {})
    assert [alert.xid for alert in kernel_log.backlog()] == [119, 79]
    kernel_log.close()
