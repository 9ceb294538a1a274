"""The doctor's checks. torch and the ports are checked by using them, in a run of a few seconds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from workbench.analysis.inventory_diff import differences
from workbench.analysis.jobs import JobResult, job_results
from workbench.analysis.node_names import join_truncated
from workbench.analysis.report import build_report
from workbench.analysis.results import NodeResult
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
_SUITE = Path(__file__).with_name("doctor.yaml")
_CLOCK_S = 2.0
_ENOUGH_LOCKED_BYTES = 4 * 2**30  # containers and systemd give 8 MiB or less, and a login an eighth of the memory


class Check(msgspec.Struct, frozen=True):
    """A message that is not `ok` ends with the remedy."""

    node: str | None
    check: str
    status: CheckStatus
    message: str


class DoctorReport(msgspec.Struct, frozen=True, tag_field="kind", tag="doctor"):
    ok: bool
    checks: tuple[Check, ...]
    differences: dict[str, dict[str, list[str]]]


def run_doctor(fleet: Fleet, key_file: Path | None) -> DoctorReport:
    free = tuple(link.name for link in fleet.links if link.welcome and not link.welcome.refusal)
    state = _smoke_test(fleet, free)
    jobs = job_results(state, live=False)
    verdicts = build_report(state, analyses={}).nodes  # of the hardware's own reports; `_tried` judges the jobs
    checks = [*_key_file(key_file)]
    for link in fleet.links:
        checks += _node(link, state, jobs) if link.welcome else [_unreached(link)]
        if link.welcome and link.name in verdicts:
            checks += _health(link.name, verdicts[link.name])
    differing = differences({link.name: link.welcome.node for link in fleet.links if link.welcome})
    for field, holders in differing.items():
        spread = "; ".join(f"{value} on {join_truncated(names)}" for value, names in holders.items())
        checks.append(Check(None, field, "warning", f"nodes differ: {spread}. Make them alike, or compare with care"))
    return DoctorReport(all(check.status != "failed" for check in checks), tuple(checks), differing)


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


def _key_file(path: Path | None) -> Iterator[Check]:
    if path and path.stat().st_mode & 0o077:
        yield Check(None, "key", "warning", f"others can read {path}, and so run commands as you: chmod 600 it")
    elif path:
        yield Check(None, "key", "ok", f"only you can read {path}")


def _unreached(link: Link) -> Check:
    return Check(link.name, "link", "failed", link.why_not_up)


def _node(link: Link, state: State, jobs: dict[str, list[JobResult]]) -> Iterator[Check]:
    name, welcome = link.name, link.welcome
    assert welcome
    node = welcome.node
    route = "an ssh tunnel" if link.endpoint.tunnelled else link.endpoint.address
    yield Check(name, "link", "ok", f"the key was accepted, through {route}{' (SIMULATED)' * welcome.simulated}")
    if node.version == VERSION:
        yield Check(name, "version", "ok", f"workbench {VERSION} on both ends")
    else:
        yield Check(name, "version", "warning", f"its agent is {node.version} and we are {VERSION}: install the same")
    yield Check(name, "driver", *_driver(welcome))
    if node.rdma_active_ports:
        yield Check(name, "memlock", *locked_memory_check(node.locked_memory_limit_bytes))
    inventory = state.nodes[name].inventory if name in state.nodes else None
    offset_s = (inventory.clock_offset_s if inventory else None) or 0.0
    if abs(offset_s) > _CLOCK_S:
        remedy = "Recordings correct for it, but its own logs will not: start chrony or another NTP client"
        yield Check(name, "clock", "warning", f"{offset_s:+.1f} s from ours. {remedy}")
    else:
        yield Check(name, "clock", "ok", f"within {_CLOCK_S:g} s of ours")
    if node.torch is None and welcome.refusal:
        yield Check(name, "torch", "skipped", f"it is not installed, and was not needed: {welcome.refusal}")
    elif node.torch is None:
        yield Check(name, "torch", "failed", "it is not installed: install gpu-workbench with its dependencies")
    elif welcome.refusal:
        yield Check(name, "torch", "skipped", f"{node.torch} is installed, but was not tried: {welcome.refusal}")
    else:
        yield Check(name, "torch", *_tried(name, jobs.get("torch"), f"{node.torch} trains on every device"))
        yield Check(name, "ports", *_tried(name, jobs.get("ports"), "its ranks met the other nodes' for an allreduce"))


def _health(node: str, result: NodeResult) -> Iterator[Check]:
    for cause in result.causes:
        status: CheckStatus = "failed" if cause.severity == "error" else "warning"
        yield Check(node, "health", status, f"{cause.summary} {cause.remedy}".rstrip("."))
    if not result.causes:
        unread = [each for each in result.unchecked if each not in ("speed", "torch", "ports")]
        gaps = f" (not checked: {', '.join(unread)})" if unread else ""
        yield Check(node, "health", "ok", f"its hardware reports no fault{gaps}")


def _driver(welcome: Welcome) -> tuple[CheckStatus, str]:
    usable = sum(isinstance(each, Device) and each.usable for each in welcome.details)
    if trouble := next((each for each in welcome.details if isinstance(each, Alert) and each.level != "info"), None):
        return "failed" if trouble.level == "error" else "warning", trouble.message.rstrip(".")
    if welcome.node.driver is None:
        return "warning", "there is no NVIDIA driver, so the CPU is the device: install one if this node has GPUs"
    found = f"{welcome.node.driver}, with {usable} of {welcome.node.gpu_count} GPUs usable"
    return ("ok", found) if usable else ("warning", f"{found}: check CUDA_VISIBLE_DEVICES and the allocation")


def locked_memory_check(limit_bytes: int | None) -> tuple[CheckStatus, str]:
    if limit_bytes is None or limit_bytes >= _ENOUGH_LOCKED_BYTES:
        return "ok", "workers can lock the memory that RDMA needs"
    return "warning", (
        f"workers can lock only {limit_bytes // 1024:,} KiB, so NCCL will fail to register memory for RDMA: lift the "
        "limit (docker run --ulimit memlock=-1, systemd's LimitMEMLOCK=infinity, or /etc/security/limits.conf)"
    )


def _tried(node: str, jobs: list[JobResult] | None, success: str) -> tuple[CheckStatus, str]:
    own = [job for job in jobs or () if node in job.nodes]
    if bad := next((job for job in own if job.status != "ok"), None):
        if bad.status == "skipped":
            return "skipped", "there is no other node to meet"
        return "failed", (bad.message or bad.status).partition("\n")[0].rstrip(".")
    return ("ok", success) if own else ("failed", "the node dropped out before it was tried: check its agent")
