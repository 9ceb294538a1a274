"""Where a rank runs: its devices, its cores, and the variables that tell it so."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from workbench.protocol.events import Device
from workbench.protocol.jobs import JobSpec, Rendezvous
from workbench_agent.network import interface_towards


class CannotPlace(Exception):
    pass


@dataclass(frozen=True)
class Placement:
    devices: tuple[Device, ...]
    cpu_slots: int

    def cores(self, spec: JobSpec, local_rank: int) -> list[int]:
        """A CPU slot is its share of the cores. Workers on GPUs are not pinned to cores, as in milabench."""
        if not spec.on_cpu:
            return []
        available = sorted(os.sched_getaffinity(0))
        owned = sorted({core for slot in spec.devices for core in _share(available, slot, self.cpu_slots)})
        return _share(owned, local_rank, spec.processes)

    def environment(self, spec: JobSpec, local_rank: int, rendezvous: Rendezvous) -> dict[str, str]:
        gpus = max(1, sum(device.usable for device in self.devices))
        threads = len(self.cores(spec, local_rank)) or max(1, len(os.sched_getaffinity(0)) // gpus)
        defaults = {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
        if interface := interface_towards(rendezvous.address):
            defaults["GLOO_SOCKET_IFNAME"] = interface
            if len(spec.nodes) > 1:
                defaults["NCCL_SOCKET_IFNAME"] = f"={interface}"
        ours = {
            "CUDA_VISIBLE_DEVICES": "" if spec.on_cpu else ",".join(map(self._uuid, spec.devices)),
            "RANK": spec.first_rank + local_rank,
            "LOCAL_RANK": local_rank,
            "WORLD_SIZE": spec.world_size,
            "LOCAL_WORLD_SIZE": spec.processes,
            "GROUP_RANK": spec.node_rank,
            "GROUP_WORLD_SIZE": len(spec.nodes),
            "ROLE_RANK": spec.first_rank + local_rank,
            "ROLE_WORLD_SIZE": spec.world_size,
            "ROLE_NAME": "default",
            "MASTER_ADDR": rendezvous.address,
            "MASTER_PORT": rendezvous.port,
            "TORCHELASTIC_RUN_ID": spec.job,
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
        }
        if spec.work.link_limit_bit_s:
            # Whatever the user chose, nothing may go round the one link that is shaped.
            ours |= {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_IB_DISABLE": 1, "NCCL_MNNVL_ENABLE": 0}
            ours |= {"NCCL_SOCKET_IFNAME": f"={interface}", "GLOO_SOCKET_IFNAME": interface}
        return defaults | dict(os.environ) | _path() | spec.work.env | {k: str(v) for k, v in ours.items()}

    def _uuid(self, gpu: int) -> str:
        # NVML and CUDA number GPUs differently, so an index could put the work on a GPU that we are not watching.
        for device in self.devices:
            if device.gpu == gpu and device.usable and device.uuid:
                return device.uuid
        raise CannotPlace(f"GPU {gpu} has no readable UUID, so nothing can be pinned to it: check it with nvidia-smi.")


def _share(cores: list[int], index: int, count: int) -> list[int]:
    """Equal shares, so that slots can be compared. With more takers than cores, they take turns."""
    size = len(cores) // count
    return cores[index * size : (index + 1) * size] or [cores[index % len(cores)]]


def _path() -> dict[str, str]:
    """A command's `python` is that of the active environment, or else the agent's own."""
    if "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ:
        return {}
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])}
