"""Which Kubernetes pod a process is in. It needs no API server, and no right to read the process's environment."""

import re
from contextlib import suppress
from pathlib import Path

# The kubelet keeps a folder there for each pod, named NAMESPACE_NAME_UID.
POD_LOGS = Path("/var/log/pods")
# The kubelet mounts these two files into each container from the pod's own folder.
_KUBELET_MOUNT = re.compile(rb"/([0-9a-f-]{32,36})/(?:etc-hosts /etc/hosts|containers/\S+ /dev/termination-log) ")


def pod_name(mountinfo: bytes, pod_logs: Path = POD_LOGS) -> str | None:
    """From the process's /proc/PID/mountinfo. Where `pod_logs` cannot be listed, the pod's UID stands in."""
    if (mount := _KUBELET_MOUNT.search(mountinfo)) is None:
        return None
    uid = mount[1].decode()
    with suppress(OSError):
        for folder in pod_logs.glob(f"*_*_{uid}"):
            return folder.name.split("_")[1]
    return uid
