"""Node lists as people and Slurm write them: `p3dn-[1-8],login:7601` or `127.0.0.1:[7600-7663]`."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from workbench.protocol.errors import InputError
from workbench.protocol.sockets import Address

MAX_NODES = 4096
_ITEM = re.compile(r"(?:[^\s,;\[]|\[[^\[\]]*\]|\[)+")
_RANGES = re.compile(r"\[([0-9,\s-]+)\]")
_USER = re.compile(r"(\w[\w.-]{0,63})@(.*)")
_SETTING = re.compile(r"\w[\w-]*=.*")  # as in MPI's slots=8
_TOO_MANY = f"The node list names more than {MAX_NODES} nodes, which is the limit: split the fleet."


@dataclass(frozen=True)
class ListedNode(Address):
    """`user` is for ssh, and `name` is what a node file calls the node at this address."""

    user: str | None = field(default=None, compare=False)
    name: str | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        return f"{self.user}@{super().label}" if self.user else super().label

    @property
    def login(self) -> str:
        return f"{self.user}@{self.host}" if self.user else self.host


def parse_hostlist(text: str) -> list[ListedNode]:
    """In the order given, each address once."""
    return distinct(node for item in split_items(text) for node in expand_item(item))


def split_items(text: str) -> list[str]:
    items = (item.strip("\"'") for item in _ITEM.findall(text))
    return [item for item in items if item and not _SETTING.fullmatch(item)]


def expand_item(item: str) -> list[ListedNode]:
    pieces = _RANGES.split(item)
    choices = [_numbers(piece, item) if index % 2 else [piece] for index, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > MAX_NODES:
        raise InputError(_TOO_MANY)
    return [_node("".join(parts)) for parts in itertools.product(*choices)]


def distinct(nodes: Iterable[ListedNode]) -> list[ListedNode]:
    found: dict[ListedNode, None] = {}
    for node in nodes:
        found[node] = None
        if len(found) > MAX_NODES:
            raise InputError(_TOO_MANY)
    return list(found)


def _node(text: str) -> ListedNode:
    if text.isdecimal():
        raise InputError(
            f"{text[:80]!r} is a number, not a node: write a range like p3dn-[1,3], or a port like a:7601."
        )
    login = _USER.fullmatch(text)
    address = Address.parse(login[2] if login else text)
    return ListedNode(address.host, address.port, user=login[1] if login else None)


def _numbers(ranges: str, item: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,12})\s*(?:-\s*([0-9]{1,12})\s*)?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise InputError(f"{item[:80]!r} has a bad range: write it from low to high, like [1-8] or [01-04,09].")
        low, high = int(found[1]), int(found[2] or found[1])
        if len(numbers) + high - low >= MAX_NODES:
            raise InputError(_TOO_MANY)
        numbers += [str(number).zfill(len(found[1])) for number in range(low, high + 1)]
    return numbers
