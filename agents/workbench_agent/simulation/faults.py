"""What each fault does to the simulated hardware. Nothing tells the workbench: it has only the measurements."""

import math

from msgspec.structs import replace

from workbench.protocol.errors import InputError
from workbench.protocol.events import HostPart
from workbench.protocol.kernel_log.parser import LogParser
from workbench.protocol.simulated_faults import Fault
from workbench.protocol.xids import xid_alert
from workbench_agent.simulation.node import SimulatedNode

ONSET_S = 4.0


class Injection:
    def __init__(self, fault: Fault, nodes: list[SimulatedNode]) -> None:
        if fault.node > len(nodes) or (fault.gpu or 0) >= len(nodes[0].gpus):
            raise InputError(
                f"The fault {fault.kind} is outside the fleet, which has sim-1 to sim-{len(nodes)} with GPUs 0 to "
                f"{len(nodes[0].gpus) - 1}: name another place, or a larger size."
            )
        self.due_s = math.inf
        self._fault = fault
        self._node = nodes[fault.node - 1]

    def advance(self) -> None:
        self.due_s = math.inf
        node, fault = self._node, self._fault
        if fault.kind == "link":
            node.link_share = 0.25
        elif fault.kind == "disk":
            node.disk_share = 0.3
        elif fault.kind == "port":
            node.port_beside(fault.gpu or 0).up = False
        else:
            self._break_host()
        node.refresh()
        for gpu in node.gpus if fault.gpu is None else [node.gpus[fault.gpu]]:
            match fault.kind:
                case "thermal":
                    gpu.heating_c_per_w, gpu.temp_c = 1.2, 88.0  # so bad that it stays hot while idle
                case "power":
                    gpu.power_limit_w = 250.0
                case "pcie":
                    gpu.pcie_width = 4
                case "slow":
                    gpu.base_speed *= 0.88
                case "memory":
                    gpu.memory_share = 0.6
                case "corrupt":
                    gpu.corrupts = True
                case "lost":
                    gpu.lost = True
                case "ecc":
                    gpu.ecc_corrected, gpu.ecc_uncorrected = 37, 2
                case "xid":
                    node.alerts.append(xid_alert(gpu.device.gpu, 63))
                case "nvlink":
                    gpu.nvlinks_down = (4, 5)
                case "remap":
                    gpu.remapped_uncorrected, gpu.remap_failed = 8, True

    def _break_host(self) -> None:
        node, host = self._node, self._node.host
        beside = node.ports.index(node.port_beside(self._fault.gpu or 0))
        match self._fault.kind:
            case "aer":
                host.drive = replace(host.drive, errors_fatal=1)
            case "adapter":
                host.adapters[beside] = replace(host.adapters[beside], pcie_width=4)
            case "dimm":
                host.dimms = [HostPart(part="CPU1_DIMM_B2", role="dimm", errors_corrected=0, errors_uncorrected=1)]
            case "lockup":
                node.alerts += LogParser({}).alerts(["watchdog: BUG: soft lockup - CPU#17 stuck for 26s!"])
            case "mount":
                host.root = replace(host.root, state="made read-only")
