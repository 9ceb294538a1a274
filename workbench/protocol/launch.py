"""What a workbench and an agent that it starts say to each other on stdin and stdout, a line of JSON each."""

import msgspec

DRIVER_START_S = 120.0  # without persistence mode, a driver takes some seconds for each GPU
STOP_LINE = b"stop\n"


class AgentSetup(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    linger_s: float = 0.0  # how long the agent outlives a silent workbench once stdin has closed
    env: dict[str, str] = {}


class AgentReady(msgspec.Struct, frozen=True, kw_only=True, tag="workbench-agent"):
    node: str
    ports: tuple[int, ...]
