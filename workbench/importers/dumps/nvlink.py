"""`nvidia-smi nvlink -s`."""

import re

from workbench.importers.documents import Unusable, label
from workbench.importers.dumps.machine import MAX_PARTS, OTHER_MACHINE, LinkDump, Machine
from workbench.protocol.events import Device

_GPU = re.compile(r"GPU ([0-9]{1,3}): (.{1,100}) \(UUID: (GPU-[\w-]{1,64})\)")
_LINK = re.compile(r"Link ([0-9]{1,2}): (?:([0-9]{1,6}(?:\.[0-9]+)?) GB/s|<(\w+)>)")
_START_OF_A_LINE = re.compile(r"L(?:i(?:n(?:k(?: [0-9]*(?::(?: [0-9.<][^:]*)?)?)?)?)?)?|GPU [0-9]+.*")
_NO_LINKS = re.compile(r"(?i)all links are inactive|does not have or support nvlink")
_CUT = "its nvidia-smi nvlink -s output is cut: {}; copy all of it"

_Links = dict[int, bool]  # whether each is up


def read(text: str, machine: Machine) -> bool:
    if "(UUID: GPU-" not in text or not ("GB/s" in text or "<inactive>" in text or _NO_LINKS.search(text)):
        return False
    gpus = _sections(text)
    if all(links is None for _, links in gpus):  # `nvidia-smi -L` prints the same headings
        return False
    _check_whole(gpus)
    for device, links in gpus:
        if device.gpu in machine.links and machine.links[device.gpu].device != device:
            raise Unusable(OTHER_MACHINE)
        down = tuple(link for link, is_up in (links or {}).items() if not is_up)
        machine.links[device.gpu] = LinkDump(device, sum((links or {}).values()), down)
    return True


def _sections(text: str) -> list[tuple[Device, _Links | None]]:
    """A GPU with nothing under its heading has None."""
    gpus: dict[Device, _Links | None] = {}
    device = None
    for line in filter(None, (" ".join(line.split()) for line in text.split("\n"))):
        if heading := _GPU.fullmatch(line):
            device = Device(gpu=int(heading[1]), model=label(heading[2]), uuid=heading[3])
            gpus.setdefault(device, None)
        elif link := _LINK.fullmatch(line):
            if device is None:
                raise Unusable(_CUT.format("a link comes before its GPU"))
            is_up = float(link[2]) > 0 if link[2] else "sleep" in link[3].lower()
            gpus[device] = (gpus[device] or {}) | {int(link[1]): is_up}
        elif device and _NO_LINKS.search(line):
            gpus[device] = {}
        elif device and gpus[device] and _START_OF_A_LINE.fullmatch(line):
            raise Unusable(_CUT.format(f"it has the line {line[:40]!r}"))
        else:
            device = None
        if len(gpus) > MAX_PARTS:
            raise Unusable(OTHER_MACHINE)
    return list(gpus.items())


def _check_whole(gpus: list[tuple[Device, _Links | None]]) -> None:
    """The last GPU's links must not simply stop short of those of its like."""
    last, last_links = gpus[-1]
    numbers = list(last_links or ())
    for device, links in gpus[:-1]:
        theirs = list(links or ())
        stops_short = last_links != {} and len(numbers) < len(theirs) and numbers == theirs[: len(numbers)]
        if device.model == last.model and stops_short:
            raise Unusable(_CUT.format(f"it ends after {len(numbers)} of GPU {last.gpu}'s {len(theirs)} links"))
