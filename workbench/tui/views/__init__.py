"""The views. Only the first is imported before the first frame, so that it comes sooner."""

from collections.abc import Callable
from typing import NamedTuple

from workbench.analysis.views.snapshot import Snapshot


class Tab(NamedTuple):
    """A view is listed in the header if it `has_data`. Its key works either way."""

    key: str
    title: str
    short_title: str
    view: str  # its module and class
    has_data: Callable[[Snapshot], object] = lambda _: True


def _has_shares(snapshot: Snapshot) -> bool:
    return any(column.has_shares for column in snapshot.results.hardware.columns)


TABS = (
    Tab("1", "Overview", "Over", "overview:Overview"),
    Tab("2", "Node", "Node", "node:NodeDetail"),
    Tab("3", "Suite", "Suite", "suite:SuiteResults", lambda now: now.results.report.benchmarks),
    Tab("4", "Ticks", "Ticks", "ticks:TicksSweeps", lambda now: now.results.ticks),
    Tab("5", "Collectives", "Coll", "collectives:CollectiveSweeps", lambda now: now.results.collectives),
    Tab("6", "Events", "Events", "events:Events"),
    Tab("7", "Findings", "Find", "findings:FindingsView"),
    Tab("8", "Mimic", "Mimic", "mimic:MimicResults", lambda now: now.results.mimic),
    Tab("9", "Hardware", "HW", "hardware:Hardware", _has_shares),
    Tab("0", "Metrics", "Metr", "metrics:Metrics", lambda now: now.results.metrics),
    Tab("p", "Processes", "Proc", "processes:Processes", lambda now: now.totals.lists_processes),
    Tab("J", "Jobs", "Jobs", "jobs:Jobs", lambda now: now.results.report.outside_jobs),
)
