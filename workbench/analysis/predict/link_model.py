"""Communication time as a smooth maximum of what the wire must cost and a floor that no link removes.

    time = (wire^p + floor^p)^(1/p)
    wire = cost × passes(nodes) × bytes × (1 / link speed)
    floor = one value for each model and dataset × nodes^growth

Every constant is fitted, and the data chooses how `passes` grows with the nodes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
# How many times the model's bytes cross a node's link. They all agree on two nodes, where the first one wins.
SHAPES: dict[str, Callable[[int], float]] = {
    "ring": lambda nodes: 2 * (nodes - 1) / nodes,
    "tree": lambda nodes: min(2, nodes - 1),
    "log": math.log2,
}
# The shared constants (log cost, log p, growth) are pulled gently towards these, so that little data stays sane.
_USUAL = np.array([0.0, math.log(3.0), 0.0])
_PULL = np.array([0.01, 0.05, 0.05])
_OUTLIER = 0.05  # a run that is further off than this counts for less


@dataclass(frozen=True)
class MimicSetup:
    workload: tuple[str | None, ...]
    model_bytes: float
    nodes: int
    link_gbit: float  # infinite where no limit was set and the speed is not known


@dataclass(frozen=True)
class LinkModel:
    shape: str
    constants: Vector
    workloads: tuple[tuple[str | None, ...], ...]

    def terms_us(self, setup: MimicSetup) -> tuple[float, float]:
        """The transfer time, and the fixed time that no faster link removes."""
        floor = self.constants[3 + self.workloads.index(setup.workload)] + self.constants[2] * math.log(setup.nodes)
        return math.exp(self.constants[0]) * _ideal_us(setup, self.shape), math.exp(floor)

    def time_us(self, setup: MimicSetup) -> float:
        wire, floor = self.terms_us(setup)
        return math.exp(_smooth_max(np.log([wire + 1e-9]), np.log([floor]), self.constants[1])[0])


def fit(setups: Sequence[MimicSetup], times_us: Sequence[float]) -> LinkModel:
    return min((_fit(setups, np.log(times_us), shape) for shape in SHAPES), key=lambda found: round(found[0], 9))[1]


def _ideal_us(setup: MimicSetup, shape: str) -> float:
    return SHAPES[shape](setup.nodes) * setup.model_bytes * 8 / (setup.link_gbit * 1e3)


def _smooth_max(log_wire: Vector, log_floor: Vector, log_p: float) -> Vector:
    p = math.exp(min(4.0, max(0.0, log_p)))
    return np.logaddexp(p * log_wire, p * log_floor) / p


def _fit(setups: Sequence[MimicSetup], target: Vector, shape: str) -> tuple[float, LinkModel]:
    """Damped Gauss-Newton on the logarithms, with a robust loss."""
    workloads = tuple(dict.fromkeys(setup.workload for setup in setups))
    which = np.array([workloads.index(setup.workload) for setup in setups])
    ideal = np.log([_ideal_us(setup, shape) + 1e-9 for setup in setups])
    log_nodes = np.log([setup.nodes for setup in setups])

    def residuals(constants: Vector) -> Vector:
        floors = constants[3 + which] + constants[2] * log_nodes
        errors = _smooth_max(constants[0] + ideal, floors, constants[1]) - target
        softened = np.sign(errors) * _OUTLIER * np.sqrt(2 * (np.hypot(1, errors / _OUTLIER) - 1))
        return np.concatenate([softened, _PULL * (constants[:3] - _USUAL)])

    constants = np.array([*_USUAL, *(target[which == index].min() for index in range(len(workloads)))])
    current, damping = residuals(constants), 1e-3
    identity = np.eye(len(constants))
    for _ in range(60):
        slopes = np.stack([(residuals(constants + 1e-5 * unit) - current) / 1e-5 for unit in identity], axis=1)
        step = np.clip(np.linalg.solve(slopes.T @ slopes + damping * identity, -slopes.T @ current), -1, 1)
        trial = residuals(constants + step)
        if trial @ trial < current @ current:
            constants, current, damping = constants + step, trial, max(damping / 3, 1e-9)
        else:
            damping *= 5
        if np.abs(step).max() < 1e-4:
            break
    return float(current @ current), LinkModel(shape, constants, workloads)
