"""One recording, worked through once for however many comparisons it is in."""

from collections.abc import Mapping

from workbench.analysis.cache import AnalysisCache
from workbench.analysis.compare.comparability import RecordedWork
from workbench.analysis.compare.differences import facts_of
from workbench.analysis.measurements import measurements_of
from workbench.analysis.report import build_report
from workbench.analysis.results import Formula, Report
from workbench.catalog import metric_spec
from workbench.state.fold import State


class ComparedRun:
    def __init__(self, path: str, state: State, formula: Formula) -> None:
        self.path = path
        self.formula = formula
        self._state = state
        self.analyses = AnalysisCache().analyses(state, live=False)
        self.report = build_report(state, formula=formula, analyses=self.analyses, ok_records_of=())
        self.work = RecordedWork(state)
        self.facts = facts_of(self.report)
        self.measurements = [
            each
            for own in self.analyses.values()
            for each in own.derived(measurements_of)
            if (spec := metric_spec(own.definition, each.metric)) is None or spec.compared
        ]

    def reweighed(self, weights: Mapping[str, float]) -> Report:
        return build_report(
            self._state, formula=self.formula, weights=weights, analyses=self.analyses, ok_records_of=()
        )
