"""Fetches a stretch of the agents' past: `--since` with `--until`, or the time in which a `--job` ran."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.node_names import fold_names
from workbench.analysis.outside_jobs.results import AFTERMATH_S
from workbench.cli.connection import Target, connected
from workbench.cli.output import print_stderr
from workbench.fleet.fleet import Fleet
from workbench.fleet.job_search import search_job
from workbench.fleet.recall import Window
from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Event, Site
from workbench.protocol.steady_clock import steady_time
from workbench.protocol.times import local_time, parse_window
from workbench.recording.progress import Progress, progress_on_stderr
from workbench.session.history.reading import read_state
from workbench.session.live import Destination
from workbench.state.fold import State

_SLACK_S = 2.0  # by which an agent's word on when a job began may be late


@dataclass(frozen=True)
class Past:
    """Which agents to ask, and for what time."""

    target: Target
    window: Window
    warnings: Sequence[str] = ()
    expected: Expectation | None = None  # the site's file, which goes into the recording

    @classmethod
    def of(cls, connection: Mapping[str, Any], since: str | None, until: str | None, job: str | None) -> "Past":
        """It ends now if there is no `until`. With a `job`, it is only that job's nodes while it ran."""
        now = steady_time()
        start, end = parse_window(since, until, now)
        past = cls(Target(**connection), Window(start, end or now))
        return past if job is None else past._of_job(job)

    def state(self) -> State:
        with self._reading() as (fleet, on_progress):
            state = read_state(fleet, self.window, on_progress)
        state.apply(self._opening)
        state.apply(Alert(time=state.time, message=warning) for warning in self.warnings)
        return state

    @contextmanager
    def recording(self, where: Destination) -> Iterator[Path]:
        """The file is temporary, unless it was asked for."""
        from workbench.session.history.saving import save_window

        with tempfile.TemporaryDirectory() as folder:
            path = where.path_for("watch") if where.record else Path(folder) / "history.parquet"
            with self._reading() as (fleet, on_progress):
                save_window(fleet, self.window, self._opening, path, on_progress)
            try:
                yield path
            finally:
                if where.record:
                    print_stderr(f"Saved {path}")

    @property
    def _opening(self) -> list[Event]:
        return [Site(time=round(self.window.since, 3), expect=self.expected.as_json())] if self.expected else []

    @contextmanager
    def _reading(self) -> Iterator[tuple[Fleet, Progress]]:
        since, until = self.window
        assert until is not None
        with connected(self.target, window=self.window) as fleet:
            fleet.require(everyone=not any(link.welcome for link in fleet.links))
            print_stderr(f"Reading {local_time(since)} to {local_time(until)} from the agents…")
            with progress_on_stderr("Reading") as on_progress:
                yield fleet, on_progress

    def _of_job(self, job: str) -> "Past":
        if self.target.nodes is None or self.target.launch:
            raise InputError("--job needs a recording, or --nodes with agents that were running while the job did.")
        with connected(self.target) as fleet:
            fleet.require(everyone=not any(link.welcome for link in fleet.links))
            print_stderr(f"Looking for job {job[:80]} in what the agents remember…")
            sightings, unasked = search_job(fleet, job, self.window)
        names = fold_names(link.name for link in unasked)
        warnings = [f"{names} did not answer, and the job may have run there too."] if unasked else []
        if not sightings:
            raise InputError(
                f"No agent remembers a job {job[:80]!r}{f', but {names} did not answer' if unasked else ''}. "
                "`workbench report --nodes LIST --since 24h` lists the jobs that they know."
            )
        for warning in warnings:
            print_stderr(warning)
        since, until = self.window
        assert until is not None
        since = max(since, min(each.first for each in sightings) - _SLACK_S)
        until = min(until, max(each.last for each in sightings) + AFTERMATH_S)
        nodes = ",".join(dict.fromkeys(str(each.link.endpoint.address) for each in sightings))
        return Past(replace(self.target, nodes=nodes), Window(since, until), warnings)
