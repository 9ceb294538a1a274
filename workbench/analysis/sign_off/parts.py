"""Follows nodes and their parts from run to run by identity, through swaps, moves and new names."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.analysis.checks.base import Fault
from workbench.analysis.results import Subject
from workbench.analysis.sign_off.clearing import Checked, CheckKey
from workbench.analysis.sign_off.summary import Swap, Visit

NODE = Subject("node")
_OF_THE_CARD = ("wrong_results", "ecc", "row_remap")


@dataclass(eq=False)
class Slot:
    """A node itself, or a place in it with the part that was last seen there."""

    subject: Subject
    identity: str | None = None
    removed: str | None = None  # the identity of the part that has left it
    changed_in: int = 0  # the run that first saw this part here
    last_seen: int = 0
    is_unknown: bool = False  # its part has been seen elsewhere since
    gbit: float = 0.0  # a port's best rate
    checks: dict[CheckKey, Checked] = field(default_factory=dict)


@dataclass(eq=False)
class TrackedNode:
    name: str
    slots: list[Slot] = field(default_factory=list)
    history: list[Visit] = field(default_factory=list)
    swaps: list[Swap] = field(default_factory=list)


class Parts:
    def __init__(self) -> None:
        self.nodes: dict[str, TrackedNode] = {}
        self._places: dict[str, tuple[TrackedNode, Slot]] = {}  # by identity
        self._taken_out: dict[str, dict[CheckKey, Checked]] = {}  # the faults of parts that are in no node
        self._serials: dict[str, str] = {}  # by UUID, for a run that could not read the serial
        self._shared: set[str | None] = set()  # serials and UUIDs that several GPUs have

    def follow_new_names(self, seen: Mapping[str, Sequence[Subject]]) -> None:
        """A new name with most of an absent node's GPUs is that node. `seen` has each one's GPUs."""
        self._learn_serials([gpu for gpus in seen.values() for gpu in gpus])
        for name in seen.keys() - self.nodes.keys():
            cards = [self._identity(each) for each in seen[name]]
            homes = Counter(self._places[card][0] for card in cards if card in self._places)
            for node, count in homes.most_common(1):
                had = sum(slot.subject.kind == "gpu" for slot in node.slots)
                if 2 * count > max(len(cards), had) and node.name not in seen:
                    self.nodes[name], node.name = self.nodes.pop(node.name), name

    def place(self, name: str, subjects: Sequence[Subject], run: int) -> dict[Subject, Slot]:
        """Finds each part's slot, and notes those that were swapped."""
        node = self.nodes.setdefault(name, TrackedNode(name))
        slots = self._matched(node, subjects)
        for subject in subjects:
            if subject not in slots:
                slots[subject] = Slot(subject, changed_in=run)
                node.slots.append(slots[subject])
            slot, identity = slots[subject], self._identity(subject)
            if identity and identity != slot.identity:
                self._install(node, slot, subject, identity, run)
            slot.last_seen, slot.is_unknown = run, False
            if identity or not slot.identity:
                slot.subject = subject
        return slots

    def take_out(self, slot: Slot) -> None:
        """A part takes its own faults along. Those that may be the slot's stay, and what it passed is void."""
        if slot.identity is None:
            return
        own = {key: check for key, check in slot.checks.items() if any(map(_is_of_the_card, check.faults))}
        slot.checks = {key: check for key, check in slot.checks.items() if check.is_open and key not in own}
        self._taken_out[slot.identity] = own
        del self._places[slot.identity]
        slot.identity, slot.removed = None, slot.identity

    def _install(self, node: TrackedNode, slot: Slot, subject: Subject, identity: str, run: int) -> None:
        self.take_out(slot)
        if identity in self._places and self._places[identity][1].last_seen == run:
            return  # It is the second port of one adapter.
        if identity in self._places:
            _, former = self._places[identity]
            self.take_out(former)
            former.is_unknown = True
        if slot.removed and slot.removed != identity:
            node.swaps.append(Swap(run=run, gpu=subject.gpu, part=subject.name, was=slot.removed, now=identity))
        if slot.removed:
            slot.changed_in = run
        slot.identity, slot.removed = identity, None
        slot.checks |= self._taken_out.pop(identity, {})
        self._places[identity] = node, slot

    def _matched(self, node: TrackedNode, subjects: Sequence[Subject]) -> dict[Subject, Slot]:
        """By identity, then by PCI address, then by number or name: numbers shift when a part is missing."""
        keys: tuple[Callable[[Subject], object], ...] = (
            self._identity,
            lambda subject: subject.pci_bus_id,
            lambda subject: (subject.gpu, subject.name),
        )
        found: dict[Subject, Slot] = {}
        free = list(node.slots)
        for key in keys:
            for subject in (each for each in subjects if each not in found and key(each)):
                alike = [
                    slot for slot in free if (slot.subject.kind, key(slot.subject)) == (subject.kind, key(subject))
                ]
                if alike:
                    found[subject] = min(alike, key=lambda slot: slot.subject.name != subject.name)
                    free.remove(found[subject])
        return found

    def _learn_serials(self, gpus: Sequence[Subject]) -> None:
        """A board with several GPUs has one serial, so those go by their UUIDs."""
        counts = Counter(mark for gpu in gpus for mark in (gpu.serial, gpu.uuid))
        self._shared |= {mark for mark, count in counts.items() if count > 1}
        self._serials |= {gpu.uuid: gpu.serial for gpu in gpus if gpu.uuid and gpu.serial}

    def _identity(self, subject: Subject) -> str | None:
        if subject.uuid in self._places:  # It was first seen with no serial.
            return subject.uuid
        serial = subject.serial or self._serials.get(subject.uuid or "")
        return next((mark for mark in (serial, subject.uuid) if mark and mark not in self._shared), None)


def _is_of_the_card(fault: Fault) -> bool:
    is_slow_itself = fault.component in ("compute", "memory") and fault.cause is None
    return fault.code in _OF_THE_CARD or fault.action == "replace" or is_slow_itself
