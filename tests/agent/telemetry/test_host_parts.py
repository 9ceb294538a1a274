"""The host's parts, from files in the kernel's layout to findings."""

import ctypes
import json
import os
import shutil
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.analysis.test_health_rules import findings, node
from tests.harness import shared, wait_for
from tests.standin.machines import Machine
from tests.standin.sysfs import write
from tests.stories import START, folded
from workbench.analysis.report import build_report
from workbench.protocol.events import HostPart, Port
from workbench.protocol.kernel_log.parser import LogParser
from workbench_agent.telemetry.host_parts import mounts
from workbench_agent.telemetry.host_parts.memory import MemoryReader
from workbench_agent.telemetry.host_parts.pcie import PcieReader

KINDS = {"gpu": ("0x10de", "0x030200"), "nic": ("0x15b3", "0x020700"), "ssd": ("0x144d", "0x010802")}
SPEEDS = {1: "2.5", 4: "16.0", 5: "32.0"}
# As long as the kernel's, whose total comes last.
AER_LINES = "".join(f"SomeKindOfError{number} 0\n" for number in range(24))


def aer(folder, corrected=0, nonfatal=0, fatal=0):
    counts = {"correctable": f"COR {corrected}", "nonfatal": f"NONFATAL {nonfatal}", "fatal": f"FATAL {fatal}"}
    write(folder, **{f"aer_dev_{name}": f"{AER_LINES}TOTAL_ERR_{count}" for name, count in counts.items()})


def link(folder, now, limit=None):
    for name, (generation, width) in {"current": now, "max": limit or now}.items():
        if name == "current" or limit or not (folder / "max_link_width").exists():
            write(folder, **{f"{name}_link_speed": f"{SPEEDS[generation]} GT/s PCIe", f"{name}_link_width": width})


class Tree:
    """A switch with a GPU, two adapters and two drives under it."""

    def __init__(self, sysfs):
        self.sysfs, self.folders = sysfs, {}
        self.add("root", sysfs / "devices/pci0000:00/0000:00:01.0")
        self.add("switch", self.folders["root"] / "0000:01:00.0")
        for number, name in enumerate(("gpu", "nic0", "nic1", "ssd0", "ssd1")):
            self.add(f"{name} slot", self.folders["switch"] / f"0000:02:0{number}.0")
            folder = self.add(name, self.folders[f"{name} slot"] / f"0000:1{number}:00.0")
            write(folder, vendor=KINDS[name[:3]][0], device="0x1021", **{"class": KINDS[name[:3]][1]})
            if name != "gpu":
                named = sysfs / ("class/nvme/nvme" if "ssd" in name else "class/infiniband/mlx5_")
                (named := Path(f"{named}{name[-1]}")).mkdir(parents=True)
                (named / "device").symlink_to(folder)
            if "ssd" in name:
                write(folder / f"nvme/nvme{name[-1]}", model="A drive  ", serial=f"S{number}", firmware_rev="1.0")

    def add(self, name, folder):
        link(folder, (5, 4 if "ssd" in name else 16))
        aer(folder)
        (self.sysfs / "bus/pci/devices").mkdir(parents=True, exist_ok=True)
        (self.sysfs / "bus/pci/devices" / folder.name).symlink_to(folder)
        return self.folders.setdefault(name, folder)


def stamped(readings):
    return [replace(each, node="a", time=START + 30 * n) for n, parts in enumerate(readings) for each in parts]


def shown(*parts, site=None):
    return [(each.code, each.severity, each.subject.name) for each in findings(node(), *parts, site=site)]


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ({}, []),
        ({"gpu": [(1, 16)], "gpu slot": [(1, 16)]}, []),
        ({"nic0": [(4, 16)], "nic0 slot": [(4, 16), (4, 16)]}, []),
        ({"nic0": [(5, 4)]}, [("warning", "mlx5_0")]),
        ({"nic0": [(4, 16)], "nic1": [(4, 16)]}, [("warning", "mlx5_0"), ("warning", "mlx5_1")]),
        ({"ssd1": [(1, 1)]}, [("warning", "nvme1")]),
        ({"ssd0": [(5, 2)], "ssd1": [(5, 2)]}, [("info", "nvme0"), ("info", "nvme1")]),
        ({"switch": [(5, 8)]}, [("warning", "0000:01:00.0")]),
        ({"switch": [(4, 16)]}, [("warning", "0000:01:00.0")]),
    ],
)
def test_a_link_is_held_against_its_device_and_its_slot(tmp_path, links, expected):
    tree = Tree(tmp_path)
    for name, values in links.items():
        link(tree.folders[name], *values)
    assert shown(stamped([PcieReader(tmp_path).read()])) == [("pcie_degraded", *each) for each in expected]


