"""`nvidia-smi -q`, as text or as XML. Both become a tree, and a dump that is cut is refused."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from workbench.importers.documents import Unusable, label, whole
from workbench.importers.dumps.machine import MAX_PARTS, OTHER_MACHINE, GpuDump, Machine
from workbench.importers.dumps.smi_gpu import read_gpu, text_at
from workbench.protocol.events import Alert, Device, Gpu
from workbench.protocol.pci import short_address

_ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
_TEXT_START = re.compile(r"=NVSMI LOG=")
_TEXT_GPU = re.compile(rf"GPU ({_ADDRESS})")
_TEXT_PIECE = re.compile(r"(?:Attached GPUs|GPU UUID|Product Architecture|Replays Since Reset) +: ")
_XML_START, _XML_END = "<nvidia_smi_log>", "</nvidia_smi_log>"
_LOST = re.compile(rf"Unable to determine the device handle for (?:GPU|gpu) ?(?:[0-9]{{1,3}}: )?({_ADDRESS})")
_NO_DRIVER = re.compile(
    r"(?m)^(NVIDIA-SMI has failed because it couldn't communicate|Failed to initialize NVML: Driver/library version)"
)
_AGAIN = "run `nvidia-smi -q` with no -i or -d, and copy all of its output"
_MAX_QUERIES = 1000


def read(text: str, machine: Machine) -> bool:
    lost = list(dict.fromkeys(_LOST.findall(text)))[:MAX_PARTS]
    trees = [*_xml_trees(text), *_text_trees(text)]
    for tree in trees:
        machine.driver = text_at(tree, "driver_version", "kmd_version")
        _add_query(machine, _gpus(tree, lost))
    if lost and not trees and not machine.queries:  # most drivers print nothing else then
        _add_query(machine, _with_lost([], lost))
    if not trees and ("NVIDIA-SMI" in text or "NVML" in text) and (failure := _NO_DRIVER.search(text)):
        message = f'nvidia-smi printed "{failure[1]}…".'
        machine.driver_fault = Alert(level="error", code="driver_failed", message=message)
        return True
    return bool(trees or lost)


def _add_query(machine: Machine, gpus: list[GpuDump]) -> None:
    if machine.queries:
        first = machine.queries[0]
        pairs = zip(first, gpus, strict=False)
        if len(first) != len(gpus) or any(len({a.device.uuid, b.device.uuid} - {None}) > 1 for a, b in pairs):
            raise Unusable(OTHER_MACHINE)
    if len(machine.queries) >= _MAX_QUERIES:
        raise Unusable(f"it is over the limit of {_MAX_QUERIES:,} runs of nvidia-smi; keep the last")
    machine.queries.append(gpus)


def _gpus(tree: Element, lost: list[str]) -> list[GpuDump]:
    sections, attached = tree.findall("gpu"), whole(text_at(tree, "attached_gpus"))
    if attached is None or not 0 < attached <= MAX_PARTS:
        raise Unusable(f"its nvidia-smi output does not say how many GPUs are attached; {_AGAIN}")
    # With a lost GPU, nvidia-smi may stop early.
    if len(sections) > attached or (len(sections) < attached and not lost):
        raise Unusable(f"its nvidia-smi output is cut: it shows {len(sections)} of {attached} GPUs; {_AGAIN}")
    for section in sections:
        missing = [tag for tag in ("product_name", "temperature", "processes") if section.find(tag) is None]
        if missing and short_address(section.get("id", "")) not in map(short_address, lost):
            where = f"GPU {label(section.get('id'))} has no {missing[0].replace('_', ' ')}"
            raise Unusable(f"its nvidia-smi output is cut: {where}; {_AGAIN}")
    return _with_lost(sections, lost)


def _with_lost(sections: list[Element], lost: list[str]) -> list[GpuDump]:
    """In the order of their addresses, as the driver numbers them."""
    found: dict[str, Element | None] = {section.get("id", ""): section for section in sections}
    if len(found) < len(sections):
        raise Unusable(f"its nvidia-smi output shows a GPU twice; {_AGAIN}")
    gone = {short_address(address): address for address in lost}
    found = {address: section for address, section in found.items() if short_address(address) not in gone}
    found |= dict.fromkeys(gone.values())
    return [
        GpuDump(Device(gpu=gpu, pci_bus_id=address), Gpu(gpu=gpu, status="lost"))
        if (section := found[address]) is None
        else read_gpu(gpu, section)
        for gpu, address in enumerate(sorted(found, key=short_address))
    ]


def _xml_trees(text: str) -> Iterator[Element]:
    """Only the root element is parsed, so no document type can declare an entity."""
    _, *bodies = text.split(_XML_START)
    if (bodies or "nvidia_smi_log" in text[:1000]) and "<!ENTITY" in text:
        raise Unusable(f"it declares XML entities, which nvidia-smi never does; {_AGAIN}")
    if text.count(_XML_END) != len(bodies) or (not bodies and "<!DOCTYPE nvidia_smi_log" in text):
        raise Unusable(f"its nvidia-smi XML is cut; {_AGAIN}")
    for body in bodies:
        try:
            yield ElementTree.fromstring(_XML_START + body.partition(_XML_END)[0] + _XML_END)
        except (ElementTree.ParseError, ValueError) as error:
            raise Unusable(f"its nvidia-smi XML is broken ({error}); {_AGAIN}") from None


def _text_trees(text: str) -> Iterator[Element]:
    before, *bodies = _TEXT_START.split(text)
    if " : " in before and _TEXT_PIECE.search(before):  # copied without its title
        bodies.insert(0, before)
    yield from map(_text_tree, bodies)


def _text_tree(text: str) -> Element:
    """Indentation gives the nesting, and "GPU Link Info" becomes the tag gpu_link_info."""
    root = Element("nvidia_smi_log")
    parents: list[tuple[int, Element]] = []
    for line in text.expandtabs(4).split("\n"):
        if not (content := line.strip()):
            continue
        indent = len(line) - len(line.lstrip())
        while parents and parents[-1][0] >= indent:
            parents.pop()
        name, _, value = f"{content} ".partition(" : ")
        if gpu := _TEXT_GPU.fullmatch(content):
            parents = [(indent, ElementTree.SubElement(root, "gpu", id=gpu[1]))]
            continue
        tag = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
        if parents:
            element = ElementTree.SubElement(parents[-1][1], tag)
            parents.append((indent, element))
        elif tag == "product_name":
            raise Unusable("its nvidia-smi output has lost its indentation or its first lines; copy it again as a file")
        else:
            element = ElementTree.SubElement(root, f"other_{tag}" if tag == "gpu" else tag)
        element.text = value.strip()
    return root
