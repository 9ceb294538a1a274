"""What differs between two recordings in hardware, software and settings."""

from collections.abc import Iterable, Iterator
from typing import Any

from workbench.analysis.compare.comparability import Comparability
from workbench.analysis.inventory_diff import COMPARED
from workbench.analysis.results import Report, Result

Facts = dict[str, Any]


class Difference(Result, kw_only=True, frozen=True):
    what: str
    base: Any
    new: Any


def facts_of(report: Report) -> Facts:
    """None is not known."""
    found: Facts = {"source": report.source, "simulated": report.simulated, "smoke": report.smoke}
    found |= {"status": report.status, "comparable": report.comparable, "nodes": len(report.nodes)}
    counts = [node.usable_gpus for node in report.nodes.values() if node.usable_gpus is not None]
    found["usable_gpus"] = sum(counts) if counts else None
    for field in (*COMPARED, "cpu_model", "cpu_count", "cpu_slots", "os", "python", "env"):
        values = (getattr(node.inventory, field) for node in report.nodes.values())
        distinct = {" ".join(each) if isinstance(each, tuple) else str(each) for each in values if each}
        found[field] = ", ".join(sorted(distinct)) or None
    return found


def differences(
    base: Facts, new: Facts, comparability: Comparability, benchmarks: Iterable[str]
) -> Iterator[Difference]:
    yield from (Difference(what=key, base=was, new=new[key]) for key, was in base.items() if was != new[key])
    for bench in benchmarks:
        for key, (was, now) in comparability.changed.get(bench, {}).items():
            yield Difference(what=f"{bench}.{key}", base=was, new=now)
