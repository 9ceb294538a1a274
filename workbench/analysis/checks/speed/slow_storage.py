"""Nodes whose storage is well behind their peers'. There is no reference, so one that is slow for all blames nobody."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.speed.slow_parts import Slowness
from workbench.analysis.components import COMPONENTS
from workbench.analysis.measurements import Measurement
from workbench.analysis.peer_groups import PeerGroup

# Shares of the norm. Healthy drives differ with how full they are, and a busy file server favours some clients.
_SLOW_DRIVE, _SLOW_CLIENT, _SLOW_LATENCY = 2 / 3, 1 / 3, 1 / 4
_FAULTY_IN_TWO, _FAULTY_IN_ONE = 1 / 2, 1 / 4
_NOTICEABLE_MS = 1.0
_CLIENT_REMEDY = "Run it again. If it stays behind, check its link to the file server, and its mount options."

_Behind = tuple[float, Measurement, PeerGroup]


def slow_storage(context: CheckContext) -> Iterator[Slowness]:
    """One for each node and folder."""
    groups = [group for group in context.peer_groups if group.example.component == "storage"]
    yield from _on_another_file_system(context, groups)
    if context.state.run and context.state.run.smoke:  # A few blocks say nothing of a drive.
        return
    behind: dict[tuple[str, str], list[_Behind]] = defaultdict(list)
    for group in groups:
        for each in group.by_place.values() if group.peer_norm else ():
            share = each.share_of(group.peer_norm or 0.0)
            if share < _least_share(each, group):
                behind[each.node, each.bench].append((share, each, group))
    for same in behind.values():
        yield _fault(context, same), [each for _, each, _ in same]


def _least_share(measurement: Measurement, group: PeerGroup) -> float:
    if not measurement.higher_is_better:
        return _SLOW_LATENCY if measurement.value >= _NOTICEABLE_MS else 0.0
    return _SLOW_CLIENT if group.on_shared_storage else _SLOW_DRIVE


def _fault(context: CheckContext, behind: Sequence[_Behind]) -> Fault:
    share, worst, group = min(behind, key=lambda each: (not each[1].higher_is_better, each[0]))
    shares = [share for share, each, _ in behind if each.higher_is_better and not group.on_shared_storage]
    is_error = sum(each < _FAULTY_IN_TWO for each in shares) > 1 or min(shares, default=1) < _FAULTY_IN_ONE
    what = (
        f"has slow storage: {worst.title} was {worst.value:.3g} {worst.unit}, "
        f"{share:.0%} of its peers' speed ({group.peer_norm:.3g} {worst.unit})"
    )
    traits = COMPONENTS["storage"]
    fault = context.part(worst.node).fault(
        traits.code,
        "error" if is_error else "warning",
        what,
        _CLIENT_REMEDY if group.on_shared_storage else traits.remedy,
        context.span(worst.jobs),
        action=traits.action if is_error else "retest",
        bench=worst.bench,
    )
    fault.component = "storage"
    return fault


def _on_another_file_system(context: CheckContext, groups: Sequence[PeerGroup]) -> Iterator[Slowness]:
    """As it is when a mount is missing. Such a node has no peers, so its speed would not be judged."""
    by_bench: dict[str, list[Measurement]] = defaultdict(list)
    for group in groups:
        if group.example.metric == "storage_write_gb_s":
            by_bench[group.example.bench] += group.measurements
    for bench, measurements in by_bench.items():
        kinds = [dict(each.labels).get("fs") for each in measurements]
        [(usual, count)] = Counter(kinds).most_common(1)
        for each, kind in zip(measurements, kinds, strict=True):
            if kind != usual and 2 * count > len(kinds):
                what = f"has the folder of {bench} on {kind}, where {count} other nodes have it on {usual}"
                part, remedy = context.part(each.node), "Check what is mounted there: findmnt -T FOLDER."
                yield part.fault("mismatch", "warning", what, remedy, context.span(each.jobs), bench=bench), [each]
