"""The fields that we read of Kubernetes objects."""

from typing import Generic, TypeVar

import msgspec

Item = TypeVar("Item")


class _Object(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class ObjectList(msgspec.Struct, Generic[Item], frozen=True):
    items: list[Item] | None = None


class Metadata(_Object, frozen=True):
    name: str = ""
    labels: dict[str, str] = {}


class Taint(_Object, frozen=True):
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class NodeSpec(_Object, frozen=True):
    taints: tuple[Taint, ...] = ()


class NodeResources(_Object, frozen=True):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}


class ClusterNode(_Object, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeResources = NodeResources()


class Explanation(_Object, frozen=True):
    """A container's state, a pod's condition, or the body of the API server's refusal."""

    type: str = ""
    reason: str = ""
    message: str = ""
    exit_code: int | None = None


class ContainerState(_Object, frozen=True):
    waiting: Explanation | None = None
    running: Explanation | None = None
    terminated: Explanation | None = None


class ContainerStatus(_Object, frozen=True):
    name: str
    state: ContainerState = ContainerState()


class PodStatus(_Object, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""  # set while pods of lower priority make room
    conditions: tuple[Explanation, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(_Object, frozen=True):
    metadata: Metadata
    status: PodStatus = PodStatus()


class ClusterEvent(_Object, frozen=True):
    metadata: Metadata
    involved_object: Metadata
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None
