"""Faults that a simulated fleet can be given, written KIND@NODE:GPU."""

import re
from dataclasses import dataclass

from workbench.protocol.errors import InputError

KINDS = (
    "thermal",
    "power",
    "pcie",
    "slow",
    "lost",
    "xid",
    "ecc",
    "link",
    "nvlink",
    "remap",
    "port",
    "memory",
    "corrupt",
    "disk",
    "aer",
    "adapter",
    "dimm",
    "lockup",
    "mount",
)


@dataclass(frozen=True)
class Fault:
    kind: str
    node: int  # from 1, as in sim-1
    gpu: int | None  # None is every GPU of the node. A port or an adapter is the one beside that GPU

    @classmethod
    def parse(cls, text: str) -> "Fault":
        found = re.fullmatch(r"(\w+)@sim-([1-9][0-9]{0,5})(?::([0-9]{1,3}))?", text.strip())
        if not found or found[1] not in KINDS:
            raise InputError(f"{text[:60]!r} is not a fault: write KIND@sim-3:5, with one of {', '.join(KINDS)}.")
        return cls(found[1], int(found[2]), None if found[3] is None else int(found[3]))
