"""What the sampler tells the agent, as JSON Lines. The agent asks for a GPU's sample with one byte: its index."""

from collections.abc import Callable
from typing import TypeAlias

import msgspec

from workbench.protocol.events import Alert, Device, Gpu


class SamplerSetup(msgspec.Struct, frozen=True):
    """The sampler's one argument. `uuids` keeps each GPU at its index when a new sampler finds them renumbered."""

    parent: int
    fd: int
    interval_s: float
    uuids: dict[int, str]


class _Message(msgspec.Struct, tag_field="kind", tag=True, frozen=True):
    pass


class SamplerReady(_Message, frozen=True):
    count: int
    driver: str | None


class Failed(_Message, frozen=True):
    """NVML did not start."""

    alert: Alert


class Serving(_Message, frozen=True):
    """This thread works for this GPU, so a crash in it can be laid at that GPU's door."""

    gpu: int
    thread: int


class Identity(_Message, frozen=True):
    device: Device
    instances: tuple[str, ...] = ()  # the UUIDs of its MIG instances


class Forbidden(_Message, frozen=True):
    """NVML counts this GPU, but it belongs to another job or container."""

    gpu: int


class Lost(_Message, frozen=True):
    gpu: int
    reason: str


Message: TypeAlias = SamplerReady | Failed | Serving | Identity | Forbidden | Lost | Gpu | Alert
Send: TypeAlias = Callable[[Message], None]
