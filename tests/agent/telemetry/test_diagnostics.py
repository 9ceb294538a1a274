"""The slowly changing signals, and our use of NVML against what real drivers export and answer."""

import ast
import inspect
import re
import subprocess

import msgspec
import pynvml
import pytest

from tests.agent.telemetry.watching import until
from tests.harness import ROOT, shared
from tests.standin.driver import UNKNOWN, StandIn, build
from tests.stories import folded
from workbench.analysis.report import build_report
from workbench.protocol.events import Diagnostics, Node


def first(monitor, gpu):
    return msgspec.structs.replace(until(lambda: monitor.of(Diagnostics, gpu=gpu))[0], time=0, nvlink_peers=None)


def test_every_signal_arrives_with_the_first_sample(nvml, watch):
    nvml.set(0, remapped_corrected=3, remapped_uncorrected=2, remap_pending=1, remap_failed=1, recovery_action=2)
    nvml.set(0, nvlinks_down=0b1010, nvlinks_asleep=0b0100, nvlink_errors=41, fabric_state=2, temp_margin_c=-2)
    nvml.set(0, power_cap_ns=4 * 10**9, sw_thermal_ns=3 * 10**9, hw_thermal_ns=25 * 10**8, power_brake_ns=10**9)
    nvml.set(1, retires_pages=1, retired_pages=5, retirement_pending=1, nvlinks=0, fabric_state=0)
    nvml.set(2, nvlink_version=5, nvlink_errors=9, fabric_health=2)
    nvml.set(0, sram_threshold_exceeded=1, tpc_repair_pending=1, nvlink_crc_errors=100)
    nvml.set(1, peer_access=0, unrepairable_memory=1)
    monitor = watch(nvml.environ(), interval_s=0.05)
    until(lambda: monitor.of(Diagnostics, gpu=0, nvlink_peers=1))
    assert first(monitor, 0) == Diagnostics(
        gpu=0,
        remapped_corrected=3,
        remapped_uncorrected=2,
        remap_pending=True,
        remap_failed=True,
        recovery_action="reboot the node",
        nvlinks_up=16,
        nvlinks_down=(1, 3),
        nvlink_errors=141,
        nvlink_crc_errors=100,
        nvlink_recoveries=41,
        sram_threshold_exceeded=True,
        unrepairable_memory=False,
        repair_pending=True,
        fabric="starting",
        temp_margin_c=-2,
        power_cap_s=4,
        sw_thermal_s=3,
        hw_thermal_s=2.5,
        power_brake_s=1,
    )
    volta, blackwell = first(monitor, 1), first(monitor, 2)
    assert (volta.retired_pages, volta.retirement_pending, volta.remap_failed) == (5, True, None)
    assert (volta.nvlinks_up, volta.nvlinks_down, volta.nvlink_errors, volta.fabric) == (0, (), None, "none")
    assert (blackwell.nvlink_errors, blackwell.fabric) == (9, "unhealthy")
    assert (volta.unrepairable_memory, blackwell.nvlink_crc_errors, blackwell.nvlink_recoveries) == (True, None, 0)


def test_each_field_of_the_fabrics_health_mask_is_read(library, tmp_path, watch):
    healthy = 0b0101_0001_10101010
    states = {
        healthy: "ok",
        0: "ok",
        healthy ^ 0b11: "degraded",
        healthy ^ 0b11 << 2: "recovering",
        healthy ^ 0b11 << 4: "unhealthy",
        healthy ^ 0b11 << 6: "recovering",
        healthy | 4 << 8: "misconfigured",
        healthy ^ 0b11 << 12: "misconfigured",
        healthy ^ 0b11 << 14: "unmanaged",
    }
    with StandIn(library, tmp_path / "gpus", gpus=len(states)) as nvml:
        for gpu, mask in enumerate(states):
            nvml.set(gpu, fabric_health_mask=mask)
        monitor = watch(nvml.environ(), interval_s=3600)
        assert [first(monitor, gpu).fabric for gpu in range(len(states))] == list(states.values())


