"""The doctor's checks. torch and the ports are checked by using them, in a run of a few seconds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from workbench.analysis.cache import AnalysisCache
from workbench.analysis.checks.base import OK, Fault, Outcome, Part, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.jobs import completion
from workbench.analysis.checks.parts import NodePart
from workbench.analysis.inventory_diff import differences
from workbench.analysis.node_names import join_truncated
from workbench.analysis.report import build_report
from workbench.analysis.results import NodeResult, Severity
from workbench.fleet.fleet import Fleet
from workbench.fleet.link import Link
from workbench.protocol import VERSION
from workbench.protocol.events import Alert, Device
from workbench.protocol.messages import Welcome
from workbench.scheduler.run_plan import plan_run
from workbench.session.health import read_health
from workbench.session.live import Destination, LiveSession
from workbench.state.fold import State
from workbench.suite.loading import load_suite

CheckStatus = Literal["ok", "warning", "failed", "skipped"]
Answer = tuple[Outcome, str]  # with the words for when it is ok
_STATUSES: dict[Severity, CheckStatus] = {"error": "failed", "warning": "warning", "info": "ok"}
_SUITE = Path(__file__).with_name("doctor.yaml")
_CLOCK_S = 2.0
_ENOUGH_LOCKED_BYTES = 4 * 2**30  # containers and systemd give 8 MiB or less, and a login an eighth of the memory


class DoctorRow(msgspec.Struct, frozen=True):
    """A check's outcome as the doctor words it. A message that is not `ok` ends with the remedy."""

    node: str | None
    check: str
    status: CheckStatus
    message: str


class DoctorReport(msgspec.Struct, frozen=True, tag_field="kind", tag="doctor"):
    ok: bool
    checks: tuple[DoctorRow, ...]
    differences: dict[str, dict[str, list[str]]]


def run_doctor(fleet: Fleet, key_file: Path | None) -> DoctorReport:
    free = tuple(link.name for link in fleet.links if link.welcome and not link.welcome.refusal)
    state = _smoke_test(fleet, free)
    context = CheckContext(state, list(AnalysisCache().analyses(state, live=False).values()))
    jobs = {(part.node, outcome.bench): outcome for part, outcome in completion.finished.run(context)}
    hardware = build_report(state, analyses={}).nodes
    rows = [_row(None, "key", *_key_file(context.part(None), key_file))] if key_file else []
    for link in fleet.links:
        part = context.part(link.name)
        rows += (_row(link.name, check, *answer) for check, answer in _node(part, link, jobs))
        if link.welcome and link.name in hardware:
            rows += _health(link.name, hardware[link.name])
    differing = differences({link.name: link.welcome.node for link in fleet.links if link.welcome})
    for field, holders in differing.items():
        spread = "; ".join(f"{value} on {join_truncated(names)}" for value, names in holders.items())
        rows.append(DoctorRow(None, field, "warning", f"nodes differ: {spread}. Make them alike, or compare with care"))
    return DoctorReport(all(row.status != "failed" for row in rows), tuple(rows), differing)


def _row(node: str | None, check: str, outcome: Outcome, if_ok: str) -> DoctorRow:
    for fault in outcome.faults:
        return DoctorRow(node, check, _STATUSES[fault.severity], fault.message.rstrip("."))
    return DoctorRow(node, check, "skipped" if outcome.unread else "ok", (outcome.unread or if_ok).rstrip("."))


def _smoke_test(fleet: Fleet, nodes: tuple[str, ...]) -> State:
    if not nodes:
        return read_health(fleet)[1]
    plan = plan_run(load_suite(str(_SUITE)), smoke=True, grace_s=30)
    plan = replace(plan, run=msgspec.structs.replace(plan.run, nodes=nodes))
    session = LiveSession(fleet, Destination(record=False), plan, None)
    try:
        session.run(lambda: not session.running)
    finally:
        session.finish()
        session.run(lambda: False)
        session.close()
    return session.timeline.head


def _faulty(part: Part, severity: Severity, message: str) -> Outcome:
    return OK.with_faults(Fault(part, "setup", severity, "fix", message, "", *part.context.whole_span))


def _key_file(part: Part, path: Path) -> Answer:
    is_open = path.stat().st_mode & 0o077
    outcome = _faulty(part, "warning", f"others can read {path}, and so run commands as you: chmod 600 it")
    return outcome if is_open else OK, f"only you can read {path}"


