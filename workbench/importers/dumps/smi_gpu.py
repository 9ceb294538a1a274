"""One GPU's section of `nvidia-smi -q`. Each reading lists its paths in the text and the XML of drivers from 470 on."""

import re
from xml.etree.ElementTree import Element

from workbench.importers.documents import label, number
from workbench.importers.dumps.machine import GpuDump
from workbench.protocol.events import Device, Diagnostics, Gpu
from workbench.protocol.xids import RECOVERY_ACTIONS

_Process = tuple[int, str | None, int | None]  # its id, name and memory
_MIB = 1 << 20
_HELD_BYTES = 1 << 30
_NUMBER = re.compile(r"(-?[0-9]{1,18}(?:\.[0-9]{1,6})?) ?(?:[%xCW]|MiB|MHz|us)?")
_UNKNOWN = ("n/a", "[n/a]", "not supported", "insufficient permissions", "requested functionality has been deprecated")
_ERRORS = ("unknown error", "err!", "[unknown error]")
_NEEDS_RESET, _LOST = "gpu requires reset", "gpu is lost"
_GENERATION = ("pci/gpu_link_info/pcie_generation", "pci/pci_gpu_link_info/pcie_gen")
_WIDTH = ("pci/gpu_link_info/link_width", "pci/pci_gpu_link_info/link_widths")
_POWER = ("gpu_power_readings", "power_readings")
_REASON_LISTS = ("clocks_event_reasons", "clocks_throttle_reasons")
# By the end of each one's tag.
_REASONS = {
    "idle": "idle",
    "applications_clocks_setting": "app_clocks",
    "sw_power_cap": "power_cap",
    "hw_slowdown": "hw_slowdown",
    "sync_boost": "sync_boost",
    "sw_thermal_slowdown": "sw_thermal",
    "hw_thermal_slowdown": "hw_thermal",
    "hw_power_brake_slowdown": "power_brake",
}
_VIRTUALIZATION = {"none": "none", "pass-through": "passthrough", "vgpu": "vgpu", "host vgpu": "host"}
_RECOVERY = {"none": 0, "reset": 1, "reboot": 2, "drain p2p": 3, "drain and reset": 4}
_FABRIC_STATES = {"not started": "not started", "in progress": "starting", "not supported": "none"}
# The items of the fabric's health, the gravest first: each one's healthy values, and the fault that any other is.
_FABRIC_HEALTH = {
    "route_unhealthy": (("false",), "unhealthy"),
    "incorrect_configuration": (("none", "false"), "misconfigured"),
    "partition_assigned": (("true", "yes"), "misconfigured"),
    "bandwidth": (("full",), "degraded"),
    "route_recovery_in_progress": (("false",), "recovering"),
    "access_timeout_recovery": (("false",), "recovering"),
}
_VITAL = {
    "util_pct": ("utilization/gpu", "utilization/gpu_util"),
    "mem_used_bytes": ("fb_memory_usage/used",),
    "power_w": tuple(f"{power}/{draw}" for power in _POWER for draw in ("power_draw", "average_power_draw")),
    "temp_c": ("temperature/gpu_current_temp", "temperature/gpu_temp"),
    "sm_clock_mhz": ("clocks/sm", "clocks/sm_clock"),
    "throttle_reasons": (*_REASON_LISTS, *(f"{each}/*" for each in _REASON_LISTS)),
    "ecc_uncorrected": ("ecc_errors/volatile/dram_uncorrectable",),
    "pcie_width": (f"{_WIDTH[0]}/current", f"{_WIDTH[1]}/current_link_width"),
}


def text_at(element: Element, *paths: str) -> str | None:
    """The first value that is known."""
    for path in paths:
        text = " ".join((element.findtext(path) or "").split())
        if text and text.lower() not in (*_UNKNOWN, *_ERRORS, _NEEDS_RESET, _LOST):
            return label(text)
    return None


class _Section:
    def __init__(self, element: Element) -> None:
        self.element = element

    def text(self, *paths: str) -> str | None:
        return text_at(self.element, *paths)

    def word(self, *paths: str) -> str:
        return (self.text(*paths) or "").lower()

    def real(self, *paths: str) -> float | None:
        found = _NUMBER.fullmatch(self.text(*paths) or "")
        return number(found[1]) if found else None

    def count(self, *paths: str, unit: int = 1) -> int | None:
        value = self.real(*paths)
        return int(value) * unit if value is not None and 0 <= value * unit < 2**62 else None

    def flag(self, *paths: str) -> bool | None:
        return {"yes": True, "enabled": True, "no": False, "disabled": False}.get(self.word(*paths))

    def total(self, *paths: str) -> int | None:
        counts = [count for path in paths if (count := self.count(path)) is not None]
        return min(sum(counts), 2**62) if counts else None

    def has_error(self, *paths: str) -> bool:
        return any((self.element.findtext(path) or "").strip().lower() in _ERRORS for path in paths)

    def power_w(self, *tags: str) -> float | None:
        return self.real(*(f"{power}/{tag}" for power in _POWER for tag in tags))

    def pcie(self, parents: tuple[str, str], in_text: str, in_xml: str) -> int | None:
        value = self.count(f"{parents[0]}/{in_text}", f"{parents[1]}/{in_xml}")
        return value if value and value <= 32 else None

    def seconds(self, in_text: str, in_xml: str) -> float | None:
        counters = "clocks_event_reasons_counters"
        microseconds = self.real(f"{counters}/{in_text}", f"{counters}/{counters}_{in_xml}")
        return None if microseconds is None else round(microseconds / 1e6, 1)


