"""Node lists as people and Slurm write them: `p3dn-[1-8],login:7601`, `127.0.0.1:[7600-7663]` or `@FILE`."""

import itertools
import math
import re
from pathlib import Path

from workbench.protocol.errors import InputError
from workbench.protocol.sockets import Address

MAX_NODES = 4096
_MAX_FILE_BYTES = 1 << 20
_ITEM = re.compile(r"(?:[^\s,;\[]|\[[^\[\]]*\]|\[)+")
_RANGES = re.compile(r"\[([0-9,\s-]+)\]")
_TOO_MANY = f"The node list names more than {MAX_NODES} nodes, which is the limit: split the fleet."


def parse_nodes(text: str) -> list[Address]:
    """In the order given, each address once."""
    listed = _read(Path(text[1:])) if text.startswith("@") else text
    addresses: dict[Address, None] = {}
    for item in _ITEM.findall(listed):
        if not re.fullmatch(r"\w+=\w*", item):  # MPI's host files add slots=8
            addresses |= dict.fromkeys(map(Address.parse, _expand(item.strip("\"'"))))
        if len(addresses) > MAX_NODES:
            raise InputError(_TOO_MANY)
    if not addresses:
        raise InputError(f"The node list {text!r} names no node: write it like p3dn-[1-8],login:7601.")
    return list(addresses)


def _read(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot read the node list {path} ({getattr(error, 'strerror', error)}): check the name."
        ) from None
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"The node list {path} is over 1 MiB, which is the limit: list one node a line.")
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return "\n".join(line.partition("#")[0] for line in text.splitlines())


def _expand(item: str) -> list[str]:
    pieces = _RANGES.split(item)
    choices = [_numbers(piece, item) if index % 2 else [piece] for index, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > MAX_NODES:
        raise InputError(_TOO_MANY)
    return ["".join(parts) for parts in itertools.product(*choices)]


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