def test_each_signal_fails_alone_and_is_asked_for_again(nvml, watch):
    failing = {
        "remapped_corrected": {"remapped_corrected", "remapped_uncorrected", "remap_pending", "remap_failed"},
        "nvlinks_down": {"nvlinks_up", "nvlinks_down"},
        "nvlink_errors": {"nvlink_errors", "nvlink_crc_errors", "nvlink_recoveries"},
        "channel_repair_pending": {"repair_pending"},
        "unrepairable_memory": {"unrepairable_memory"},
        "fabric_state": {"fabric"},
        "recovery_action": {"recovery_action"},
        "temp_margin_c": {"temp_margin_c"},
        "hw_thermal_ns": {"hw_thermal_s"},
    }
    switches = [list(failing)[gpu::3] for gpu in range(3)]
    for gpu, own in enumerate(switches):
        for switch in own:
            nvml.fail(gpu, UNKNOWN, switch)
    monitor = watch(nvml.environ(), interval_s=0.05)
    for gpu, own in enumerate(switches):
        unknown = {name for name, value in msgspec.structs.asdict(first(monitor, gpu)).items() if value is None}
        unknown -= {"node", "seq", "retired_pages", "retirement_pending", "nvlink_peers"}
        assert unknown == set().union(*map(failing.get, own))
    nvml.repair(1, "nvlinks_down")
    monitor.next(Diagnostics, gpu=1, nvlinks_up=18)


def test_an_old_driver_gives_what_it_has(tmp_path, watch):
    with StandIn(build(tmp_path / "lib", "old"), tmp_path / "gpus", gpus=1) as nvml:
        nvml.set(0, fabric_status=999)
        read = first(watch(nvml.environ()), 0)
    assert (read.fabric, read.temp_margin_c, read.nvlinks_up) == ("failed", None, 18)


@pytest.mark.parametrize("delay_us", [3000, 25_000])
def test_a_slow_field_query_still_gives_pcie_rates(delay_us, nvml, watch):
    nvml.set(0, field_delay_us=delay_us)
    nvml.set(1, field_timestamps=0)
    monitor = watch(nvml.environ(), interval_s=0.2)
    for gpu in (0, 1):
        assert monitor.sample(gpu, "pcie_rx_bytes_s").pcie_rx_bytes_s == pytest.approx(2e9, rel=0.11)


def symbols_called():
    """Of libnvidia-ml: those that the binding looks up for each function that our source names."""
    names = set()
    for path in (ROOT / "agents/workbench_agent/telemetry").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and re.match("nvml[A-Z]", node.attr):
                names.add(node.attr)
            elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "query":
                names |= {f"nvmlDeviceGet{argument.value}" for argument in node.args}
    symbols, seen = set(), set()
    while names - seen:
        seen.add(name := min(names - seen))
        if inspect.isfunction(function := getattr(pynvml, name, None)):
            source = inspect.getsource(function)
            symbols |= set(re.findall(r'_nvmlGetFunctionPointer\("(\w+)"\)', source))
            names |= set(re.findall(r"\b(nvml[A-Z]\w+)\(", source))
    assert len(symbols) > 40
    return symbols


def exported(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library / "libnvidia-ml.so.1"], text=True)
    return set(re.findall(r"\bnvml\w+", listing))


def test_the_stand_in_has_every_symbol_that_we_call(library):
    assert symbols_called() <= exported(library)


@pytest.mark.parametrize("card", ["h100", "h100-mig"])
def test_a_real_driver_exports_every_symbol_that_we_call(card, library):
    real = set(re.findall(r"(?m)^nvml\w+$", shared(f"hardware/{card}.nvidia-smi.txt").read_text()))
    assert symbols_called() <= real
    assert exported(library) <= real


_REASON_BITS = {
    "Idle": 1,
    "SW Power Cap": 4,
    "HW Slowdown": 8,
    "SW Thermal Slowdown": 0x20,
    "HW Thermal Slowdown": 0x40,
}


