"""What is read from sysfs, /proc and the kernel log, from real files."""

import os
import shutil
import tarfile
import time

import pytest

from tests.harness import shared
from tests.standin.sysfs import add_pci_device, add_port, write
from workbench.protocol.events import Device, Gpu, Port
from workbench_agent.rdma_inventory import active_rdma_ports
from workbench_agent.telemetry import pci
from workbench_agent.telemetry.processes import HOST_NAMESPACE, ProcessTable
from workbench_agent.telemetry.rdma import RdmaPorts
from workbench_agent.telemetry.slurm_jobs import slurm_job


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
    write(folder, hw_counters__rx_drops=4, hw_counters__impaired_remote_conn_events=2)
    ports = RdmaPorts(tmp_path)
    ports.read(0)
    write(folder, hw_counters__rx_bytes=300, hw_counters__retrans_timeout_events=5)
    [port] = ports.read(1)
    assert (port.rx_bytes_s, port.tx_bytes_s, port.status) == (300, 0, "up")
    assert (port.retransmit_timeouts, port.link_downed, port.link_gbit) == (None, None, None)
    assert (port.model, port.receive_drops, port.impaired_remotes) == ("EFA", 4, 2)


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
    assert pci.read_bus(tmp_path).gpus is None
    add_pci_device(tmp_path, 0x10, width=8)
    (add_pci_device(tmp_path, 0x18, "0x030000") / "driver").symlink_to("../../drivers/nvidia")
    (add_pci_device(tmp_path, 0x20) / "driver").symlink_to("../../drivers/vfio-pci")
    add_pci_device(tmp_path, 0x28, "0x068000")
    write(add_pci_device(tmp_path, 0x30, "0x030000"), vendor="0x1a03")
    (add_pci_device(tmp_path, 0x38) / "driver").symlink_to("../../drivers/nouveau")
    assert pci.read_bus(tmp_path) == pci.Bus(gpus=3, nvswitches=1, adapters=())
    cards = [pci.with_links(Device(gpu=0, pci_bus_id=f"00000000:{bus}:00.0"), tmp_path) for bus in ("10", "FF")]
    assert [(card.card_pcie_width, card.path_pcie_gen) for card in cards] == [(8, None), (None, None)]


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


@pytest.mark.parametrize(
    ("cgroup", "environ", "job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0", "SLURM_JOB_ID=1", "4711"),
        ("4:memory:/slurm_node1/uid_1000/job_42/step_batch", "", "42"),
        ("0::/system.slice/node1_slurmstepd.scope/job_9/step_0/user/task_0", "", "9"),
        ("0::/system.slice/node1_slurmstepd.scope/sEKNKTV3WPV500/step_batch/user/task_0", "", "sEKNKTV3WPV500"),
        ("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0", "SLURM_JOB_ID=12\0", "12"),
        ("0::/system.slice/slurmstepd.scope/system", "", None),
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


def test_a_sluid_gives_way_to_the_id_in_its_slurmstepds_title(tmp_path):
    scope = "system.slice/slurmstepd.scope/sEKNKTV3WPV500"
    process = write(tmp_path / "proc/7", cgroup=f"0::/{scope}/step_0/user/task_0", status="PPid:\t6")
    write(tmp_path / "proc/6", status="PPid:\t5", cmdline="bash")
    assert slurm_job(process, tmp_path / "cgroup") == "sEKNKTV3WPV500"
    write(tmp_path / "proc/5", status="PPid:\t0", cmdline="slurmstepd: [4711.0]")
    assert slurm_job(process, tmp_path / "cgroup") == "4711"
    write(process, status="PPid:\t1")  # its parent has ended
    write(tmp_path / "cgroup" / scope / "step_0/slurm", **{"cgroup.procs": 5})
    assert slurm_job(process, tmp_path / "cgroup") == "4711"


def add_adapter(sysfs, name, address, **files):
    card = write(sysfs / "bus/pci/devices" / address, vendor="0x15b3", **{"class": "0x020700"}, **files)
    port = add_port(sysfs, name)
    (port.parent.parent / "device").symlink_to(card)
    return port


def test_a_port_names_its_adapter_and_reads_its_carrier(tmp_path):
    port = add_adapter(tmp_path, "mlx5_0", "0000:1a:00.0", net__eth2__carrier_changes=6)
    write(port, link_layer="Ethernet")
    write(port.parent.parent, hca_type="MT4129", node_guid="58a2:e103:00a7:820e", fw_ver="28.41.1000")
    [read] = RdmaPorts(tmp_path).read(0)
    identity = (read.model, read.guid, read.firmware, read.pci_bus_id)
    assert (*identity, read.carrier_changes) == ("MT4129", "0x58a2e10300a7820e", "28.41.1000", "0000:1a:00.0", 6)


@pytest.mark.parametrize(("functions", "vpd"), [(4, ""), (2, "VA SMDL=SW_MNG")])
def test_the_ports_that_manage_nvswitches_are_no_rails(functions, vpd, tmp_path):
    for number in range(functions):
        port = add_adapter(tmp_path, f"mlx5_{number}", f"0000:05:00.{number}", vpd=vpd if number == 0 else "")
        write(port, rate="100 Gb/sec (2X HDR)")
    write(add_adapter(tmp_path, "mlx5_9", "0000:1a:00.0"), rate="100 Gb/sec (4X EDR)")
    assert [port.manages_switches for port in RdmaPorts(tmp_path).read(0)] == [*[True] * functions, None]
    assert active_rdma_ports(tmp_path) == ("mlx5_9:1",)


def test_the_bus_lists_the_adapters_that_should_have_an_rdma_device(tmp_path):
    for bus, kind, files in (
        (1, "0x020700", {"infiniband__mlx5_0__x": ""}),
        (2, "0x020700", {}),  # its firmware crashed
        (3, "0x020000", {}),  # likewise
        (4, "0x020000", {"net__eth1__x": ""}),  # bonded
        (5, "0x020700", {"physfn": ""}),
        (6, "0x020700", {"infiniband_verbs__uverbs1__x": ""}),  # in another network namespace
    ):
        write(add_pci_device(tmp_path, bus, kind), vendor="0x15b3", **files)
    assert pci.read_bus(tmp_path).adapters == ("0000:01:00.0", "0000:02:00.0", "0000:03:00.0")


def test_the_slowest_link_on_the_way_to_the_cpu_is_found(tmp_path):
    folder = tmp_path / "devices/pci0000:00"
    for address, speed, width in (("00:01.0", 16, 8), ("01:00.0", 32, 16), ("02:00.0", 32, 16), ("10:00.0", 32, 16)):
        folder = write(folder / f"0000:{address}", max_link_speed=f"{speed}.0 GT/s PCIe", max_link_width=width)
    (tmp_path / "bus/pci/devices").mkdir(parents=True)
    (tmp_path / "bus/pci/devices" / folder.name).symlink_to(folder)
    device = pci.with_links(Device(gpu=0, pci_bus_id="00000000:10:00.0"), tmp_path)
    assert (device.path_pcie_gen, device.path_pcie_width, device.card_pcie_width) == (4, 8, 16)
