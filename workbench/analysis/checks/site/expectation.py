"""What an `--expect` file holds: what a site says is normal, for all of its nodes and for groups of them."""

from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from workbench.analysis.results import Formula, Severity
from workbench.protocol import readings
from workbench.protocol.errors import InputError
from workbench.protocol.events import Run, Site
from workbench.state.fold import State

Least = Annotated[float, msgspec.Meta(gt=0, lt=1e100)]
Limit = Annotated[float, msgspec.Meta(gt=-1e100, lt=1e100)]
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 20)]
Text = Annotated[str, msgspec.Meta(min_length=1)]
LIMITED_READINGS = {each.field: each for group in (*readings.GPU, *readings.DIAGNOSTICS) for each in group.readings}


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class RdmaPorts(Section, frozen=True, kw_only=True):
    """How many ports are up, and the rate of each."""

    count: Count | None = None
    gbit: Least | None = None


class Hardware(Section, frozen=True, kw_only=True):
    """What a node is built as: less fails it, and this much is no finding. None is not declared."""

    gpu_memory_gib: Least | None = None
    power_limit_w: Least | None = None
    pcie_gen: Annotated[int, msgspec.Meta(ge=1, le=16)] | None = None
    pcie_width: Annotated[int, msgspec.Meta(ge=1, le=32)] | None = None
    nvlinks: Count | None = None
    rdma_ports: RdmaPorts = RdmaPorts()
    driver: Text | None = None  # the start of the version
    mounts: tuple[Text, ...] | None = None


class Waiver(Section, frozen=True, kw_only=True):
    """A finding that moves no verdict. With no `nodes` it covers all. `until` and `before` are Unix times."""

    code: str  # a finding's, or xid/NUMBER
    reason: Text
    nodes: frozenset[str] | None = None
    until: float | None = None
    before: float | None = None

    def covers(self, node: str | None) -> bool:
        return self.nodes is None or node in self.nodes

    def has_expired(self, now: float) -> bool:
        return self.until is not None and now >= self.until


class NodeExpectation(Section, frozen=True, kw_only=True):
    """The keys that a group may give anew."""

    gpu_count: Count | None = None
    gpu_model: Text | None = None
    score: Least | None = None
    rates: dict[str, Least] = {}  # by benchmark: of each of its jobs
    busbw_gb_s: dict[str, Least] = {}  # by benchmark, or BENCHMARK/OPERATION: the peak of each group of nodes
    metrics: dict[str, Limit] = {}  # by BENCHMARK/METRIC[/LABEL=VALUE]: the least or, where lower is better, the most
    hardware: Hardware = Hardware()
    limits: dict[str, Limit] = {}  # by reading of a GPU: the most
    severity: dict[str, Severity] = {}  # by a finding's code, or xid/NUMBER

    @property
    def has_figures(self) -> bool:
        return bool(self.score or self.rates or self.busbw_gb_s or self.metrics)


class Group(NodeExpectation, frozen=True, kw_only=True):
    nodes: frozenset[str]


class Expectation(NodeExpectation, frozen=True, kw_only=True):
    formula: Formula = "plus-one"
    allow_not_comparable: bool = False
    allow_simulated: bool = False
    waivers: tuple[Waiver, ...] = ()
    groups: tuple[Group, ...] = ()

    def of_node(self, node: str | None) -> "Expectation":
        """With the keys of the node's groups in place of the file's own. Of two groups, the later wins."""
        found = self
        for group in self.groups:
            if node in group.nodes:
                found = _overlaid(_without_gpus(found) if group.gpu_count == 0 else found, group)
        return found

    def as_json(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()

    def without_figures(self) -> "Expectation":
        """What can be judged where no benchmark runs."""
        groups = tuple(map(_without_figures, self.groups))
        return replace(_without_figures(self), groups=groups, allow_simulated=True, allow_not_comparable=True)


NOTHING_EXPECTED = Expectation()
Keys = TypeVar("Keys", bound=NodeExpectation)
Base = TypeVar("Base", bound=Section)


def named_mounts(expected: Expectation | None) -> tuple[str, ...]:
    """Of any node."""
    keys = (expected, *expected.groups) if expected else ()
    return tuple(dict.fromkeys(path for each in keys for path in each.hardware.mounts or ()))


def expectation_of(state: State) -> Expectation | None:
    """The one that the recording was started with."""
    return stored_expectation(state.run) or stored_expectation(state.site)


def stored_expectation(event: Run | Site | None) -> Expectation | None:
    try:
        return msgspec.json.decode(event.expect, type=Expectation) if event and event.expect else None
    except msgspec.DecodeError as error:
        raise InputError(f"The recording's own expectation cannot be read ({error}): upgrade workbench.") from None


def _overlaid(base: Base, over: Section) -> Base:
    changes: dict[str, object] = {}
    for key, value in asdict(over).items():
        if value is None or key == "nodes":
            continue
        if isinstance(value, Section):
            changes[key] = _overlaid(getattr(base, key), value)
        else:
            changes[key] = getattr(base, key) | value if isinstance(value, dict) else value
    return replace(base, **changes)


def _without_figures(keys: Keys) -> Keys:
    return replace(keys, score=None, rates={}, busbw_gb_s={}, metrics={})


def _without_gpus(expected: Expectation) -> Expectation:
    """A node that is meant to have no GPU is not held to what the file says of GPUs and their speed."""
    hardware = Hardware(rdma_ports=expected.hardware.rdma_ports, mounts=expected.hardware.mounts)
    return replace(_without_figures(expected), gpu_model=None, hardware=hardware)