def test_a_slot_that_is_too_slow_for_the_adapters_port(tmp_path):
    tree = Tree(tmp_path)
    link(tree.folders["nic0 slot"], (4, 16), (4, 16))
    link(tree.folders["nic0"], (4, 16))
    for gbit, expected in ((200.0, []), (400.0, [("pcie_degraded", "warning", "mlx5_0")])):
        port = Port(port="mlx5_0:1", status="up", link_gbit=gbit)
        assert shown(stamped([[*PcieReader(tmp_path).read(), port]])) == expected


@pytest.mark.parametrize(
    ("device", "counts", "expected"),
    [
        ("gpu", [(900, 3, 0)] * 4, None),
        ("gpu", [(0, 0, 0), (900, 0, 0), (900, 0, 0)], None),
        ("gpu", [(0, 0, 0), (50, 0, 0), (100, 0, 0)], ("warning", "0000:10:00.0", True)),
        ("nic1", [(0, 0, 0), (50, 0, 0), *[(100, 0, 0)] * 5], ("warning", "mlx5_1", False)),
        ("root", [(0, 1, 0), (0, 2, 0)], ("warning", "0000:00:01.0", True)),
        ("ssd0", [(0, 0, 1)], ("error", "nvme0", True)),
    ],
)
def test_pcie_errors(tmp_path, device, counts, expected):
    tree, reader = Tree(tmp_path), PcieReader(tmp_path)
    result = findings(node(), stamped(aer(tree.folders[device], *each) or reader.read() for each in counts))
    assert [(each.severity, each.subject.name, each.ongoing) for each in result] == ([expected] if expected else [])
    if device == "ssd0":
        assert (result[0].subject.model, result[0].subject.serial) == ("A drive", "S3")


@pytest.mark.parametrize(
    ("counts", "corrupted_kib", "expected"),
    [
        ([(7, 0)] * 3, 0, []),
        ([(5, 0), (20, 0), (40, 0)], 0, [("warning", "CPU0_DIMM_B1")]),
        ([(0, 1)], 0, [("error", "CPU0_DIMM_B1")]),
        ([(0, 0)], 8, [("warning", None)]),
    ],
)
def test_memory_errors_name_their_dimm(tmp_path, counts, corrupted_kib, expected):
    write(tmp_path, meminfo=f"MemTotal: 9 kB\nHardwareCorrupted:     {corrupted_kib} kB")
    controller, reader = tmp_path / "devices/system/edac/mc/mc1", MemoryReader(tmp_path, tmp_path)
    write(controller / "dimm0", dimm_label="CPU0_DIMM_A1", dimm_ce_count=0, dimm_ue_count=0)

    def read(corrected, uncorrected):
        write(controller, ce_count=corrected, ue_count=uncorrected)
        write(controller / "dimm1", dimm_label="CPU0_DIMM_B1", dimm_ce_count=corrected, dimm_ue_count=uncorrected)
        return reader.read()

    assert shown(stamped(read(*each) for each in counts)) == [("host_memory", *each) for each in expected]


def test_what_cannot_be_read_is_unchecked_and_what_is_not_there_is_not(tmp_path):
    def unchecked():
        parts = [*PcieReader(tmp_path).read(), *MemoryReader(tmp_path, tmp_path).read()]
        listed = build_report(folded([*node(), *stamped([parts])])).nodes["a"].unchecked
        return {"PCIe errors", "host memory errors"} & set(listed)

    assert unchecked() == {"host memory errors"}
    write(tmp_path / "devices/system/edac/mc/mc0", ce_count=0, ue_count=0)
    Tree(tmp_path)
    assert unchecked() == set()
    for file in list(tmp_path.glob("devices/**/aer_dev_*")):
        file.unlink()
    assert unchecked() == {"PCIe errors"}


