"""A node that has less than like nodes, or other firmware."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import NodePart
from workbench.analysis.node_names import join_truncated

_OF_USUAL_MEMORY = 0.985  # one DIMM of 48 is 2%, and kernels differ by less in what they reserve
_MEMORY = "GiB of memory"
_LOOK = "Compare its parts and its BIOS settings with theirs, and read its BMC's event log."
_ALIGN = "Make it the same on like nodes."
_NETWORK_VOLUME = "Amazon Elastic Block Store"  # a drive that comes and goes with its user


@fleet_check("like_nodes", "parts and firmware against like nodes")
def against_like_nodes(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    kinds: dict[object, list[NodePart]] = defaultdict(list)
    for node in context.nodes.values():
        known = node.inventory
        if known.boot_id or node.state.ports or node.state.gpus:
            kinds[known.gpu_model, known.cpu_model, known.pci_gpu_count or known.gpu_count].append(node)
    for nodes in (each for each in kinds.values() if len(each) > 1):
        faults: dict[str | None, list[Fault]] = defaultdict(list)
        for fault in (*_fewer(nodes), *_other_versions(nodes)):
            for name in (fault.part.node, *fault.others):
                faults[name].append(fault)
        yield from ((node, OK.with_faults(*faults[node.name])) for node in nodes)


def _amounts(node: NodePart) -> dict[str, int | None]:
    known, parts = node.inventory, [each.latest for each in node.state.parts.values()]
    cards = {(each.pci_bus_id or each.part).partition(".")[0] for each in parts if each.role == "adapter"}
    return {
        _MEMORY: known.mem_total_bytes and round(known.mem_total_bytes / 2**30),
        "CPUs": known.cpus_online,
        "NVMe drives": sum(each.role == "drive" and each.model != _NETWORK_VOLUME for each in parts) if parts else None,
        "RDMA adapters": len(cards) if parts else None,
    }


def _versions(node: NodePart) -> dict[str, str | None]:
    firmware: dict[str, set[str]] = defaultdict(set)
    for gpu in node.state.gpus.values():
        if gpu.device and gpu.device.vbios:
            firmware["the VBIOS"].add(gpu.device.vbios)
    for port in node.state.ports.values():
        if port.latest.firmware:
            firmware[f"the firmware of {port.latest.model or 'RDMA'} adapters"].add(port.latest.firmware)
    versions = {what: " and ".join(sorted(own)) for what, own in firmware.items()}
    return {"the BIOS": node.inventory.bios, "the kernel": node.inventory.kernel, **versions}


def _fewer(nodes: list[NodePart]) -> Iterator[Fault]:
    amounts = {node.name: _amounts(node) for node in nodes}
    for what in amounts[nodes[0].name]:
        known = sorted(amount for own in amounts.values() if (amount := own[what]) is not None)
        usual = known[len(known) // 2] if known else 0
        least = _OF_USUAL_MEMORY * usual - 1 if what == _MEMORY else usual
        for node in nodes:
            if (amount := amounts[node.name][what]) is not None and amount < least:
                yield node.fault(
                    "mismatch", "warning", f"has {amount:,} {what}, against {usual:,} on like nodes", _LOOK
                )


def _other_versions(nodes: list[NodePart]) -> Iterator[Fault]:
    holders: dict[str, dict[str, list[NodePart]]] = defaultdict(lambda: defaultdict(list))
    for node in nodes:
        for what, version in _versions(node).items():
            if version:
                holders[what][version].append(node)
    for what, by_version in holders.items():
        yield from _differences(what, by_version)


def _differences(what: str, by_version: Mapping[str, list[NodePart]]) -> Iterator[Fault]:
    (usual, count), *others = Counter({version: len(nodes) for version, nodes in by_version.items()}).most_common()
    for version, _ in others:
        first, names = by_version[version][0], [node.name for node in by_version[version]]
        most = by_version[usual][0].name if count == 1 else f"{count} like nodes"
        message = f"{join_truncated(names)}: {what} is {version}, against {usual} on {most}."
        fault = Fault(first, "mismatch", "warning", "fix", message, _ALIGN, *first.context.whole_span)
        fault.others = tuple(names[1:])
        yield fault
