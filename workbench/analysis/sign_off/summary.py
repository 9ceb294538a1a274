"""The sign-off. Its field names are public, as the report's are."""

from workbench.analysis.results import CauseCode, NodeResult, Report, Result, RunStatus, Verdict


class SummaryRun(Result, kw_only=True, frozen=True):
    path: str
    sha256: str
    started: float
    suite: str | None
    status: RunStatus


class Visit(Result, kw_only=True, frozen=True):
    """A node's verdict in one run. `run` counts the summary's runs from 0."""

    run: int
    verdict: Verdict
    codes: tuple[CauseCode, ...]
    name: str  # what the node was called then


class Swap(Result, kw_only=True, frozen=True):
    """`was` and `now` are serials, or else UUIDs or GUIDs. `run` is the first that saw the new part."""

    run: int
    gpu: int | None
    part: str | None  # the name of one that is no GPU
    was: str
    now: str


class Standing(NodeResult, kw_only=True, frozen=True):
    """Its `checks` are the latest that each part had, and its `causes` those that no later run has cleared."""

    history: tuple[Visit, ...]
    swaps: tuple[Swap, ...]


class Summary(Report, kw_only=True, tag="summary", frozen=True):
    """A report of several runs. It has the latest of each figure, and no Score."""

    runs: tuple[SummaryRun, ...]
    nodes: dict[str, Standing]  # type: ignore[assignment]
