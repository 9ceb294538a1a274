"""What decides whether NCCL can use RDMA on this node: active ports, and the limit on locked memory."""

import re
import resource
from contextlib import suppress
from pathlib import Path

from workbench_agent.telemetry.adapters import read_adapters

_CAP_IPC_LOCK = 14


def active_rdma_ports(sysfs: Path) -> tuple[str, ...]:
    """Such as mlx5_0:1. A NIC's unused ports are listed in sysfs too, and NCCL passes over them."""
    adapters = read_adapters(sysfs.glob("class/infiniband/*"))
    ports = []
    for state in sorted(sysfs.glob("class/infiniband/*/ports/*/state")):
        with suppress(OSError, KeyError):
            if state.read_text().split()[-1:] == ["ACTIVE"] and not adapters[state.parents[2].name].manages_switches:
                ports.append(f"{state.parents[2].name}:{state.parent.name}")
    return tuple(ports)


def locked_memory_limit_bytes() -> int | None:
    """The hard limit, which workers run under. None if there is none, or CAP_IPC_LOCK lifts it."""
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text(errors="replace"))
    is_exempt = capabilities and int(capabilities[1], 16) & (1 << _CAP_IPC_LOCK)
    return None if hard == resource.RLIM_INFINITY or is_exempt else hard