def read_gpu(gpu: int, element: Element) -> GpuDump:
    section = _Section(element)
    values = {(each.text or "").strip().strip("[]").lower() for each in element.iter()}
    device = _device(gpu, section)
    if _LOST in values:
        return GpuDump(device, Gpu(gpu=gpu, status="lost"))
    return GpuDump(device, _sample(device, section), _diagnostics(gpu, section, needs_reset=_NEEDS_RESET in values))


def _device(gpu: int, section: _Section) -> Device:
    def pci_id(*paths: str) -> str | None:
        found = re.fullmatch(r"(?:0x)?([0-9a-f]{4})[0-9a-f]{4}", section.word(*paths))
        return found[1] if found else None

    mig = section.flag("mig_mode/current", "mig_mode/current_mig")
    instances = section.element.findall("mig_device") + section.element.findall("mig_devices/mig_device")
    limits = ("gpu_max_operating_temp", "gpu_temp_max_gpu_threshold", "gpu_slowdown_temp", "gpu_temp_slow_threshold")
    return Device(
        gpu=gpu,
        uuid=section.text("gpu_uuid", "uuid"),
        model=section.text("product_name"),
        serial=section.text("serial_number", "serial"),
        vbios=section.text("vbios_version"),
        pci_bus_id=label(section.element.get("id")),
        pci_device_id=pci_id("pci/device_id", "pci/pci_device_id"),
        pci_subsystem_id=pci_id("pci/sub_system_id", "pci/pci_sub_system_id"),
        mem_total_bytes=section.count("fb_memory_usage/total", unit=_MIB),
        power_limit_w=section.power_w("current_power_limit", "enforced_power_limit", "power_limit"),
        default_power_limit_w=section.power_w("default_power_limit"),
        max_sm_clock_mhz=section.count("max_clocks/sm", "max_clocks/sm_clock"),
        max_pcie_gen=section.pcie(_GENERATION, "max", "max_link_gen"),
        max_pcie_width=section.pcie(_WIDTH, "max", "max_link_width"),
        card_pcie_gen=section.pcie(_GENERATION, "device_max", "max_device_link_gen"),
        c2c=section.flag("gpu_c2c_mode", "c2c_mode"),
        virtualization=_VIRTUALIZATION.get(section.word("gpu_virtualization_mode/virtualization_mode")),
        max_temp_c=section.real(*(f"temperature/{tag}" for tag in limits)),
        mig=mig,
        mig_instances=len(instances) if mig else None,
    )


def _sample(device: Device, section: _Section) -> Gpu:
    def ecc(kind: str, before_turing: str) -> int | None:
        tags = (f"sram_{kind}", f"sram_{kind}_parity", f"sram_{kind}_sec_ded", f"sram_{kind}_secded", f"dram_{kind}")
        return section.total(*(f"ecc_errors/volatile/{tag}" for tag in (*tags, f"{before_turing}/total")))

    used_bytes = section.count(*_VITAL["mem_used_bytes"], unit=_MIB)
    processes = _processes(section, used_bytes)
    return Gpu(
        gpu=device.gpu,
        status="ok",
        failed_readings=tuple(field for field, paths in _VITAL.items() if section.has_error(*paths)) or None,
        util_pct=section.real(*_VITAL["util_pct"]),
        mem_util_pct=section.real("utilization/memory", "utilization/memory_util"),
        mem_used_bytes=used_bytes,
        mem_total_bytes=device.mem_total_bytes,
        power_w=section.power_w("power_draw", "average_power_draw", "instantaneous_power_draw", "instant_power_draw"),
        power_limit_w=device.power_limit_w,
        temp_c=section.real(*_VITAL["temp_c"]),
        mem_temp_c=section.real("temperature/memory_current_temp", "temperature/memory_temp"),
        fan_pct=section.real("fan_speed"),
        sm_clock_mhz=section.count(*_VITAL["sm_clock_mhz"]),
        mem_clock_mhz=section.count("clocks/memory", "clocks/mem_clock"),
        throttle_reasons=_throttle_reasons(section.element),
        ecc_corrected=ecc("correctable", "single_bit"),
        ecc_uncorrected=ecc("uncorrectable", "double_bit"),
        pcie_gen=section.pcie(_GENERATION, "current", "current_link_gen"),
        pcie_width=section.pcie(_WIDTH, "current", "current_link_width"),
        pcie_replays=section.count("pci/replays_since_reset", "pci/replay_counter"),
        process_ids=None if processes is None else tuple(pid for pid, _, _ in processes),
        process_names=None if processes is None else tuple(name for _, name, _ in processes),
        process_mem_bytes=None if processes is None else tuple(used for _, _, used in processes),
    )


