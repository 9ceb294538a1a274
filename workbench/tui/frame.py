"""All that a widget may draw from."""

from dataclasses import dataclass

from textual.message import Message

from workbench.analysis.results import Report
from workbench.analysis.snapshot import Results, Snapshot
from workbench.tui.palette import Palette


@dataclass(frozen=True)
class DeviceId:
    """A GPU, or with no `gpu` the host."""

    node: str | None = None
    gpu: int | None = None


@dataclass(frozen=True)
class Frame:
    snapshot: Snapshot
    palette: Palette
    place: DeviceId
    filter: str
    can_run: bool

    @property
    def results(self) -> Results:
        return self.snapshot.results

    @property
    def report(self) -> Report:
        return self.snapshot.results.report

    def matches(self, *texts: str | None) -> bool:
        return not self.filter or self.filter.casefold() in " ".join(filter(None, texts)).casefold()

    def hint(self, what: str) -> str:
        """What an empty view says."""
        if self.filter:
            return "Nothing matches the filter. Esc clears it."
        if self.report.status == "running":
            return f"No {what} yet in this run."
        if self.can_run:
            return f"No {what} yet. Press r to run a suite."
        return f"No {what} up to this time. Press ] for the next benchmark, or End."


@dataclass
class SelectDevice(Message):
    """Make a place the current one, and with `enter` open it."""

    place: DeviceId
    enter: bool = False


@dataclass
class Seek(Message):
    moment: float
