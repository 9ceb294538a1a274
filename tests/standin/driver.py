"""Builds the stand-in NVML library and flips its switches.

    with StandIn(build(folder / "lib"), folder / "state", gpus=8) as nvml:
        agent = subprocess.Popen(command, env=nvml.environ())
        nvml.set(3, temp_c=91)
        nvml.fail(5, LOST)

Only a new process sees the library, because the loader reads LD_LIBRARY_PATH once.
"""

import mmap
import os
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Literal, Self

import pytest

MAX_GPUS = 16
DRIVER = MAX_GPUS  # in place of a GPU, for the switch "init"
GIB = 2**30

# How a call fails: with one of NVML's codes, by blocking until `repair`, or with a segmentation fault.
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, LOST, RESET_REQUIRED, MISMATCH, UNKNOWN = 3, 4, 9, 15, 16, 18, 999
HANG, CRASH = -1, -2

# Every switch, with a healthy H100's value. Those that are None have no value, and can only fail.
SWITCHES = {
    **dict.fromkeys(["all", "init", "handle", "uuid", "vbios", "fields", "events", "event_wait", "serial"]),
    "field_delay_us": 0,  # how long a query of field values takes
    "field_timestamps": 1,
    "listed": 1,  # read when NVML starts; a GPU that is not listed renumbers those after it
    "name": 100,  # "Stand-in H100"; a negative number gives bytes that are not UTF-8
    "bus": 0x10,
    "pci_device_id": 0x2330,
    "pci_subsystem_id": 0x16C1,
    "virtualization": 0,  # 1 is a guest's passthrough
    "c2c": 0,
    "max_temp_c": 87,
    "cpu_mask": 0xFFFFF,
    "mig": 0,
    "mig_instances": 0,
    "util_pct": 87,
    "mem_util_pct": 41,
    "gpm": 1,
    "sm_active_pct": 78,
    "tensor_active_pct": 55,
    "mem_used_bytes": 20 * GIB,
    "mem_reserved_bytes": GIB // 2,
    "mem_total_bytes": 80 * GIB,
    "power_mw": 512_345,
    "power_limit_mw": 700_000,
    "default_power_limit_mw": 700_000,
    "energy_mj": 123_456_789_012,
    "temp_c": 61,
    "mem_temp_c": 68,
    "temp_margin_c": 26,
    "fan_pct": 45,
    "sm_clock_mhz": 1755,
    "mem_clock_mhz": 2619,
    "max_sm_clock_mhz": 1980,
    "reasons": 0,
    "power_cap_ns": 0,
    "sw_thermal_ns": 0,
    "hw_thermal_ns": 0,
    "power_brake_ns": 0,
    "remapped_corrected": 0,  # a failure here fails all four
    "remapped_uncorrected": 0,
    "remap_pending": 0,
    "remap_failed": 0,
    "retires_pages": 0,  # as a V100 does
    "retired_pages": 0,
    "retirement_pending": 0,
    "sram_threshold_exceeded": 0,
    "unrepairable_memory": 0,
    "channel_repair_pending": 0,
    "tpc_repair_pending": 0,
    "recovery_action": 0,
    "ecc_corrected": 0,
    "ecc_uncorrected": 0,
    "pcie_gen": 5,
    "pcie_width": 16,
    "max_pcie_gen": 5,
    "max_pcie_width": 16,
    "card_pcie_gen": 5,
    "pcie_replays": 0,
    "pcie_counter_bits": 32,
    "pcie_rx_bytes_s": 2_000_000_000,
    "pcie_tx_bytes_s": 500_000_000,
    "nvlink_rx_bytes_s": 90_000_000_000,
    "nvlink_tx_bytes_s": 60_000_000_000,
    "nvlinks": 18,
    "nvlinks_down": 0,  # a bit for each link
    "nvlinks_asleep": 0,
    "nvlink_version": 4,  # 5 counts errors for each link, and has no totals
    "nvlink_errors": 0,  # replays, or NVLink 5's receive errors
    "nvlink_crc_errors": 0,
    "peer_access": 1,
    "fabric_state": 3,
    "fabric_status": 0,
    "fabric_health": 1,
    "fabric_health_mask": 0,
    "pid": 0,
    "graphics_pid": 0,
    "process_mem_bytes": 19 * GIB,
}
_VALUE, _FAILURE, _CALLS = range(3)


def build(folder: Path, names: Literal["both", "old", "new"] = "both") -> Path:
    """Compiles the library into `folder` and returns that, or skips the test where there is no compiler."""
    compiler = shutil.which("cc")
    if compiler is None:
        pytest.skip("the stand-in NVML library needs a C compiler (cc)")
    folder.mkdir(parents=True, exist_ok=True)
    switches = ", ".join(f"S_{name}" for name in SWITCHES)
    constants = f"MAX_GPUS = {MAX_GPUS}, HANG = {HANG}, CRASH = {CRASH}"
    (folder / "switches.h").write_text(f"enum {{ {switches}, SWITCHES }};\nenum {{ {constants} }};\n")
    defines = [f"-D{era.upper()}_NAMES" for era in ("old", "new") if names in (era, "both")]
    source, library = Path(__file__).with_name("nvml.c"), folder / "libnvidia-ml.so.1"
    subprocess.run([compiler, "-shared", "-fPIC", *defines, "-I", folder, "-o", library, source], check=True)
    return folder


def uuid(gpu: int, instance: int = 0) -> str:
    """MIG instances count from 1."""
    return f"{'MIG' if instance else 'GPU'}-{0xA0000000 + gpu:08x}-5a5a-4000-8000-{instance:012x}"


class StandIn:
    """One machine's GPUs. Every change reaches running processes at once."""

    def __init__(self, library: Path, folder: Path, gpus: int = 8, model: str | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if model:
            (folder / "model0").write_text(model)
        self.variables = {"LD_LIBRARY_PATH": str(library), "STANDIN_NVML": str(folder)}
        with (folder / "table0").open("w+b") as file:
            file.truncate((MAX_GPUS + 1) * len(SWITCHES) * 3 * 8)
            self._table = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._xids = []
        for gpu in range(gpus):
            self.set(gpu, **{name: value or 0 for name, value in SWITCHES.items()} | {"bus": 0x10 + 8 * gpu})
            os.mkfifo(folder / f"xids{gpu}")
            self._xids.append(os.open(folder / f"xids{gpu}", os.O_RDWR))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._xids:
            os.close(self._xids.pop())

    def environ(self) -> dict[str, str]:
        """This process's environment with the stand-in, and without anything that would hide its GPUs."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "SLURM_"))}
        return kept | self.variables

    def set(self, gpu: int, **values: int) -> None:
        for switch, value in values.items():
            self._table[self._place(gpu, switch) + _VALUE] = value

    def fail(self, gpu: int, failure: int, switch: str = "all") -> None:
        self._table[self._place(gpu, switch) + _FAILURE] = failure

    def repair(self, gpu: int, switch: str = "all") -> None:
        self.fail(gpu, 0, switch)

    def calls(self, gpu: int, switch: str) -> int:
        """Calls that have begun, failed ones included."""
        return self._table[self._place(gpu, switch) + _CALLS]

    def xid(self, gpu: int, xid: int) -> None:
        os.write(self._xids[gpu], struct.pack("Q", xid))

    def _place(self, gpu: int, switch: str) -> int:
        return (gpu * len(SWITCHES) + list(SWITCHES).index(switch)) * 3
