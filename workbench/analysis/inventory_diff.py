"""Where nodes that should be alike are not."""

from collections import defaultdict
from collections.abc import Mapping

from workbench.protocol.events import Node

SOFTWARE = ("driver", "cuda", "nccl", "torch", "torchvision", "transformers", "timm", "version")
COMPARED = ("gpu_model", "gpu_count", *SOFTWARE)


def differences(inventories: Mapping[str, Node]) -> dict[str, dict[str, list[str]]]:
    """By field, then value: the nodes that have it. The most common value comes first."""
    found = {}
    for field in COMPARED:
        holders = defaultdict(list)
        for name, inventory in inventories.items():
            value = getattr(inventory, field)
            holders["none" if value is None else str(value)].append(name)
        if len(holders) > 1:
            found[field] = dict(sorted(holders.items(), key=lambda item: -len(item[1])))
    return found