def real_card(card, section):
    """The stand-in's switches, from one section of `nvidia-smi -q`."""
    whole = shared(f"hardware/{card}.nvidia-smi.txt").read_text()
    text = whole.partition(f"# {section} :: query")[2].partition("==============NVSMI")[2].partition("\n####")[0]

    def word(*path):
        return re.search(".*?".join(rf"\n +{re.escape(name)} *(?=[:\n])" for name in path) + r": (\S+)", text, re.S)[1]

    def number(*path, scale=1):
        return 0 if (found := word(*path)) == "N/A" else round(float(found.removesuffix("x")) * scale)

    return {
        "pci_device_id": int(word("Device Id"), 16) >> 16,
        "mig": word("MIG Mode", "Current") == "Enabled",
        "util_pct": number("Utilization", "GPU"),
        "reasons": sum(bit for name, bit in _REASON_BITS.items() if word("Clocks Event Reasons", name) == "Active"),
        "power_cap_ns": number("SW Power Capping", scale=1000),
        "hw_thermal_ns": number("Clocks Event Reasons Counters", "HW Thermal Slowdown", scale=1000),
        "power_brake_ns": number("HW Power Braking", scale=1000),
        "max_pcie_gen": number("PCIe Generation", "Max"),
        "pcie_gen": number("PCIe Generation", "Current"),
        "card_pcie_gen": number("Device Max"),
        "max_pcie_width": number("Link Width", "Max"),
        "pcie_width": number("Link Width", "Current"),
        "pcie_replays": number("Replays Since Reset"),
        "mem_used_bytes": number("FB Memory Usage", "Used", scale=2**20),
        "mem_total_bytes": number("FB Memory Usage", "Total", scale=2**20),
        "ecc_corrected": number("DRAM Correctable"),
        "ecc_uncorrected": number("DRAM Uncorrectable"),
        "temp_c": number("GPU Current Temp"),
        "temp_margin_c": number("GPU T.Limit Temp"),
        "mem_temp_c": number("Memory Current Temp"),
        "power_mw": number("Average Power Draw", scale=1000),
        "power_limit_mw": number("Current Power Limit", scale=1000),
        "default_power_limit_mw": number("Default Power Limit", scale=1000),
        "sm_clock_mhz": number("Clocks", "SM"),
        "max_sm_clock_mhz": number("Max Clocks", "SM"),
        "recovery_action": word("GPU Recovery Action") != "None",
        "nvlinks": 18 if card == "h100-mig" else len(re.findall(r"Link \d+: [\d.]+ GB/s", whole)),
        "fabric_state": {"Completed": 3, "N/A": 0}[word("Fabric", "State")],
    }


def test_real_healthy_cards_give_no_finding_idle_or_loaded(library, tmp_path, watch):
    cards = [real_card(card, state) for card in ("h100", "h200", "l40s", "h100-mig") for state in ("idle", "load")]
    assert sum(card["util_pct"] >= 50 for card in cards) == 3
    with StandIn(library, tmp_path / "gpus", gpus=8) as nvml:
        for gpu, switches in enumerate(cards):
            nvml.set(gpu, name=gpu // 2, mig_instances=1, **switches)
        monitor = watch(nvml.environ(), interval_s=0.05)
        devices = monitor.hardware().devices
        until(lambda: all(len(monitor.of(Diagnostics, gpu=gpu)) >= 3 for gpu in range(8)))
    assert [device.pci_device_id for device in devices[:6:2]] == ["2330", "2335", "26b9"]
    inventory = Node(status="up", boot="b", gpu_count=8, kernel_log=True, rdma_devices=())
    state = folded(msgspec.structs.replace(event, node="a") for event in (inventory, *devices, *monitor.events))
    assert build_report(state).findings == ()

    def unchecked():
        records = build_report(state).nodes["a"].checks
        return {each.title for each in records if each.outcome == "unchecked" and each.subject.kind == "gpu"}

    assert unchecked() == {"PCIe speed under load", "row remapping", "NVLink"}
    for mig in (6, 7):
        del state.nodes["a"].gpus[mig]
    assert unchecked() == {"PCIe speed under load"}
