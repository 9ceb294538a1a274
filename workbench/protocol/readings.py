"""The table of numeric telemetry readings. It drives chart history, charts, the details panel and Prometheus."""

from typing import Literal, NamedTuple, TypeAlias

Unit: TypeAlias = Literal["%", "bytes", "bytes/s", "W", "J", "°C", "MHz", "Gbit/s", "s", ""]


class Reading(NamedTuple):
    """`caption` words its value in the details panel. A `line` is charted, and a `limit` is that chart's top."""

    field: str
    unit: Unit
    title: str
    prometheus: str
    caption: str = "{}"
    chart: Literal["line", "limit"] | None = None
    legend: str = ""


class Group(NamedTuple):
    """Readings that share a row of the details panel, called `label`, and a chart, called `title`."""

    label: str
    title: str
    readings: tuple[Reading, ...]

    @property
    def lines(self) -> tuple[Reading, ...]:
        return tuple(reading for reading in self.readings if reading.chart == "line")

    @property
    def limit(self) -> Reading | None:
        return next((reading for reading in self.readings if reading.chart == "limit"), None)


def _group(label: str, title: str, *readings: Reading) -> Group:
    return Group(label, title, readings)


def _traffic(label: str, title: str, prefix: str, prometheus: str) -> Group:
    """`prefix` starts both fields' names, and `prometheus` both metrics' names."""
    received, sent = f"{prometheus}receive_bytes_per_second", f"{prometheus}transmit_bytes_per_second"
    return _group(
        label,
        title,
        Reading(f"{prefix}rx_bytes_s", "bytes/s", f"{title} traffic in", received, "↓ {}", "line", "in"),
        Reading(f"{prefix}tx_bytes_s", "bytes/s", f"{title} traffic out", sent, "↑ {}", "line", "out"),
    )


_MEMORY = (
    Reading("mem_used_bytes", "bytes", "Memory in use", "memory_used_bytes", chart="line"),
    Reading("mem_total_bytes", "bytes", "Memory size", "memory_size_bytes", "of {}", "limit"),
)

GPU = (
    _group(
        "util",
        "Utilization",
        Reading("util_pct", "%", "Share of time in which a kernel ran", "utilization_ratio", chart="line"),
        Reading("mem_util_pct", "%", "Share of time in which memory was used", "memory_busy_ratio", "memory bus {}"),
    ),
    _group(
        "power",
        "Power",
        Reading("power_w", "W", "Power drawn", "power_watts", chart="line"),
        Reading("power_limit_w", "W", "Power limit", "power_limit_watts", "of {}", "limit"),
    ),
    _group("memory", "Memory", *_MEMORY),
    _group(
        "temp",
        "Temperature",
        Reading("temp_c", "°C", "Temperature", "temperature_celsius", chart="line"),
        Reading("mem_temp_c", "°C", "Memory temperature", "memory_temperature_celsius", "memory {}"),
        Reading("fan_pct", "%", "Fan speed", "fan_speed_ratio", "fan {}"),
    ),
    _group(
        "clock",
        "SM clock",
        Reading("sm_clock_mhz", "MHz", "SM clock", "sm_clock_hertz", "SM {}", "line"),
        Reading("mem_clock_mhz", "MHz", "Memory clock", "memory_clock_hertz", "memory {}"),
    ),
    _group(
        "activity",
        "SM activity",
        Reading("sm_active_pct", "%", "Share of the SMs that were busy", "sm_active_ratio", "SM {}", "line"),
        Reading("tensor_active_pct", "%", "Share of the tensor cores in use", "tensor_active_ratio", "tensor {}"),
    ),
    _traffic("NVLink", "NVLink", "nvlink_", "nvlink_"),
    _traffic("PCIe", "PCIe", "pcie_", "pcie_"),
    _group(
        "PCIe link",
        "PCIe link",
        Reading("pcie_gen", "", "PCIe generation now", "pcie_generation", "Gen{}"),
        Reading("pcie_width", "", "PCIe lanes now", "pcie_lanes", "×{}"),
        Reading("pcie_replays", "", "PCIe replays", "pcie_replays_total", "{} replays"),
    ),
    _group(
        "ECC errors",
        "ECC errors",
        Reading("ecc_corrected", "", "Corrected ECC errors", "ecc_corrected_errors_total", "{} corrected"),
        Reading("ecc_uncorrected", "", "Uncorrected ECC errors", "ecc_uncorrected_errors_total", "{} uncorrected"),
    ),
    _group("energy", "Energy", Reading("energy_j", "J", "Energy since the driver loaded", "energy_joules_total")),
)

