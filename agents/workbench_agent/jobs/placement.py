"""Where a rank runs: its devices, its cores, and the variables that tell it so."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from workbench.protocol.events import Device
from workbench.protocol.jobs import GPU_CORES_VARIABLE, JobSpec, Rendezvous
from workbench_agent.cgroups import cpu_limit
from workbench_agent.jobs.numa import NumaNode, numa_node_of
from workbench_agent.nccl_config import nccl_settings
from workbench_agent.network import interface_towards, interfaces_on


class CannotPlace(Exception):
    pass


@dataclass(frozen=True)
class Placement:
    devices: tuple[Device, ...]
    cpu_slots: int
    sysfs: Path = Path("/sys")

    def cores(self, spec: JobSpec, local_rank: int) -> list[int]:
        """The cores to pin a worker to, if any. A CPU slot is an equal share of them."""
        if not spec.on_cpu:
            nodes = self.numa_nodes(spec)
            # A job has either a process for each GPU, or one that drives them all.
            own = nodes[local_rank : local_rank + 1] if spec.processes > 1 else nodes
            return sorted({core for node in own for core in node.cores})
        available = sorted(os.sched_getaffinity(0))
        owned = sorted({core for slot in spec.devices for core in _share(available, slot, self.cpu_slots)})
        return _share(owned, local_rank, spec.processes)

    def numa_nodes(self, spec: JobSpec) -> list[NumaNode]:
        """For each of the job's GPUs, with the cores that the agent may use. Empty if the job is not to be pinned."""
        if spec.on_cpu or not spec.work.pin_numa:
            return []
        bus_ids = {device.gpu: device.pci_bus_id for device in self.devices}
        allowed = os.sched_getaffinity(0)
        nodes = []
        for gpu in spec.devices:
            node = numa_node_of(bus_ids.get(gpu), self.sysfs)
            # Slurm or a container may keep the agent off that node's cores.
            if node is None or not node.cores & allowed:
                return []
            nodes.append(NumaNode(node.number, node.cores & allowed))
        return nodes

    def environment(self, spec: JobSpec, local_rank: int, rendezvous: Rendezvous) -> dict[str, str]:
        threads = self._cores_per_gpu()
        if cores := self.cores(spec, local_rank):
            threads = len(cores) if spec.on_cpu else min(threads, len(cores))
        defaults = {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
        if interface := interface_towards(rendezvous.address):
            defaults["GLOO_SOCKET_IFNAME"] = interface
            if len(spec.nodes) > 1 and "NCCL_SOCKET_IFNAME" not in nccl_settings(dict(os.environ) | spec.work.env):
                # The leading = asks for exact names. NCCL spreads its sockets over all of them.
                names = dict.fromkeys([interface, *interfaces_on(rendezvous.networks)])
                defaults["NCCL_SOCKET_IFNAME"] = "=" + ",".join(names)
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
        if not spec.work.command:
            ours[GPU_CORES_VARIABLE] = json.dumps([sorted(node.cores) for node in self.numa_nodes(spec)])
        if spec.work.link_limit_bit_s:
            # Whatever the user chose, all traffic must cross the one link that is shaped.
            ours |= {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_IB_DISABLE": 1, "NCCL_MNNVL_ENABLE": 0}
            ours |= {"NCCL_SOCKET_IFNAME": f"={interface}", "GLOO_SOCKET_IFNAME": interface}
        return defaults | dict(os.environ) | _path() | spec.work.env | {k: str(v) for k, v in ours.items()}

    def _cores_per_gpu(self) -> int:
        gpus = max(1, sum(device.usable for device in self.devices))
        cores = len(os.sched_getaffinity(0))
        # A container may see all the host's cores, and be paused whenever its threads have used up its quota.
        return max(1, int(cpu_limit(cores) or cores) // gpus)

    def _uuid(self, gpu: int) -> str:
        # NVML and CUDA number GPUs differently, so an index could put the work on a GPU that we are not watching.
        for device in self.devices:
            if device.gpu == gpu and device.usable and device.uuid:
                return device.uuid
        raise CannotPlace(f"GPU {gpu} has no readable UUID, so nothing can be pinned to it: check it with nvidia-smi.")


def _share(cores: list[int], index: int, count: int) -> list[int]:
    """Equal shares, so that slots can be compared. With more shares than cores, a core is in several."""
    size = len(cores) // count
    return cores[index * size : (index + 1) * size] or [cores[index % len(cores)]]


def _path() -> dict[str, str]:
    """A command's `python` is that of the active environment, or else the agent's own."""
    if "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ:
        return {}
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])}