UNCORRECTED = "EDAC MC3: 1 UE memory read error on CPU_SrcID#0_MC#3_Chan#0_DIMM#0 (channel:0 slot:0 page:0x7e0)"
LOG_LINES = {
    "pcieport 0000:00:1c.0: AER: Uncorrectable (Fatal) error message received from 0000:01:00.0": "pcie_errors error",
    "nvme 0000:01:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Data Link": "pcie_errors warning",
    "pcieport 0000:00:03.1: AER: Corrected error received: 0000:09:00.0": None,
    "pcieport 0000:00:01.0: AER: enabled with IRQ 26": None,
    UNCORRECTED: "host_memory error",
    "EDAC MC0: 1 UE unknown on unknown memory ( page:0x1251d6 offset:0x0 grain:1 )": "host_memory error",
    "EDAC MC0: 1 CE on mc#0csrow#2channel#1 (csrow:2 channel:1 page:0x0)": None,
    "EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0": None,
    "mce: Uncorrected hardware memory error in user-access at 3710b3400": "host_memory error",
    "mce: [Hardware Error]: CPU 4: Machine Check: 0 Bank 7: be00000000800400": "host_memory warning",
    "mce: [Hardware Error]: CPU 4: Machine Check: 0 Bank 7: 8c00004000010090": None,
    "{1}[Hardware Error]: event severity: corrected": None,
    "watchdog: BUG: soft lockup - CPU#18 stuck for 27s! [python:4077]": "kernel_fault warning",
    "NMI watchdog: Watchdog detected hard LOCKUP on cpu 3": "kernel_fault error",
    "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.": None,
    "INFO: task kworker/u8:1:75 blocked for more than 122 seconds.": "kernel_fault warning",
    "Oops: 0002 [#1] PREEMPT SMP NOPTI": "kernel_fault error",
    "Memory cgroup out of memory: Killed process 41 (python) total-vm:9kB": "kernel_fault info",
    "Out of memory: Killed process 41 (python) total-vm:9kB": "kernel_fault warning",
    "blk_update_request: I/O error, dev nvme2n1, sector 8 op 0x1:(WRITE)": "kernel_fault warning",
    "blk_update_request: I/O error, dev fd0, sector 0 op 0x0:(READ)": None,
    "I/O error, dev loop3, sector 0 op 0x0:(READ)": None,
    "nvme nvme1: Removing after probe failure status: -19": "kernel_fault error",
    "EXT4-fs (md0): Remounting filesystem read-only": "kernel_fault error",
    "XFS (dm-0): Log I/O Error (0x2) detected at xlog_ioend_work.  Shutting down filesystem.": "kernel_fault error",
    "mlx5_core 0000:9a:00.0: Port module event: module 0, Cable plugged": None,
    "mlx5_core 0000:9a:00.0: Port module event[error]: module 0, Cable error, Bus stuck": "rdma_port warning",
    "mlx5_core 0000:9a:00.0: mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W).": None,
}


def of_log(*lines):
    records = [f"4,1,{round(seconds * 1e6)},-;{text}" for seconds, text in lines]
    return [f"{each.code} {each.severity}" for each in findings(node(), stamped([LogParser({}).backlog(records)]))]


def test_the_kernel_logs_table():
    assert {line: of_log((9, line)) for line in LOG_LINES} == {k: [v] if v else [] for k, v in LOG_LINES.items()}


def test_a_hosts_error_lasts_until_it_boots_and_its_warning_for_a_day():
    later, hung = (9e6, "eth0: renamed"), "INFO: task dd:7 blocked for more than 120 seconds."
    assert of_log((9, UNCORRECTED), (20, hung), (99, "NVRM: loading NVIDIA"), later) == ["host_memory error"]
    assert of_log((9, UNCORRECTED), (0, "Linux version 6.8.0"), later) == []


def test_corrected_errors_in_the_log_warn_only_while_they_keep_coming():
    flood = [(n / 10, "pcieport 0000:00:03.1: AER: Corrected error received: 0000:09:00.0") for n in range(3000)]
    assert of_log(*flood) == ["pcie_errors warning"]
    assert of_log(*flood, (9000, "eth0: renamed")) == []
    assert len(LogParser({}).alerts([f"[{seconds:.6f}] {text}" for seconds, text in flood])) == 10


def test_a_reboot_is_a_warning_and_ends_the_logs_faults():
    [first] = node(gpus=0, boot_id="1")
    again = replace(first, time=START + 900, boot="again")
    fault = stamped([LogParser({}).alerts([UNCORRECTED])])
    assert [(each.code, each.ongoing) for each in findings([first], fault, [again])] == [("host_memory", True)]
    memory, reboot = findings([first], fault, [replace(again, boot_id="2", booted_at=START + 700)])
    assert (memory.ongoing, reboot.code, reboot.severity, reboot.start) == (False, "reboot", "warning", START + 700)


@pytest.mark.parametrize(
    ("inventory", "drives", "words"),
    [
        ({"mem_total_bytes": 2044 << 30}, 2, None),
        ({"mem_total_bytes": 1984 << 30}, 2, "1,984 GiB of memory"),
        ({"cpus_online": 112}, 2, "112 CPUs"),
        ({}, 1, "1 NVMe drives"),
        ({}, 3, None),
        ({"bios": "2.1"}, 2, "the BIOS is 2.1"),
        ({"kernel": "5.15"}, 2, "the kernel is 5.15"),
        ({"device": {"vbios": "96.00.74"}}, 2, "the VBIOS is 96.00.74"),
        ({"cpu_model": "another", "cpus_online": 8, "bios": "2.1"}, 0, None),
    ],
)
def test_a_node_unlike_its_like(inventory, drives, words):
    def machine(name, count=2, **changes):
        usual = {"mem_total_bytes": 2048 << 30, "cpus_online": 224, "bios": "2.4", "kernel": "6.8"}
        parts = [HostPart(time=START, node=name, part=f"nvme{n}", role="drive") for n in range(count)]
        return [*node(name, **usual | {"device": {"vbios": "96.00.99"}} | changes), *parts]

    result = findings(machine("a", drives, **inventory), machine("b"), machine("c"))
    assert [(each.code, each.node, words in each.message) for each in result] == [("mismatch", "a", True)] * bool(words)


