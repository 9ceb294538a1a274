"""The findings of a watch with no screen, as they start and end."""

import time
from contextlib import closing

from msgspec.structs import replace

from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.site.expectation import expectation_of
from workbench.analysis.verdicts.judging import standing_faults
from workbench.analysis.verdicts.present import FindingChange, PresentFaults
from workbench.protocol.steady_clock import steady_time
from workbench.state.fold import State

_HOLD_S = 3.0
_SHORTEST_REST_S = 0.5
_DUTY = 0.03  # the share of the time that judging may take on a large fleet


class FindingFeed:
    def __init__(self) -> None:
        self._present: PresentFaults | None = None
        self._rest_until = 0.0

    def changes(self, state: State) -> list[FindingChange]:
        """It may be called as often as events come. The results of a run are left to the closing report."""
        if not state.events or time.monotonic() < self._rest_until:
            return []
        begun, now = time.thread_time(), round(steady_time(), 3)
        self._present = self._present or PresentFaults(_HOLD_S, since=state.start)
        hardware = replace(state, time=max(state.time, now), run=None, run_end=None, benchmarks={}, bench_jobs={})
        with closing(CheckContext(hardware, live=True, expected=expectation_of(state))) as context:
            faults = standing_faults(context)
        self._rest_until = time.monotonic() + max(_SHORTEST_REST_S, (time.thread_time() - begun) / _DUTY)
        return self._present.changes(faults, now, simulated=state.simulated)
