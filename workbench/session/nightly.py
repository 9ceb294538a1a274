"""The runs that `trend` is given, as files or as folders of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.results import Formula
from workbench.analysis.trend.figures import figures_of
from workbench.analysis.trend.trend import Trend, trend_of
from workbench.protocol.errors import InputError
from workbench.recording.files import recordings_in
from workbench.session.reading import read_state

MAX_RUNS = 2000


def read_trend(given: Sequence[Path], formula: Formula) -> Trend:
    """A named file that cannot be read is an error. One that was found in a folder is listed under problems."""
    paths = list(dict.fromkeys(path for each in given for path in _runs_in(each, is_only=len(given) == 1)))
    if len(paths) > MAX_RUNS:
        raise InputError(f"A trend takes up to {MAX_RUNS:,} runs, and these are {len(paths):,}: name the latest.")
    runs, problems = [], []
    for path in paths:
        try:
            runs.append(figures_of(ComparedRun(str(path), read_state(path), formula)))
        except InputError as error:
            if path in given:
                raise
            problems.append(str(error))
    if not runs:
        raise InputError(problems[0] if problems else f"{given[0]} holds no run: give a folder of recordings.")
    return trend_of(runs, formula, problems)


def _runs_in(path: Path, *, is_only: bool) -> Iterator[Path]:
    """A folder without recordings is one imported run, unless it is all that was given."""
    found = recordings_in(path)
    if not found and is_only and path.is_dir():
        found = [each for each in path.iterdir() if not each.name.startswith(".")]
    elif not found:
        found = [path]
    yield from sorted(found, key=lambda each: natural_sort_key(each.name))
