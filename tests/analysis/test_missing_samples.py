from tests.analysis.simulated import simulate
from workbench.analysis.report import build_report
from workbench.protocol.events import Gpu
from workbench.reports.formats import render
from workbench.state.fold import State


class LosingSamples(State):
    def apply(self, events):
        super().apply(e for e in events if not (isinstance(e, Gpu) and (e.node, e.bench) == ("sim-2", "resnet50")))


def test_figures_that_rest_on_missing_samples_say_so():
    report = build_report(simulate(2, seconds=60, state=LosingSamples()))
    assert {name: each.samples_missing_on for name, each in report.benchmarks.items() if each.samples_missing_on} == {
        "resnet50": ("sim-2",)
    }
    assert "samples are missing on" in render(report, "text")
