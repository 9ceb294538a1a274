"""The public Python surface, which the commands call too. Import it as `workbench.read` and `workbench.compare`."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import msgspec

from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.compare.columns import MAX_RECORDINGS
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.comparison import Comparison, compare_runs
from workbench.analysis.compare.prices import read_prices
from workbench.analysis.report import build_report
from workbench.analysis.results import Formula, Report
from workbench.protocol.errors import InputError
from workbench.protocol.events import KINDS
from workbench.reports.redaction import redacted
from workbench.session.expectation_file import read_expectation
from workbench.session.reading import read_state
from workbench.session.replay.timeline import Timeline
from workbench.session.replay.window import state_between
from workbench.state.fold import State
from workbench.suite.loading import load_suite

if TYPE_CHECKING:
    import polars as pl

PathLike = str | os.PathLike[str]


class Recording:
    """A recording that `read` has opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._timeline = Timeline.of(path)

    def __repr__(self) -> str:
        return f"workbench.read({str(self.path)!r})"

    @cached_property
    def _state(self) -> State:
        return read_state(self.path, self._timeline)

    def table(self, kind: str) -> "pl.DataFrame":
        """The events of one kind in time order, with that kind's columns alone."""
        from workbench.recording.tables import table_of

        if kind not in KINDS:
            raise InputError(f"There is no kind of event called {kind!r}: give one of {', '.join(KINDS)}.")
        return table_of(self._timeline.blocks, kind)

    def report(
        self,
        *,
        formula: Formula | None = None,
        suite: PathLike | None = None,
        expect: PathLike | Expectation | None = None,
        since: str | None = None,
        until: str | None = None,
        job: str | None = None,
        redact: bool = False,
        checks: bool = True,
    ) -> Report:
        """What `workbench report --json --checks` prints, as typed records. The arguments are its options.

        Without `checks` it leaves out the check records that are `ok`, which saves time on a large fleet.
        """
        make_report = reporter(formula=formula, suite=suite, expect=expect, job=job, redact=redact, checks=checks)
        if since is None and until is None and job is None:
            return make_report(self._state)
        return make_report(state_between(self.path, self._timeline.blocks, since, until, job))


def reporter(
    *,
    formula: Formula | None,
    suite: PathLike | None,
    expect: PathLike | Expectation | None,
    redact: bool = False,
    job: str | None = None,
    checks: bool = True,
) -> Callable[[State], Report]:
    """Checks the options at once, before the events are read, which can take long."""
    _check_formula(formula)
    expected = expect if expect is None or isinstance(expect, Expectation) else read_expectation(Path(expect))
    loaded = None if suite is None else load_suite(os.fspath(suite))

    def make_report(state: State) -> Report:
        weights, with_records = loaded.weights if loaded else None, None if checks else ()
        report = build_report(state, formula=formula, weights=weights, expected=expected, ok_records_of=with_records)
        if job is not None:
            from workbench.analysis.outside_jobs.job_report import job_report  # It imports numpy.

            report = job_report(report, state, job)
        report = msgspec.structs.replace(report, weights_from=loaded.name if loaded else None)
        return redacted(report, state) if redact else report

    return make_report


def read(path: PathLike) -> Recording:
    """Open a recording. A file that cannot be used raises `workbench.InputError`, with the cause and the remedy."""
    return Recording(Path(path).expanduser())


def compare(
    base: Recording,
    new: Recording,
    *further: Recording,
    formula: Formula | None = None,
    prices: Sequence[float | str] | None = None,
) -> Comparison:
    """What `workbench compare --json` prints. A ratio above 1 means that `new` is faster."""
    recordings = (base, new, *further)
    _check_formula(formula)
    if len(recordings) > MAX_RECORDINGS:
        raise InputError(f"A comparison takes up to {MAX_RECORDINGS} recordings: for a series, use `workbench trend`.")
    if prices and len(prices) != len(recordings):
        raise InputError(
            f"Give a price for each of the {len(recordings)} recordings, in their order, not {len(prices)}."
        )
    parsed_prices = read_prices(prices or ())
    runs = [ComparedRun(str(each.path), each._state, formula or "plus-one") for each in recordings]
    return compare_runs(runs, parsed_prices)


def _check_formula(formula: str | None) -> None:
    if formula not in (None, *get_args(Formula)):
        raise InputError(f"There is no formula {formula!r}: give one of {', '.join(get_args(Formula))}.")
