"""Whole machines on the stand-in, from a description such as those of ../shared/data/health-cases."""

import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.harness import wait_for
from tests.standin import driver
from tests.standin.sysfs import add_pci_device, add_port, write
from workbench.analysis.report import build_report
from workbench.protocol.events import Gpu, HostPart, Port, Run
from workbench.state.fold import State
from workbench_agent.local import LocalMachine
from workbench_agent.telemetry.monitor import TelemetryOptions

_IDLE = {
    "util_pct": 0,
    "mem_used_bytes": 0,
    "reasons": 1,
    "temp_c": 33,
    "temp_margin_c": 54,
    "power_mw": 70_000,
}
_STATES = {"ACTIVE": 4, "DOWN": 1, "INIT": 2, "LinkUp": 5, "Polling": 2, "Disabled": 3}


class Machine:
    """Eight idle H100s, unless the description says otherwise."""

    def __init__(self, library, folder, description):
        self.gpus = description.get("gpus", 8)
        self.nvml = driver.StandIn(
            library, folder / "nvml", self.gpus, description.get("model", "NVIDIA H100 80GB HBM3")
        )
        self.sysfs, self.kmsg = folder / "sys", folder / "kmsg"
        self.kmsg.touch()
        for gpu in range(self.gpus):
            self.nvml.set(gpu, **_IDLE)
            add_pci_device(self.sysfs, 0x10 + 8 * gpu)
        self.env = self.nvml.variables | {
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(self.gpus))),
            "WORKBENCH_SYSFS": str(self.sysfs),
            "WORKBENCH_KMSG": str(self.kmsg),
        }
        self.apply(description)

    def apply(self, description):
        for gpu in range(self.gpus):
            self.nvml.set(gpu, **description.get("all", {}) | description.get("gpu", {}).get(gpu, {}))
        for gpu, failure, switch in description.get("fail", ()):
            self.nvml.fail(gpu, getattr(driver, failure), switch)
        for name, words in description.get("ports", {}).items():
            state, physical, rate, layer, *counters = words.split()
            port = self.sysfs / "class/infiniband" / name / "ports/1"
            write(
                port if port.exists() else add_port(self.sysfs, name),
                state=f"{_STATES[state]}: {state}",
                phys_state=f"{_STATES[physical]}: {physical}",
                rate=f"{rate} Gb/sec (4X)",
                link_layer=layer,
                **dict(f"counters__{each}".split("=") for each in counters),
            )
        write(self.sysfs, **description.get("files", {}))
        if description.get("rotate"):
            self.kmsg.rename(self.kmsg.with_suffix(".1"))
        with self.kmsg.open("a") as file:
            file.write(description.get("kmsg", ""))

    def close(self):
        self.nvml.__exit__()

    def read(self, name):
        """The events of two samples, from the agent's own readers in this process."""
        events = []
        with pytest.MonkeyPatch.context() as patch:
            for variable, value in self.env.items():
                patch.setenv(variable, value)
            options = TelemetryOptions(0.2, self.sysfs, self.kmsg)
            with closing(LocalMachine(options, cpu_slots=1, shaping=None)) as machine:
                machine.open(lambda new: events.extend(replace(event, time=time.time()) for event in new))
                ports = len(list(self.sysfs.glob("class/infiniband/*/ports/*")))

                def is_read():
                    samples = [event.gpu for event in events if isinstance(event, Gpu) and event.status != "stalled"]
                    seen = {event.port for event in events if isinstance(event, Port)}
                    has_host = any(isinstance(event, HostPart) for event in events)
                    return has_host and samples and min(map(samples.count, samples)) >= 2 and len(seen) == ports

                wait_for(is_read, "two samples")
                node, details = machine.inventory()
        opening = [replace(event, time=events[0].time) for event in (replace(node, boot="0"), *details)]
        return [replace(event, node=name) for event in (*opening, *events)]


def health_of(library, folder, nodes):
    """The report that `workbench health` would give of these machines."""
    events = []
    for name, description in nodes.items():
        with closing(Machine(library, folder / name, description)) as machine:
            events += machine.read(name)
    run = Run(time=events[0].time, run="r", status="running", suite="health", purpose="health")
    state = State()
    state.apply([run, *events, replace(run, status="finished", time=events[-1].time)])
    return build_report(state)
