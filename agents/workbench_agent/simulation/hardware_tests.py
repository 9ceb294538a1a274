"""Any workload whose catalog entry says what a healthy GPU gives, played on each simulated GPU's own parts."""

from collections.abc import Iterator, Sequence
from random import Random

from workbench.catalog import options_of
from workbench.catalog.base import WRONG_RESULTS, Component, MetricSpec
from workbench.protocol.events import Checksum, JobEvent, Metric, Phase
from workbench.protocol.jobs import JobSpec
from workbench.protocol.labels import parse_labels
from workbench_agent.simulation.gpu import Load, SimulatedGpu
from workbench_agent.simulation.node import SimulatedNode
from workbench_agent.simulation.steps import MIB, STARTING, NotSimulated, SimHardware, SimStep

_OBSERVATIONS, _STEADY_OBSERVATIONS = 4, 16
_OBSERVATION_S = 0.25
_LOADS: dict[Component | None, Load] = {
    "compute": Load(busy=0.99, effort=1.0, mem_bytes=3000 * MIB),
    "memory": Load(busy=0.99, effort=0.6, mem_bytes=72_000 * MIB),
    "pcie": Load(busy=0.9, effort=0.15, mem_bytes=2500 * MIB, pcie_bytes_s=2e10),
    "nvlink": Load(busy=0.9, effort=0.2, mem_bytes=2500 * MIB, nvlink_bytes_s=2.5e11),
    "network": Load(busy=0.9, effort=0.15, mem_bytes=2500 * MIB, pcie_bytes_s=1.2e10, network_bytes_s=9e10),
    None: Load(busy=0.99, effort=0.6, mem_bytes=3000 * MIB),
}


def hardware_test(job: JobSpec, hardware: SimHardware, random: Random) -> Iterator[SimStep]:
    options = options_of(job.work.definition)
    declared = options.metrics if options else ()
    series = [
        (spec, healthy, labels)
        for spec in declared
        for text, healthy in spec.simulated.items()
        # An option with a label's name chooses among its values, as --dtype does.
        if _is_chosen(labels := parse_labels(text), job) and (spec.component != "nvlink" or len(job.devices) > 1)
    ]
    if not series:
        raise NotSimulated(f"The simulator has no model of {job.work.definition or 'a command'}.")
    checks_products = any(spec.component == "compute" for spec in declared)
    yield SimStep(Phase(message="warming up"), STARTING, 0.5)
    for index, (spec, healthy, labels) in enumerate(series):
        count = 1 if spec is WRONG_RESULTS else _STEADY_OBSERVATIONS if spec.steady else _OBSERVATIONS
        for number in range(1, count + 1):
            yield SimStep(None, _LOADS[spec.component], _OBSERVATION_S)
            by_node: dict[str, list[JobEvent]] = {}
            for name, (node, gpus) in hardware.members.items():
                peer = next((other for other in job.nodes if other != name), None)
                events = by_node.setdefault(name, [])
                for gpu in gpus:
                    if spec is WRONG_RESULTS:
                        value = float(random.randint(1, 9)) if gpu.corrupts and checks_products else 0.0
                        events += _checksums(gpu, random) if checks_products else ()
                    else:
                        share = _share(spec.component, node, gpu, hardware) * random.gauss(1, 0.004)
                        value = round(healthy * share if spec.higher_is_better else healthy / share, 3)
                    events.append(_metric(spec, value, labels, gpu, peer, (index + number / count) / len(series)))
            yield SimStep(None, _LOADS[spec.component], 0.0, by_node)


def _is_chosen(labels: dict[str, str], job: JobSpec) -> bool:
    return all(value in str(job.work.options.get(name, value)).split(",") for name, value in labels.items())


def _share(component: Component | None, node: SimulatedNode, gpu: SimulatedGpu, hardware: SimHardware) -> float:
    """Of what a healthy one gives."""
    match component:
        case "memory":
            return gpu.memory_share
        case "pcie":
            return gpu.pcie_width / 16
        case "nvlink":
            return node.link_share * gpu.nvlink_share
        case "network":
            return min(each.rail_share(gpu.device.gpu) for each, _ in hardware.members.values())
    return gpu.speed


def _checksums(gpu: SimulatedGpu, random: Random) -> Sequence[Checksum]:
    digest = f"{random.getrandbits(64) if gpu.corrupts else 0:016x}"
    return [Checksum(check="the simulated product", digest=digest, gpu=gpu.device.gpu)]


def _metric(
    spec: MetricSpec, value: float, labels: dict[str, str], gpu: SimulatedGpu, peer: str | None, progress: float
) -> Metric:
    return Metric(
        metric=spec.name,
        value=value,
        unit=spec.unit,
        higher_is_better=spec.higher_is_better,
        dtype=labels.get("dtype"),
        labels=tuple(f"{name}={text}" for name, text in labels.items() if name != "dtype"),
        gpu=gpu.device.gpu,
        peer=peer,
        progress=round(progress, 4),
    )
