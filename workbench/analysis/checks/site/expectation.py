"""What an `--expect` file holds."""

from typing import Annotated

import msgspec

from workbench.analysis.results import Formula
from workbench.protocol.errors import InputError
from workbench.protocol.events import Run

Least = Annotated[float, msgspec.Meta(gt=0, lt=1e100)]


class Expectation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    gpu_count: Annotated[int, msgspec.Meta(ge=0)] | None = None
    gpu_model: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    formula: Formula = "plus-one"
    score: Least | None = None
    rates: dict[str, Least] = {}  # by benchmark: of each of its jobs
    busbw_gb_s: dict[str, Least] = {}  # by benchmark, or BENCHMARK/OPERATION: the peak of each group of nodes
    # By BENCHMARK/METRIC[/LABEL=VALUE]: the least or, where lower is better, the most.
    metrics: dict[str, Annotated[float, msgspec.Meta(gt=-1e100, lt=1e100)]] = {}
    allow_not_comparable: bool = False
    allow_simulated: bool = False

    @property
    def has_figures(self) -> bool:
        return bool(self.score or self.rates or self.busbw_gb_s or self.metrics)


def stored_expectation(run: Run | None) -> Expectation | None:
    """The one that the run was started with."""
    try:
        return msgspec.json.decode(run.expect, type=Expectation) if run and run.expect else None
    except msgspec.DecodeError as error:
        raise InputError(f"The recording's own expectation cannot be read ({error}): upgrade workbench.") from None