def _node(
    part: Part, link: Link, jobs: Mapping[tuple[str | None, str | None], Outcome]
) -> Iterator[tuple[str, Answer]]:
    if (welcome := link.welcome) is None:
        yield "link", (_faulty(part, "error", link.why_not_up), "")
        return
    node = welcome.node
    route = "an ssh tunnel" if link.endpoint.tunnelled else link.endpoint.address
    yield "link", (OK, f"the key was accepted, through {route}{' (SIMULATED)' if welcome.simulated else ''}")
    differs = _faulty(part, "warning", f"its agent is {node.version} and we are {VERSION}: install the same")
    yield "version", (OK if node.version == VERSION else differs, f"workbench {VERSION} on both ends")
    yield "driver", _driver(part, welcome)
    if node.rdma_active_ports:
        lacking = locked_memory_fault(node.locked_memory_limit_bytes)
        yield (
            "memlock",
            (_faulty(part, "warning", lacking) if lacking else OK, "workers can lock the memory that RDMA needs"),
        )
    offset_s = (part.inventory.clock_offset_s if isinstance(part, NodePart) else None) or 0.0
    remedy = "Recordings correct for it, but its own logs will not: start chrony or another NTP client"
    is_off = _faulty(part, "warning", f"{offset_s:+.1f} s from ours. {remedy}")
    yield "clock", (is_off if abs(offset_s) > _CLOCK_S else OK, f"within {_CLOCK_S:g} s of ours")
    if welcome.simulated:
        yield "torch", (unchecked("a simulated node runs no torch"), "")
    elif welcome.refusal:
        state = (
            f"{node.torch} is installed, but was not tried" if node.torch else "it is not installed, and was not needed"
        )
        yield "torch", (unchecked(f"{state}: {welcome.refusal}"), "")
    elif node.torch is None:
        yield "torch", (_faulty(part, "error", "it is not installed: install gpu-workbench with its dependencies"), "")
    else:
        dropped = _faulty(part, "error", "the node dropped out before it was tried: check its agent")
        yield "torch", (jobs.get((part.node, "torch"), dropped), f"{node.torch} trains on every device")
        run = part.context.state.run
        alone = dropped if run and len(run.nodes) > 1 else unchecked("there is no other node to meet")
        yield "ports", (jobs.get((part.node, "ports"), alone), "its ranks met the other nodes' for an allreduce")


def _health(node: str, result: NodeResult) -> Iterator[DoctorRow]:
    """What its hardware reports of itself. The doctor's own run is too small to say anything of its speed."""
    records = [each for each in result.checks if each.check not in ("speed", "whole_suite")]
    judged = any("not_checked" in each.codes for each in records)
    causes = [each for each in result.causes if judged or each.code != "not_checked"]
    for cause in causes:
        yield DoctorRow(node, "health", _STATUSES[cause.severity], f"{cause.summary} {cause.remedy}".rstrip("."))
    if not causes:
        unread = dict.fromkeys(each.title for each in records if each.outcome == "unchecked")
        gaps = f" (not checked: {', '.join(unread)})" if unread else ""
        yield DoctorRow(node, "health", "ok", f"its hardware reports no fault{gaps}")


def _driver(part: Part, welcome: Welcome) -> Answer:
    usable = sum(isinstance(each, Device) and each.usable for each in welcome.details)
    found = f"{welcome.node.driver}, with {usable} of {welcome.node.gpu_count} GPUs usable"
    if trouble := next((each for each in welcome.details if isinstance(each, Alert) and each.level != "info"), None):
        return _faulty(part, trouble.level, trouble.message), ""
    if welcome.node.driver is None:
        message = "there is no NVIDIA driver, so the CPU is the device: install one if this node has GPUs"
        return _faulty(part, "warning", message), ""
    return OK if usable else _faulty(part, "warning", f"{found}: check CUDA_VISIBLE_DEVICES and the allocation"), found


def locked_memory_fault(limit_bytes: int | None) -> str | None:
    if limit_bytes is None or limit_bytes >= _ENOUGH_LOCKED_BYTES:
        return None
    return (
        f"workers can lock only {limit_bytes // 1024:,} KiB, so NCCL will fail to register memory for RDMA: lift the "
        "limit (docker run --ulimit memlock=-1, systemd's LimitMEMLOCK=infinity, or /etc/security/limits.conf)"
    )