def _throttle_reasons(element: Element) -> tuple[str, ...] | None:
    states = {
        reason: (each.text or "").strip().lower()
        for tag in _REASON_LISTS
        for each in element.iterfind(f"{tag}//*")
        for ending, reason in _REASONS.items()
        if each.tag.endswith(ending)
    }
    if not {"active", "not active"} & set(states.values()):
        return None
    return tuple(reason for reason in _REASONS.values() if states.get(reason) == "active")


def _processes(section: _Section, used_bytes: int | None) -> list[_Process] | None:
    """As an agent lists them: those that compute, or else those that draw, if they hold much memory."""
    listed = section.element.find("processes")
    if listed is None or (listed.text or "").strip().lower() not in ("", "none"):
        return None
    computing: list[_Process] = []
    drawing: list[_Process] = []
    for process in map(_Section, (*listed.iterfind("process_id"), *listed.iterfind("process_info"))):
        if (pid := process.count(".", "pid")) is not None:
            name = (process.text("name", "process_name") or "").partition(" ")[0].rpartition("/")[2]
            entry = (pid, name or None, process.count("used_gpu_memory", "used_memory", unit=_MIB))
            (drawing if process.word("type") == "g" else computing).append(entry)
    return computing or (drawing if (used_bytes or 0) >= _HELD_BYTES else [])


def _diagnostics(gpu: int, section: _Section, *, needs_reset: bool) -> Diagnostics:
    repairs = {section.flag(f"ecc_errors/{part}_repair_pending") for part in ("channel", "tpc")} - {None}
    retired = ("single_bit_ecc", "double_bit_ecc", "multiple_single_bit_retirement/retired_count")
    pending = ("pending_page_blacklist", "pending_page_retirement", "pending_blacklist", "pending_retirement")
    return Diagnostics(
        gpu=gpu,
        remapped_corrected=section.count("remapped_rows/correctable_error", "remapped_rows/remapped_row_corr"),
        remapped_uncorrected=section.count("remapped_rows/uncorrectable_error", "remapped_rows/remapped_row_unc"),
        remap_pending=section.flag("remapped_rows/pending", "remapped_rows/remapped_row_pending"),
        remap_failed=section.flag("remapped_rows/remapping_failure_occurred", "remapped_rows/remapped_row_failure"),
        retired_pages=section.total(*(f"retired_pages/{tag}" for tag in (*retired, "double_bit_retirement/*"))),
        retirement_pending=section.flag(*(f"retired_pages/{tag}" for tag in pending)),
        sram_threshold_exceeded=section.flag("ecc_errors/aggregate/sram_threshold_exceeded"),
        unrepairable_memory=section.flag("ecc_errors/unrepairable_memory"),
        repair_pending=any(repairs) if repairs else None,
        recovery_action=_recovery_action(section, needs_reset=needs_reset),
        fabric=_fabric(section),
        temp_margin_c=section.real("temperature/gpu_t_limit_temp", "temperature/gpu_temp_tlimit"),
        power_cap_s=section.seconds("sw_power_capping", "sw_power_cap"),
        sw_thermal_s=section.seconds("sw_thermal_slowdown", "sw_therm_slowdown"),
        hw_thermal_s=section.seconds("hw_thermal_slowdown", "hw_therm_slowdown"),
        power_brake_s=section.seconds("hw_power_braking", "hw_power_brake"),
    )


def _recovery_action(section: _Section, *, needs_reset: bool) -> str | None:
    """Drivers before 570 give two flags in its place."""
    action = section.word("gpu_recovery_action")
    if action not in ("", "none"):
        return RECOVERY_ACTIONS[_RECOVERY[action]] if action in _RECOVERY else action
    reset = section.flag("gpu_reset_status/reset_required")
    if reset or needs_reset:
        return RECOVERY_ACTIONS[_RECOVERY["reset"]]
    if section.flag("gpu_reset_status/drain_and_reset_recommended"):
        return RECOVERY_ACTIONS[_RECOVERY["drain and reset"]]
    return "none" if action or reset is False else None


def _fabric(section: _Section) -> str | None:
    state = section.word("fabric/state")
    if state != "completed":
        is_absent = (section.element.findtext("fabric/state") or "").strip() == "N/A"
        return "none" if is_absent else _FABRIC_STATES.get(state)
    if section.word("fabric/status") not in ("success", "nvml_success", ""):
        return "failed"
    for tag, (healthy, fault) in _FABRIC_HEALTH.items():
        if section.word(f"fabric/health/{tag}") not in ("", *healthy):
            return fault
    return {"": "ok", "healthy": "ok", "limited capacity": "degraded"}.get(
        section.word("fabric/health/summary"), "unhealthy"
    )
