"""Why a pod has not started, from its status and its latest event."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from workbench.fleet.launch.kubernetes.manifests import CONTAINER, START_S
from workbench.fleet.launch.kubernetes.objects import ClusterEvent, ContainerStatus, PodStatus, Taint

_BUSY = "wait for the pods that use them, or stop those (`kubectl describe node` lists them)"
_UNDER_WAY = ("ContainerCreating", "PodInitializing")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_SETTLE_S = 5.0  # A pod that is ending frees its GPUs and its share of a quota.
_PULL_RETRY_S = 15.0  # The kubelet tries again after 10 s.
_SANDBOX_RETRY_S = 60.0


class Obstacle(NamedTuple):
    """It is final once the pod has had an obstacle for `patience_s`."""

    message: str
    patience_s: float


def is_running(status: PodStatus) -> bool:
    return any(each.name == CONTAINER and each.state.running for each in status.container_statuses)


def obstacle(status: PodStatus | None, event: ClusterEvent | None, taints: Sequence[Taint]) -> Obstacle:
    """`status` is None while the Job has no pod, and `event` is then the Job's."""
    warning = _sentence(event.message) if event and event.type == "Warning" else None
    if status is None:
        return _not_created(warning) if warning else Obstacle("its Job made no pod; check the cluster", START_S)
    if status.phase == "Failed" and status.message:
        remedy = _BUSY if status.reason.startswith("OutOf") else "check the node"
        return Obstacle(f"its pod failed ({_sentence(status.message)}); {remedy}", 0)
    for container in (*status.init_container_statuses, *status.container_statuses):
        if found := _container_obstacle(container):
            return found
    for condition in status.conditions:
        if condition.reason == "Unschedulable" and not status.nominated_node_name:
            return Obstacle(_unschedulable(condition.message, taints), _SETTLE_S)
    if warning and not status.nominated_node_name:
        return Obstacle(f"its pod could not be set up ({warning}); check the node and --pod-patch", _SANDBOX_RETRY_S)
    latest = f" ({_sentence(event.message)})" if event else ""
    return Obstacle(f"its pod did not start within {START_S} s{latest}; check the node", START_S)


def _not_created(warning: str) -> Obstacle:
    reason = warning.partition("is forbidden: ")[2] or warning
    if "PodSecurity" in reason:
        remedy = "use a --namespace with the label pod-security.kubernetes.io/enforce=privileged"
        return Obstacle(f"Pod Security refused its pod ({reason}); {remedy}", 0)
    if "quota" in reason:
        remedy = "have the quota raised, or set the pod's resources with --pod-patch"
        return Obstacle(f"a quota refused its pod ({reason}); {remedy}", _SETTLE_S)
    return Obstacle(f"its pod was refused ({reason}); check --namespace and --pod-patch", _SETTLE_S)


def _container_obstacle(container: ContainerStatus) -> Obstacle | None:
    ended, waiting = container.state.terminated, container.state.waiting
    if ended and (ended.exit_code or container.name == CONTAINER):
        output = _sentence(ended.message.strip().rpartition("\n")[2]) or f"exit code {ended.exit_code}"
        return Obstacle(f"its {container.name} container ended ({output}); check --image and --agent-command", 0)
    if waiting is None or waiting.reason in _UNDER_WAY:
        return None
    reason = _sentence(waiting.message) or waiting.reason
    if waiting.reason in _PULL_FAILURES:
        remedy = "check --image, or add imagePullSecrets with --pod-patch"
        return Obstacle(
            f"the image cannot be pulled ({reason.rpartition('ErrImagePull: ')[2]}); {remedy}", _PULL_RETRY_S
        )
    return Obstacle(f"its {container.name} container cannot start ({reason}); check --pod-patch", _SETTLE_S)


def _unschedulable(message: str, taints: Sequence[Taint]) -> str:
    """The scheduler counts its reasons over all nodes. Those about other nodes, and about preemption, are left out."""
    counted = re.split(r"\.(?: |$)", message.partition("are available: ")[2] or message)[0]
    reasons = [re.sub(r"^\d+ (node\(s\) )?", "", each) for each in counted.split(", ") if "[NodeAffinity]" not in each]
    reason = ", ".join(reasons) or _sentence(message)
    if any(each.key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable") for each in taints):
        return "Kubernetes has it as NotReady; check the node and its kubelet"
    if "were unschedulable" in reason:
        return "it is cordoned; name it with --nodes to test it all the same"
    if "taint" in reason:
        listed = ", ".join(map(str, taints)) or reason
        return f"it has a taint that its pod does not tolerate ({listed}); add a toleration with --pod-patch"
    if re.search(r"Insufficient \S+/gpu", reason):
        return f"its GPUs are busy ({reason}); {_BUSY}"
    return f"its pod cannot be scheduled ({reason}); see `kubectl describe node`"


def _sentence(text: str) -> str:
    return " ".join(text.split())[:600].rstrip(".")
