"""The link's messages. The workbench asks and the agent answers, so a slow reader costs an agent nothing."""

from typing import TypeAlias

import msgspec

from workbench.protocol.events import Alert, Benchmark, Device, JobStatus, Node, Run
from workbench.protocol.jobs import JobSpec

PROTOCOL_VERSION = 2
DEFAULT_PORT = 7600
MAX_MESSAGE_BYTES = 8 << 20
# An agent answers a Pull within this time even with nothing to say: that is the heartbeat.
HOLD_S = 1.2

# Every version starts a message with these four bytes and its number, so any two can tell that they differ.
_MAGIC = b"WBNC"
_HEADER = _MAGIC + PROTOCOL_VERSION.to_bytes(2, "big")


class Tagged(msgspec.Struct, tag=True, frozen=True, kw_only=True):
    pass


class Claim(Tagged, kw_only=True, frozen=True):
    """Own the agent for a run. It passes `plan` on to viewers, and stops the run's jobs after `grace_s` unheard."""

    plan: tuple[Run | Benchmark, ...]
    grace_s: float


class Release(Tagged, kw_only=True, frozen=True):
    end: Run


class Reserve(Tagged, frozen=True):
    """Ask for a free port for ranks to meet on."""


class CheckFolder(Tagged, kw_only=True, frozen=True):
    """Ask whether a job could write there. The refusal is the reason that it could not."""

    folder: str


class Start(Tagged, kw_only=True, frozen=True):
    order: JobSpec


class Stop(Tagged, kw_only=True, frozen=True):
    job: str
    status: JobStatus
    message: str | None = None


class Dismiss(Tagged, frozen=True):
    """End an agent that a workbench launched, unless a run owns it."""


class FindJob(Tagged, kw_only=True, frozen=True):
    """Ask when an outside job was on the node's GPUs, from `since_s` to `until_s` seconds ago."""

    job: str
    since_s: float
    until_s: float
    after: int | None = None  # where an earlier reply said to go on


Command: TypeAlias = Claim | Release | Reserve | CheckFolder | Start | Stop | Dismiss | FindJob


class Pull(Tagged, kw_only=True, frozen=True):
    """Ask for the events after number `after`. With no `boot`, or an old one, the answer is a Welcome."""

    sent_at: float
    boot: str | None = None
    after: int = 0
    run: str | None = None
    recall_s: float | None = None  # asks for a Welcome whose `since` is this far back
    mounts: tuple[str, ...] = ()  # that the agent is to watch beside its own
    spacing_s: float | None = None  # asks for only one round of samples in so long
    sealed: bool = False  # the reader takes sealed segments of the history as they are


class Request(Tagged, kw_only=True, frozen=True):
    """Sent again until it is answered, so every command is safe to repeat."""

    id: int
    boot: str
    commands: tuple[tuple[str, Command], ...]  # each with the run that gives it


class Interface(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    cidr: str
    speed_mbit: int | None = None


class Answer(Tagged, kw_only=True, frozen=True):
    """Carries what the workbench needs to measure the offset between the two clocks."""

    boot: str
    asked_at: float
    held_s: float
    agent_time: float


class Welcome(Answer, kw_only=True, frozen=True):
    """A new reader starts after `recent`, or after `since` to see the run in progress or the time recalled."""

    name: str
    simulated: bool
    refusal: str | None  # why it would not take a run now
    node: Node
    details: tuple[Device | Alert, ...]
    interfaces: tuple[Interface, ...]
    shaping: str | None  # the interface that it may put a link limit on
    network_stack: str  # equal on agents that can reach each other over loopback
    recent: int
    recent_time: float
    since: int
    since_time: float
    run: str | None = None  # the run that owns it
    watch_only: bool = False
    starting: bool = False  # its GPUs are not known yet, and `boot` changes when they are
    faults: tuple[Alert, ...] = ()  # recent ones, each with the number and time of the event that showed it
    earlier_inventory: tuple[Node | Device | Alert, ...] = ()  # where `since` lies in an earlier start of the agent


class Batch(Answer, kw_only=True, frozen=True):
    """What the spool still has of the events numbered `after` + 1 to `upto`, each encoded alone."""

    after: int
    upto: int
    events: list[msgspec.Raw]
    more: bool
    running: tuple[str, ...]
    skipped: int = 0  # samples that were left out, as `Pull.spacing_s` asked
    sealed: bytes | None = None  # a segment, in place of `events`
    sealed_shift_s: float = 0.0  # to be added to its times


class Reply(msgspec.Struct, kw_only=True, frozen=True):
    refusal: str | None = None
    port: int | None = None
    seen_s: tuple[float, float] | None = None  # how long ago a job was first and last seen
    go_on_after: int | None = None  # the search for it has not come to the end


class Response(Tagged, kw_only=True, frozen=True):
    id: int
    replies: tuple[Reply, ...]


ToAgent: TypeAlias = Pull | Request
FromAgent: TypeAlias = Welcome | Batch | Response

_to_agent: msgspec.msgpack.Decoder[ToAgent] = msgspec.msgpack.Decoder(ToAgent)
_from_agent: msgspec.msgpack.Decoder[FromAgent] = msgspec.msgpack.Decoder(FromAgent)


class BadMessage(Exception):
    """Malformed, or too large."""


class OtherVersion(Exception):
    def __init__(self, version: int) -> None:
        super().__init__(version)
        self.version = version


def encode(message: ToAgent | FromAgent | None) -> bytes:
    """None gives the bare header, which is the answer to another version."""
    data = _HEADER + (b"" if message is None else msgspec.msgpack.encode(message))
    # libzmq drops the connection on an oversized frame and may not reconnect, so the sender checks too.
    if len(data) > MAX_MESSAGE_BYTES:
        raise BadMessage(f"a message of {len(data)} bytes is over the link's limit of {MAX_MESSAGE_BYTES}")
    return data


def decode_to_agent(data: bytes) -> ToAgent:
    try:
        return _to_agent.decode(_body(data))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadMessage(str(error)) from error


def decode_from_agent(data: bytes) -> FromAgent:
    try:
        return _from_agent.decode(_body(data))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadMessage(str(error)) from error


def _body(data: bytes) -> bytes:
    if len(data) < len(_HEADER) or not data.startswith(_MAGIC):
        raise BadMessage("not a workbench message")
    if not data.startswith(_HEADER):
        raise OtherVersion(int.from_bytes(data[len(_MAGIC) : len(_HEADER)], "big"))
    return data[len(_HEADER) :]
