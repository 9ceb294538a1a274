"""The Job that runs an agent on one node."""

import re
from collections.abc import Sequence
from typing import Any

from workbench.fleet.launch.kubernetes.objects import ClusterNode

Manifest = dict[str, Any]
CONTAINER = "agent"
LAUNCH_LABEL = "workbench/launch"
JOB_LABEL = "workbench/job"
START_S = 900  # A first pull of an image with PyTorch takes minutes.
NVIDIA_GPU = "nvidia.com/gpu"

_GPUS = (NVIDIA_GPU, "amd.com/gpu")
# Each unit of these is an adapter.
_ADAPTERS = re.compile(r"nvidia\.com/(mlnxnics|hostdev)|vpc\.amazonaws\.com/efa|networking\.gke\.io\.networks/rdma-\d+")
# One unit of these gives all the adapters in a pool that pods share.
_SHARED_ADAPTERS = re.compile(r"rdma/.+")
_TOLERATED = (*_GPUS, "kubernetes.io/arch")
_CORDON = "node.kubernetes.io/unschedulable"


def agent_pod(node: ClusterNode, image: str, command: Sequence[str], arguments: Sequence[str]) -> Manifest:
    """The Pod as `--pod-patch` finds it."""
    devices = device_limits(node)
    container: Manifest = {
        "name": CONTAINER,
        "image": image,
        "command": list(command),
        # Only a port-forward can reach loopback.
        "args": ["--managed", "--node", node.metadata.name, "--listen", "127.0.0.1:0", *arguments],
        "stdin": True,
        "stdinOnce": True,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"limits": devices},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    if devices.keys() - _GPUS:
        # RDMA pins memory. Pod Security's baseline level refuses this, so nodes without RDMA do without.
        container["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    spec = {
        "containers": [container],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],  # otherwise 64 MiB, too little for NCCL
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 10,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": CONTAINER}, "spec": spec}


def device_limits(node: ClusterNode) -> dict[str, str]:
    offered = {name: count for name, count in node.status.allocatable.items() if count != "0"}
    whole = {name: count for name, count in offered.items() if name in _GPUS or _ADAPTERS.fullmatch(name)}
    return whole | {name: "1" for name in offered if _SHARED_ADAPTERS.fullmatch(name)}


def gpu_limit(pod: Manifest) -> int:
    [agent] = (each for each in pod["spec"]["containers"] if each["name"] == CONTAINER)
    return _count(agent.get("resources", {}).get("limits", {}).get(NVIDIA_GPU))


def expected_gpus(node: ClusterNode, pod: Manifest) -> tuple[int, bool]:
    """The fewest GPUs that the pod's agent should find, and whether those should be all the node's."""
    if _slices_gpus(node):
        return 1, False
    if gpu_limit(pod) != _count(node.status.allocatable.get(NVIDIA_GPU)):  # The user's patch has set it.
        return gpu_limit(pod), False
    return _installed_gpus(node), True


def _installed_gpus(node: ClusterNode) -> int:
    """How many NVIDIA GPUs Kubernetes knows of there. Those that it finds unhealthy are not allocatable."""
    labels = node.metadata.labels
    return max(
        _count(node.status.capacity.get(NVIDIA_GPU)),
        _count(labels.get("nvidia.com/gpu.count")),
        int(labels.get("nvidia.com/gpu.present") == "true"),
    )


def _slices_gpus(node: ClusterNode) -> bool:
    """With MIG or time slicing, Kubernetes counts slices and not GPUs."""
    labels = node.metadata.labels
    return (
        _count(labels.get("nvidia.com/gpu.replicas")) > 1
        or "MIG" in labels.get("nvidia.com/gpu.product", "")
        or any(name.startswith("nvidia.com/mig-") and count != "0" for name, count in node.status.capacity.items())
    )


def agent_job(name: str, launch: str, node: str, pod: Manifest, *, even_if_cordoned: bool) -> Manifest:
    """A Job, because a bare Pod that has ended stays until someone deletes it.

    The node and the tolerations are added here, after the user's patch, which would replace those lists.
    """
    spec = pod["spec"]
    spec.pop("nodeName", None)  # which would bypass the scheduler, and so lose its reasons
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term["matchFields"] = [{"key": "metadata.name", "operator": "In", "values": [node]}]
    tolerated = (*_TOLERATED, _CORDON) if even_if_cordoned else _TOLERATED
    spec.setdefault("tolerations", []).extend({"key": key, "operator": "Exists"} for key in tolerated)
    labels = pod["metadata"].get("labels", {}) | {
        "app.kubernetes.io/name": "workbench",
        LAUNCH_LABEL: launch,
        JOB_LABEL: name,
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            # Lifted once the agent is ready. A pod that waits for its image already holds its GPUs.
            "activeDeadlineSeconds": START_S + 300,
            "ttlSecondsAfterFinished": 60,  # long enough to read why it failed
            "template": {
                "metadata": {"labels": labels, "annotations": pod["metadata"].get("annotations")},
                "spec": spec,
            },
        },
    }


def _count(quantity: object) -> int:
    return int(str(quantity)) if str(quantity).isdecimal() else 0
