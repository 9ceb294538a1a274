"""Which faults hold now, from one look at the nodes to the next."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import asdict, replace

from workbench.analysis.checks.base import Fault, Part
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.results import Finding
from workbench.analysis.verdicts.judging import finding_of, last_happened
from workbench.state.fold import State

_HOLD_GROWTH = 4  # each time that a fault comes back
_LONGEST_HOLDS = 16  # times the first; a fault that stays away this long starts anew
_NO_CONTEXT = CheckContext(State())


class FindingChange(NamedTuple):
    time: float
    status: Literal["started", "ended"]
    finding: Finding
    simulated: bool

    def as_row(self) -> dict[str, object]:
        row = {"kind": "finding", "time": self.time, "status": self.status, "simulated": self.simulated}
        return row | asdict(self.finding)


@dataclass
class _Held:
    fault: Fault
    seen_at: float
    hold_s: float

    @property
    def ends_at(self) -> float:
        return self.seen_at + self.hold_s


class PresentFaults:
    """A fault holds until it has not been seen for `hold_s`, and for longer if it has come and gone before.

    One that was over before `since` never holds.
    """

    def __init__(self, hold_s: float, since: float) -> None:
        self._hold_s = hold_s
        self._since = since
        self._held: dict[tuple[object, ...], _Held] = {}
        self._ended: dict[tuple[object, ...], _Held] = {}
        self._counted_until: dict[tuple[object, ...], float] = {}

    @property
    def faults(self) -> list[Fault]:
        return [held.fault for held in self._held.values()]

    def update(self, faults: Iterable[Fault], now: float) -> tuple[list[Fault], list[Fault]]:
        """Takes all that the checks find. Returns the faults that have started, and those that have ended."""
        started = []
        counted_until: dict[tuple[object, ...], float] = {}
        for fault in faults:
            place = _place(fault)
            counted_until[place] = max(last_happened(fault), counted_until.get(place, self._since))
            if not (fault.ongoing or last_happened(fault) > self._counted_until.get(place, self._since)):
                continue
            key = (*place, fault.severity)
            if key not in self._held:
                started.append(fault)
            self._held[key] = _Held(_detached(fault), now, self._hold_of(key))
        self._counted_until = counted_until
        ended = {key: self._held.pop(key) for key, held in list(self._held.items()) if held.ends_at <= now}
        remembered_after = now - _LONGEST_HOLDS * self._hold_s
        self._ended = {key: held for key, held in (self._ended | ended).items() if held.ends_at > remembered_after}
        return started, [replace(held.fault, ongoing=False) for held in ended.values()]

    def changes(self, faults: Iterable[Fault], now: float, *, simulated: bool) -> list[FindingChange]:
        """`update`, for a reader of findings."""
        started, ended = self.update(faults, now)
        return [
            *(FindingChange(now, "started", finding_of(fault), simulated) for fault in started),
            *(FindingChange(now, "ended", finding_of(fault), simulated) for fault in ended),
        ]

    def release(self, now: float) -> None:
        """Stops holding the faults that were not seen at `now`."""
        self._held = {key: held for key, held in self._held.items() if held.seen_at >= now}

    def _hold_of(self, key: tuple[object, ...]) -> float:
        if key in self._held:
            return self._held[key].hold_s
        if earlier := self._ended.pop(key, None):
            return min(earlier.hold_s * _HOLD_GROWTH, _LONGEST_HOLDS * self._hold_s)
        return self._hold_s


def _place(fault: Fault) -> tuple[object, ...]:
    subject = fault.part.subject
    return fault.part.node, subject.kind, subject.gpu, subject.name, fault.check, fault.code, fault.xid, fault.bench


def _detached(fault: Fault) -> Fault:
    """A copy that does not keep all the parts of its fleet in memory."""
    part = Part(_NO_CONTEXT, fault.part.node, fault.part.subject, fault.part.name)
    return replace(fault, part=part, cause=fault.cause and _detached(fault.cause))