@pytest.mark.parametrize(
    ("kind", "code", "part"),
    [
        ("aer", "pcie_errors", "nvme0"),
        ("adapter", "pcie_degraded", "mlx5_2"),
        ("dimm", "host_memory", "CPU1_DIMM_B2"),
        ("lockup", "kernel_fault", None),
        ("mount", "mount", "/"),
    ],
)
def test_the_simulators_faults_are_found_where_they_are(kind, code, part):
    result = build_report(simulate(2, f"{kind}@sim-2:5", seconds=6), live=True).findings
    assert [(each.code, each.node, each.subject.name) for each in result] == [(code, "sim-2", part)]


def test_a_real_healthy_host_gives_no_finding(library, tmp_path):
    with (
        closing(Machine(library, tmp_path / "a", {})) as machine,
        tarfile.open(shared("hardware/h100-sysfs.tar.gz")) as tar,
    ):
        tar.extractall(machine.sysfs, filter="data")
        shutil.copy(shared("hardware/healthy.kmsg.log"), machine.kmsg)
        report = build_report(folded(machine.read("a")))
    assert (report.verdict, report.findings) == ("pass", ())
    assert sum(each.check == "port_link" for each in report.nodes["a"].checks) == 9


@pytest.fixture
def mount(tmp_path):
    """Mounts a file system of a type on a new folder."""
    libc, points = ctypes.CDLL(None, use_errno=True), []

    def make(kind, options="", flags=0):
        (point := tmp_path / f"mount {len(points)}").mkdir()
        if libc.mount(b"test", bytes(point), kind.encode(), flags, options.encode()):
            pytest.skip(f"may not mount {kind}: {os.strerror(ctypes.get_errno())}")
        points.append(point)
        return point

    yield make
    for point in points:
        libc.umount2(bytes(point), 2)  # detached, even if it is busy


def test_real_mounts(mount, tmp_path):
    sound, full, read_only = mount("tmpfs"), mount("tmpfs", "size=64k"), mount("tmpfs", flags=1)
    (full / "a").write_bytes(bytes(64 << 10))
    (no_inodes := mount("tmpfs", "nr_inodes=2")).joinpath("a").touch()
    (tmp_path / "link").symlink_to(sound)
    expected = {full: "is full", read_only: "is read-only", no_inodes: "out of inodes", tmp_path / "no": "is missing"}
    expected[Path("/etc")] = "it is a folder of the root file system"
    paths = list(map(str, (sound, tmp_path / "link", *expected)))
    parts = stamped([[replace(each, requested=True) for each in mounts.MountReader(Path("/proc")).read(paths)]])
    result = {Path(each.subject.name): each for each in findings(node(), parts, site={"hardware": {"mounts": paths}})}
    assert {path: (each.severity, expected[path] in each.message) for path, each in result.items()} == dict.fromkeys(
        expected, ("error", True)
    )
    assert shown(parts) == []
    # Of the agent's own, a read-only one may be meant, and a full one only warns.
    own = [replace(each, requested=None) for each in parts if each.part in (str(full), str(read_only))]
    assert shown(own) == [("mount", "warning", str(full))]


def test_a_hung_mount_fails_its_node_and_hangs_nothing(mount, bench):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs /dev/fuse")
    # Nobody serves this file system, so every call on it waits.
    with open("/dev/fuse", "r+b", buffering=0) as device:  # noqa: PTH123
        hung = str(mount("fuse", f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0"))
        (bench.folder / "site.yaml").write_text(json.dumps({"hardware": {"mounts": [hung]}}))
        done = bench.run("health", "--expect", "site.yaml", "--json")
        [finding] = done.report["findings"]
        assert (done.code, finding["code"], finding["subject"]["name"]) == (1, "mount", hung)
        assert "does not answer" in finding["message"]

        reader = mounts.MountReader(Path("/proc"))
        assert [each.state for each in reader.read([hung, "/"])] == ["silent", "ok"]
        began = time.monotonic()
        assert reader.read([hung])[0].stalled_s >= mounts.DEADLINE_S > time.monotonic() - began
    wait_for(lambda: reader.read([hung])[0].state == "failing", "the mount to answer with an error")
