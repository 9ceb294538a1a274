"""What this node is made of. Versions are read from package metadata, since the agent never imports torch."""

import os
import platform
import re
import socket
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import msgspec
import psutil

from workbench.protocol import VERSION
from workbench.protocol.events import Node
from workbench.protocol.masking import Masker
from workbench.protocol.text import one_line
from workbench_agent.nccl_config import nccl_settings
from workbench_agent.rdma_inventory import active_rdma_ports, locked_memory_limit_bytes
from workbench_agent.telemetry.monitor import Hardware
from workbench_agent.telemetry.rdma import rdma_devices


def describe_node(*, sysfs: Path, interval_s: float) -> Node:
    """All that can be known without the GPU driver."""
    settings = Masker({}).settings(nccl_settings(os.environ) | dict(os.environ))
    return Node(
        status="up",
        hostname=socket.gethostname(),
        os=_operating_system(),
        cpu_model=_search(Path("/proc/cpuinfo"), r"model name\s*: (.+)") or platform.machine(),
        cpu_count=len(os.sched_getaffinity(0)),
        mem_total_bytes=psutil.virtual_memory().total,
        rdma_devices=rdma_devices(sysfs),
        rdma_active_ports=active_rdma_ports(sysfs),
        locked_memory_limit_bytes=locked_memory_limit_bytes(),
        cuda=_torch_cuda(),
        nccl=_version("nvidia-nccl-cu13") or _version("nvidia-nccl-cu12"),
        torch=_version("torch"),
        torchvision=_version("torchvision"),
        transformers=_version("transformers"),
        timm=_version("timm"),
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


def _version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _torch_cuda() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        path = Path(str(metadata.distribution("torch").locate_file("torch/version.py")))
        return _search(path, r"(?m)^cuda\b.*= '([\d.]+)'")
    return None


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
