"""An earlier recording to draw behind the charts, without the parts that did other work."""

from dataclasses import dataclass

from workbench.analysis.compare.comparability import Comparability, RecordedWork
from workbench.analysis.report import build_report
from workbench.analysis.sweeps import CollectiveSweep, TicksSweep, collective_sweeps, ticks_sweeps
from workbench.state.fold import State


@dataclass(frozen=True)
class BaselineOverlay:
    rates: dict[str, float]
    ticks: tuple[TicksSweep, ...]
    collectives: tuple[CollectiveSweep, ...]
    obstacles: dict[str, str]  # by benchmark: why it is left out


class Baseline:
    def __init__(self, state: State) -> None:
        self._work = RecordedWork(state)
        self._report = build_report(state, ok_records_of=())
        self._ticks = ticks_sweeps(self._report.ticks)
        self._collectives = collective_sweeps(self._report.collectives)

    def overlay_for(self, state: State) -> BaselineOverlay:
        comparability = Comparability(self._work, RecordedWork(state))
        obstacles = {name: why for name in self._report.benchmarks if (why := comparability.incomparable_reason(name))}
        results = self._report.benchmarks.items()
        return BaselineOverlay(
            {name: result.perf for name, result in results if result.perf and name not in obstacles},
            tuple(sweep for sweep in self._ticks if sweep.bench not in obstacles and comparability.same_source),
            tuple(sweep for sweep in self._collectives if sweep.bench not in obstacles),
            obstacles,
        )
