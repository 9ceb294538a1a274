"""What a machine's own tools printed becomes the events that its agent would have sent to `workbench health`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from workbench.importers.builder import EventBuilder
from workbench.importers.documents import Document, Unusable
from workbench.importers.dumps import ibstat, kernel_log, nvlink, smi
from workbench.importers.dumps.machine import Machine
from workbench.protocol.events import Event

MAX_DUMP_CHARACTERS = 32 << 20
# Each adds what it finds in a text to a machine, and says whether it found anything. One paste may hold several.
_READERS = (smi.read, nvlink.read, ibstat.read, kernel_log.read)


def read(document: Document) -> list[Event] | None:
    machine = Machine()
    if not _add(document, machine):
        return None
    return _events({PurePath(document.name).name.partition(".")[0] or "imported": machine}, [])


def read_folder(documents: Iterable[Document], name: str) -> list[Event]:
    """The dumps of one folder are one node, which takes the folder's name."""
    machines: dict[PurePath, Machine] = defaultdict(Machine)
    found, ignored = {}, []
    for document in documents:
        folder = PurePath(document.name).parent
        try:
            if _add(document, machines[folder]):
                found[folder] = machines[folder]
            else:
                ignored.append(PurePath(document.name))
        except Unusable as error:
            raise Unusable(f"in {document.name}, {error}") from None
    if not found:
        return []
    # A node of which nothing could be read must not vanish from its fleet.
    beside = {folder.parent for folder in found if folder.name}
    found |= {folder: machine for folder, machine in machines.items() if folder.name and folder.parent in beside}
    is_unique = len({folder.name for folder in found}) == len(found)
    names = {folder: (folder.name if is_unique else "-".join(folder.parts)) or name for folder in found}
    return _events({names[folder]: machine for folder, machine in found.items()}, ignored)


def _add(document: Document, machine: Machine) -> bool:
    text = document.unwrapped
    if len(text) <= MAX_DUMP_CHARACTERS:
        return any([read_one(text, machine) for read_one in _READERS])  # noqa: C419 - every reader must see it
    if any(marker in text[:MAX_DUMP_CHARACTERS] for marker in ("NVSMI LOG", "<nvidia_smi_log", "NVRM: ", " kernel: ")):
        raise Unusable(f"it is over {MAX_DUMP_CHARACTERS >> 20} MiB, the limit for a dump; keep the last boot's part")
    return False


def _events(machines: Mapping[str, Machine], ignored: Iterable[PurePath]) -> list[Event]:
    builder = EventBuilder("dump", "health", purpose="health")
    for name, machine in machines.items():
        builder.node(name, machine.inventory(), machine.devices())
        builder.add(machine.readings(name))
    for file in ignored:
        builder.problem(f"{file} is left out: it is not from nvidia-smi -q, nvidia-smi nvlink -s, ibstat or dmesg.")
    return builder.events()
