"""What widgets draw from, and the messages that they send."""

from dataclasses import dataclass

from textual.message import Message

from workbench.analysis.outside_jobs.results import JobSeries, OutsideJob
from workbench.analysis.results import CauseCode, Report
from workbench.analysis.views.snapshot import Results, Snapshot
from workbench.session.replay.zoom import ZoomedReadings
from workbench.tui.clock import Clock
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
    clock: Clock
    following: bool  # live, and at the present
    loading: float | None = None  # the share done, while the snapshot is not yet of the time asked for
    cause: CauseCode | None = None  # of the finding that led to `place`
    is_replay: bool = False
    ending: Snapshot | None = None  # at the end of a recording, while the cursor is earlier
    share_read: float | None = None  # of a recording, until it has been read to its end
    zoomed: ZoomedReadings | None = None  # without it, charts show the latest samples
    job_series: tuple[OutsideJob, JobSeries] | None = None

    @property
    def whole(self) -> Results:
        """Of the whole recording in a replay, and of the moment in a live view."""
        return (self.ending or self.snapshot).results

    @property
    def results(self) -> Results:
        return self.snapshot.results

    @property
    def report(self) -> Report:
        return self.snapshot.results.report

    @property
    def loading_message(self) -> str:
        return f"Loading, {self.loading or 0:.0%}"

    def matches(self, *texts: str | None) -> bool:
        return not self.filter or self.filter.casefold() in " ".join(filter(None, texts)).casefold()

    def hint(self, what: str) -> str:
        """What an empty view says."""
        if self.filter:
            return "Nothing matches the filter. Esc clears it."
        if self.loading is not None:
            return self.loading_message
        if self.report.status == "running":
            return f"No {what} yet in this run."
        if self.can_run:
            return f"No {what} yet. Press r to run a suite."
        if self.following:
            return f"No {what} yet."
        return f"No {what} up to this time. Press ] for the next benchmark, or End."


@dataclass
class SelectDevice(Message):
    """Make a place the current one, and with `enter` open it."""

    place: DeviceId
    enter: bool = False
    cause: CauseCode | None = None


@dataclass
class SelectJob(Message):
    """Open the Jobs view on it."""

    job: OutsideJob


@dataclass
class Seek(Message):
    moment: float
