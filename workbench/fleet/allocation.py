"""Whether a launched agent has the GPUs that its Slurm job or its pod should have."""

from workbench.fleet.connect import Endpoint
from workbench.protocol.events import Alert, Device, Level
from workbench.protocol.messages import Welcome


def allocation_alert(endpoint: Endpoint, welcome: Welcome) -> Alert | None:
    """For a pod it is an error: Kubernetes withholds a GPU that it finds unhealthy, and the others would pass."""
    usable = sum(isinstance(each, Device) and each.usable for each in welcome.details)
    on_bus = welcome.node.pci_gpu_count if endpoint.has_whole_node else None
    expected = max(endpoint.allocated_gpus or 0, on_bus or 0)
    if usable >= expected or welcome.starting:
        return None
    level: Level = "error" if endpoint.pod else "warning"
    if endpoint.pod:
        message = (
            f"Its pod can use {usable} of the {expected} GPUs that it should have: "
            "check the node's allocatable GPUs, its device plugin and the pod's runtimeClassName."
        )
    else:
        message = (
            f"Its agent can use {usable} of the {expected} GPUs that the Slurm job has there: "
            "check CUDA_VISIBLE_DEVICES, --agent-command and `workbench doctor`."
        )
    return Alert(message=message, code="allocation", level=level)
