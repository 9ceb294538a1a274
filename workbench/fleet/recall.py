"""Reading an agent's past: which times were asked for, and which of them it no longer has."""

from typing import NamedTuple

from workbench.protocol.events import Gap
from workbench.protocol.times import local_time

_SLACK_S = 3.0


class Window(NamedTuple):
    """Unix times. With no `until`, reading goes on live."""

    since: float
    until: float | None = None


class Coverage:
    """Finds the stretches of a window in which an agent has no sample."""

    def __init__(self, since: float) -> None:
        self.reached = since
        self.interval_s = 1.0
        self._has_samples = False

    def sample_at(self, moment: float) -> Gap | None:
        gap = self._gap_until(moment)
        self._has_samples = True
        return gap

    def end_at(self, moment: float) -> Gap | None:
        return self._gap_until(moment)

    def _gap_until(self, moment: float) -> Gap | None:
        start, self.reached = self.reached, max(self.reached, moment)
        if moment - start <= _SLACK_S + 2 * self.interval_s:
            return None
        if self._has_samples:
            cause = "it was not running then, or could not keep its history"
        else:
            cause = "it was not running then, or its memory does not reach that far back. --history DIR keeps days"
        message = f"Its agent has nothing from {local_time(start)} to {local_time(moment)}: {cause}."
        return Gap(message=message, unwatched_s=round(moment - start, 3))