DIAGNOSTICS = (
    _group(
        "remapped",
        "Remapped rows",
        Reading("remapped_corrected", "", "Rows remapped for corrected errors", "remapped_corrected", "{} corrected"),
        Reading(
            "remapped_uncorrected", "", "Rows remapped for uncorrected errors", "remapped_uncorrected", "{} uncorrected"
        ),
    ),
    _group(
        "remapping",
        "Row remapping",
        Reading("remap_pending", "", "1 while a row remapping waits for a reset", "remap_pending", "pending: {}"),
        Reading("remap_failed", "", "1 if a row remapping has failed", "remap_failed", "failed: {}"),
    ),
    _group(
        "retired",
        "Retired pages",
        Reading("retired_pages", "", "Retired memory pages", "retired_pages", "{} pages"),
        Reading("retirement_pending", "", "1 while a page waits to be retired", "retirement_pending", "pending: {}"),
    ),
    _group(
        "repair",
        "Memory repair",
        Reading("repair_pending", "", "1 while a repair waits for a reset", "repair_pending", "pending: {}"),
        Reading("unrepairable_memory", "", "1 if memory is beyond repair", "unrepairable_memory", "failed: {}"),
        Reading("sram_threshold_exceeded", "", "1 past the SRAM error limit", "sram_threshold_exceeded", "SRAM: {}"),
    ),
    _group(
        "NVLinks",
        "NVLinks",
        Reading("nvlinks_up", "", "NVLinks that are up", "nvlinks_up", "{} up"),
        Reading("nvlinks_down", "", "NVLinks that are down", "nvlinks_down", "{} down"),
        Reading("nvlink_errors", "", "NVLink errors over all links", "nvlink_errors_total", "{} errors"),
        Reading("nvlink_recoveries", "", "NVLink replays and recoveries", "nvlink_recoveries_total", "{} recoveries"),
    ),
    _group(
        "headroom",
        "Thermal margin",
        Reading("temp_margin_c", "°C", "Degrees left until thermal throttling", "temperature_margin_celsius"),
    ),
    _group(
        "time hot",
        "Time in thermal slowdown",
        Reading("sw_thermal_s", "s", "Time in software thermal slowdown", "sw_thermal_seconds_total", "software {}"),
        Reading("hw_thermal_s", "s", "Time in hardware thermal slowdown", "hw_thermal_seconds_total", "hardware {}"),
    ),
    _group(
        "time held",
        "Time limited by power",
        Reading("power_cap_s", "s", "Time at the power cap", "power_cap_seconds_total", "cap {}"),
        Reading("power_brake_s", "s", "Time under the power brake", "power_brake_seconds_total", "brake {}"),
    ),
)

HOST = (
    _group(
        "util",
        "CPU utilization",
        Reading("cpu_pct", "%", "Share of CPU time in use", "cpu_utilization_ratio", chart="line"),
        Reading("io_wait_pct", "%", "Share of CPU time idle, waiting for I/O", "cpu_io_wait_ratio", "I/O wait {}"),
        Reading("cpu_clock_mhz", "MHz", "Mean CPU clock", "cpu_clock_hertz", "at {}"),
        Reading("temp_c", "°C", "Hottest CPU sensor", "cpu_temperature_celsius"),
    ),
    _group("memory", "Memory", *_MEMORY, Reading("swap_used_bytes", "bytes", "Swap", "swap_used_bytes", "swap {}")),
    _traffic("network", "Network", "net_", "network_"),
    _traffic("RDMA", "RDMA", "rdma_", "rdma_"),
    _group(
        "disk",
        "Disk",
        Reading("disk_read_bytes_s", "bytes/s", "Disk reads", "disk_read_bytes_per_second", "↓ {}"),
        Reading("disk_write_bytes_s", "bytes/s", "Disk writes", "disk_write_bytes_per_second", "↑ {}"),
    ),
)

PORT = (
    _group("rate", "Link rate", Reading("link_gbit", "Gbit/s", "Link rate", "link_bytes_per_second")),
    _traffic("traffic", "Port", "", ""),
    _group(
        "link",
        "Link events",
        Reading("link_downed", "", "Times that the link went down", "link_downed_total", "{} drops"),
        Reading("link_recoveries", "", "Recoveries from a link error", "link_recoveries_total", "{} recoveries"),
        Reading("carrier_changes", "", "Times that the carrier came or went", "carrier_changes_total", "{} changes"),
    ),
    _group(
        "errors",
        "Link errors",
        Reading("symbol_errors", "", "Symbol errors", "symbol_errors_total", "{} symbol"),
        Reading("receive_errors", "", "Packets received with an error", "receive_errors_total", "{} receive"),
        Reading("receive_drops", "", "Packets that EFA dropped", "receive_drops_total", "{} dropped"),
        Reading("retransmit_timeouts", "", "EFA's timeouts", "retransmit_timeouts_total", "{} timeouts"),
        Reading("unresponsive_remotes", "", "EFA peers gone silent", "unresponsive_remotes_total", "{} silent"),
        Reading("impaired_remotes", "", "Impaired EFA connections", "impaired_remotes_total", "{} impaired"),
    ),
)


HOST_PART = (
    _group(
        "link",
        "PCIe link",
        Reading("pcie_gen", "", "PCIe generation now", "pcie_generation", "Gen{}"),
        Reading("pcie_width", "", "PCIe lanes now", "pcie_lanes", "×{}"),
        Reading("max_pcie_width", "", "The most lanes that both device and slot allow", "pcie_max_lanes", "of ×{}"),
    ),
    _group(
        "errors",
        "Errors",
        Reading("errors_corrected", "", "Corrected errors", "corrected_errors_total", "{} corrected"),
        Reading("errors_uncorrected", "", "Uncorrected errors", "uncorrected_errors_total", "{} uncorrected"),
        Reading("errors_fatal", "", "Fatal PCIe errors", "fatal_errors_total", "{} fatal"),
        Reading("corrupted_bytes", "bytes", "Memory taken out of use as faulty", "corrupted_bytes", "{} faulty"),
    ),
    _group(
        "room",
        "Free space",
        Reading("free_bytes", "bytes", "Space left on a mount", "free_bytes", "{} free"),
        Reading("total_bytes", "bytes", "Size of a mount", "size_bytes", "of {}"),
        Reading("free_inodes", "", "Inodes left on a mount", "free_inodes", "{} inodes"),
    ),
)


def value_of(event: object, reading: Reading) -> float | None:
    """A list, such as the NVLinks that are down, reads as its length."""
    value: float | tuple[int, ...] | None = getattr(event, reading.field)
    return len(value) if isinstance(value, tuple) else value
