"""Differences in hardware and software between nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from workbench.protocol.events import Node

SOFTWARE = ("driver", "cuda", "nccl", "torch", "torchvision", "transformers", "timm", "version")
COMPARED = ("gpu_model", "gpu_count", *SOFTWARE)


# These rightly differ from node to node, or change only what is logged.
_LOCAL_NCCL = ("NCCL_DEBUG", "NCCL_HOSTID", "NCCL_COMM_ID", "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE")

Holders: TypeAlias = dict[str, list[str]]  # by value, the nodes that have it; the most common value comes first


def differences(inventories: Mapping[str, Node]) -> dict[str, Holders]:
    values = {name: {field: getattr(node, field) for field in COMPARED} for name, node in inventories.items()}
    return _differing(values, COMPARED, "none")


def nccl_differences(inventories: Mapping[str, Node]) -> dict[str, Holders]:
    """By variable. A node whose environment was not recorded, as in an import, is not known to differ."""
    values = {
        name: dict(line.partition("=")[::2] for line in node.env)
        for name, node in inventories.items()
        if node.env is not None
    }
    names = {name for own in values.values() for name in own if name.startswith("NCCL_")}
    return _differing(values, sorted(name for name in names if not name.startswith(_LOCAL_NCCL)), "unset")


def _differing(values: Mapping[str, Mapping[str, object]], fields: Iterable[str], absent: str) -> dict[str, Holders]:
    found = {}
    for field in fields:
        holders = defaultdict(list)
        for name, own in values.items():
            holders[absent if own.get(field) is None else str(own[field])].append(name)
        if len(holders) > 1:
            found[field] = dict(sorted(holders.items(), key=lambda item: -len(item[1])))
    return found
