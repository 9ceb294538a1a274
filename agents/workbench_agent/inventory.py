"""What this node is made of. Versions are read from package metadata, since the agent never imports torch."""

import os
import platform
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from workbench.protocol import VERSION
from workbench.protocol.events import Node
from workbench.protocol.masking import Masker
from workbench.protocol.text import one_line
from workbench_agent import cgroups
from workbench_agent.nccl_config import nccl_settings
from workbench_agent.rdma_inventory import active_rdma_ports, locked_memory_limit_bytes
from workbench_agent.telemetry.monitor import Hardware
from workbench_agent.telemetry.rdma import rdma_devices
from workbench_agent.telemetry.sysfs import read_text


def describe_node(*, sysfs: Path, interval_s: float) -> Node:
    """All that can be known without the GPU driver."""
    settings = Masker({}).settings(nccl_settings(os.environ) | dict(os.environ))
    cores, memory_bytes = len(os.sched_getaffinity(0)), psutil.virtual_memory().total
    return Node(
        status="up",
        hostname=socket.gethostname(),
        os=_operating_system(),
        kernel=platform.release(),
        bios=one_line(read_text(sysfs / "class/dmi/id/bios_version") or "") or None,
        boot_id=read_text("/proc/sys/kernel/random/boot_id"),
        booted_at=round(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)),
        cpu_model=_search(Path("/proc/cpuinfo"), r"model name\s*: (.+)") or platform.machine(),
        cpu_count=cores,
        cpu_limit=cgroups.cpu_limit(cores),
        cpus_online=psutil.cpu_count(),
        mem_total_bytes=memory_bytes,
        mem_limit_bytes=cgroups.memory_limit_bytes(memory_bytes),
        rdma_devices=rdma_devices(sysfs),
        rdma_active_ports=active_rdma_ports(sysfs),
        locked_memory_limit_bytes=locked_memory_limit_bytes(),
        **_package_versions(),
        python=platform.python_version(),
        version=VERSION,
        env=tuple(one_line(f"{k}={v}") for k, v in sorted(settings.items()) if k.startswith(("NCCL_", "CUDA_"))),
        interval_s=interval_s,
    )


def with_hardware(node: Node, hardware: Hardware, *, cpu_slots: int) -> Node:
    models = dict.fromkeys(device.model for device in hardware.devices if device.model)
    return msgspec.structs.replace(
        node,
        cpu_slots=None if any(device.usable for device in hardware.devices) else cpu_slots,
        gpu_count=len(hardware.devices),
        gpu_model=", ".join(models) or None,
        driver=hardware.driver,
        pci_gpu_count=hardware.bus.gpus,
        nvswitch_count=hardware.bus.nvswitches,
        pci_adapters=hardware.bus.adapters,
        gpus_hidden=hardware.gpus_hidden,
        kernel_log=hardware.kernel_log,
    )


def _package_versions() -> dict[str, Any]:
    command = [sys.executable, "-P", "-m", "workbench_agent.package_versions"]
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    return msgspec.json.decode(output.splitlines()[-1], type=dict[str, str | None])


def _operating_system() -> str:
    kernel = f"{platform.system()} {platform.release()}"
    with suppress(OSError, KeyError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel


def _search(path: Path, pattern: str) -> str | None:
    with suppress(OSError):
        if found := re.search(pattern, path.read_text(errors="replace")):
            return found[1].strip()
    return None
