"""What the sampler tells the agent, as JSON Lines.

The agent asks for a GPU's sample with one byte: its index, plus `WITH_DIAGNOSTICS` if it wants those too.
"""

from collections.abc import Callable
from typing import TypeAlias

import msgspec

from workbench.protocol.events import Alert, Device, Diagnostics, Gpu

WITH_DIAGNOSTICS = 0x80


class SamplerOptions(msgspec.Struct, frozen=True):
    interval_s: float
    process_commands: bool = False
    vendor: str = "nvidia"


class SamplerSetup(msgspec.Struct, frozen=True):
    """The sampler's one argument. `uuids` keeps each GPU at its index when a new sampler finds them renumbered."""

    parent: int
    fd: int
    options: SamplerOptions
    uuids: dict[int, str]


class _Message(msgspec.Struct, tag_field="kind", tag=True, frozen=True):
    pass


class SamplerReady(_Message, frozen=True):
    count: int
    driver: str | None


class Failed(_Message, frozen=True):
    """The vendor's library did not start."""

    alert: Alert


class Serving(_Message, frozen=True):
    """This thread queries this GPU, so a crash in the thread can be traced to the GPU."""

    gpu: int
    thread: int


class Identity(_Message, frozen=True):
    device: Device
    instances: tuple[str, ...] = ()  # the UUIDs of its MIG instances


class Forbidden(_Message, frozen=True):
    """The driver counts this GPU, but it belongs to another job or container."""

    gpu: int


class Lost(_Message, frozen=True):
    gpu: int
    reason: str


Message: TypeAlias = SamplerReady | Failed | Serving | Identity | Forbidden | Lost | Gpu | Diagnostics | Alert
Send: TypeAlias = Callable[[Message], None]
