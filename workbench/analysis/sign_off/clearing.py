"""What a later check does to an earlier one. A fault is cleared only by the same check, made as hard and passed."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from workbench.analysis.checks.base import Fault
from workbench.analysis.results import CheckRecord

CheckKey: TypeAlias = tuple[str, str | None, str | None]

# An idle node passes these whether it is sound or not.
_NEED_LOAD = {
    *("gpu_answers", "thermal", "power_supply", "ecc", "xid", "kernel_log", "expected_run", "clock", "site_limit"),
    *("pcie_replays", "nvlink_errors", "port_errors", "pcie_errors", "host_log", "reboot"),
}
_SAME_NORM = 0.1
IDLE, SHRUNK, FULL = range(3)  # how hard a run worked the node


class Checked(NamedTuple):
    """The standing of one check on one part. `faults` are those that count, and those that are waived."""

    record: CheckRecord
    faults: tuple[Fault, ...]
    load: int

    @property
    def is_open(self) -> bool:
        return any(fault.severity != "info" for fault in self.faults)


def key_of(record: CheckRecord) -> CheckKey:
    """A test that never started is made good by its jobs."""
    return "jobs" if record.check == "whole_suite" else record.check, record.bench, record.metric


def combined(same: Sequence[Checked]) -> Checked:
    """Of one run's records with one key, as of a node's several partners."""
    if len(same) == 1:
        return same[0]
    telling = min(same, key=lambda each: (not each.faults, each.record.outcome == "unchecked"))
    return telling._replace(faults=tuple(dict.fromkeys(fault for each in same for fault in each.faults)))


def after(earlier: Checked | None, later: Checked) -> Checked:
    if earlier is None:
        return later
    if later.record.check == "expected_figure" and later.record.observed is None:
        return earlier  # The later run did not measure it.
    if _is_repeat(earlier, later) and not later.is_open:
        standing = [fault for fault in earlier.faults if _is_proof(fault) and not _is_waived_in(later, fault)]
    else:
        seen_again = {_kind(fault) for fault in later.faults if later.load >= earlier.load}
        standing = [fault for fault in earlier.faults if _is_proof(fault) or _kind(fault) not in seen_again]
        if not later.faults:
            return later if earlier.record.outcome == "unchecked" and not standing else earlier
    if not standing:
        return later
    return Checked(earlier.record, (*later.faults, *standing), max(earlier.load, later.load))


def _is_repeat(earlier: Checked, later: Checked) -> bool:
    before, now = earlier.record, later.record
    if now.outcome == "unchecked":
        return False
    came_and_went = any(fault.severity != "info" and not fault.ongoing for fault in earlier.faults)
    if (before.bench or before.check in _NEED_LOAD or came_and_went) and later.load < earlier.load:
        return False
    # With other settings a retest has no peers, and a node's GPUs may all be slow alike.
    lost_its_peers = now.source == "siblings" and before.source != "siblings"
    if lost_its_peers and before.bench and before.expected and now.expected:
        return abs(math.log(abs(now.expected / before.expected))) < _SAME_NORM
    return True


def _is_proof(fault: Fault) -> bool:
    """A part that has computed wrongly may well pass the next test."""
    return fault.code == "wrong_results" and fault.action == "replace"


def _is_waived_in(check: Checked, fault: Fault) -> bool:
    return any(each.waiver and _kind(each) == _kind(fault) for each in check.faults)


def _kind(fault: Fault) -> tuple[str, int | None]:
    return fault.code, fault.xid
