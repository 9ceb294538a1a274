"""What no gate may pass, and what a stretch of a sound run must."""

from dataclasses import replace as with_fields
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

import workbench
from tests.analysis.simulated import simulate
from tests.analysis.test_acceptance import ACCEPT
from tests.analysis.test_comparison import compared, run
from tests.analysis.test_trend import on_night, trend
from tests.recording.test_formats import record
from tests.stories import START, folded, metric_job, opening
from workbench.analysis.gates import comparison_gate
from workbench.analysis.job_titles import job_title
from workbench.analysis.report import build_report
from workbench.analysis.trend.gate import trend_gate
from workbench.protocol.events import Alert, Gap, Gpu, Node
from workbench.reports import comparison as comparison_formats
from workbench.reports import trend as trend_formats
from workbench.scheduler.busy_nodes import BusyNodes

SOUND = {"time": START + 1, "node": "a"}
WARM = Gpu(gpu=0, status="ok", **SOUND)


@pytest.mark.parametrize(
    ("extra", "code", "words"),
    [
        ([], 0, ""),
        ([Node(time=START, node="b", status="down")], 1, "b (node_down)"),
        ([WARM, replace(WARM, status="lost")], 1, "a (gpu_lost)"),
        ([replace(WARM, ecc_uncorrected=2)], 1, "a (ecc)"),
        ([Alert(code="allocation", level="error", message="Its pod can use 7.", **SOUND)], 1, "a (gpu_missing)"),
        ([Alert(code="allocation", level="warning", message="Its agent can use 7.", **SOUND)], 0, ""),
        ([Alert(code="busy", level="error", message="In use.", **SOUND)], 2, "a: It was busy"),
        ([Gap(time=START, message="Damaged.", code="damaged")], 2, "a: Damaged."),
    ],
)
def test_fail_below_does_not_pass_a_broken_or_unseen_node_at_full_speed(extra, code, words):
    runs = [on_night(night, run(night, x=100, extra=extra if night > 3 else ())) for night in range(6)]
    comparison, series = compared(runs[0], runs[-1]), trend(runs)
    for result in (comparison_gate(comparison, 0.9), trend_gate(series, 0.9)):
        assert result.exit_code == code and words in "".join(result.messages)
    for xml in (comparison_formats.as_junit(comparison, 0.9), trend_formats.as_junit(series, 0.9)):
        assert int(ElementTree.fromstring(xml.encode()).get("failures")) == bool(code)


def test_a_repaired_node_passes_against_its_broken_run_but_not_against_a_damaged_file():
    lost, damaged = [WARM, replace(WARM, status="lost")], [Gap(time=START, message="Damaged.", code="damaged")]
    codes = [comparison_gate(compared(run(x=9, extra=each), run(x=9)), 0.9).exit_code for each in (lost, damaged)]
    assert codes == [0, 2]


def test_every_stretch_of_a_passing_acceptance_passes(tmp_path):
    expect = '{"metrics": {"memory/memory_gb_s": 1}, "allow_simulated": true, "allow_not_comparable": true}'
    events = []
    simulate(3, seconds=300, plan=with_fields(ACCEPT, run=replace(ACCEPT.run, expect=expect)), seen=events.append)
    record(tmp_path / "a.parquet", [events]).finish()
    recording = workbench.read(tmp_path / "a.parquet")
    assert (recording.report().verdict, recording.report().purpose) == ("pass", "accept")
    length = int(recording.report().duration_s)
    for back in range(1, length, length // 5):
        for window in ({"since": f"{back}s"}, {"until": f"{back}s"}, {"since": f"{back + 3}s", "until": f"{back}s"}):
            report = recording.report(**window)
            assert (report.verdict, report.purpose, report.findings) == ("pass", None, ()), window


@pytest.mark.parametrize(("transport", "codes"), [("Socket", ["socket_fallback"]), ("IB", []), (None, [])])
def test_rails_that_fell_back_to_sockets_are_named(transport, codes):
    rdma = Node(time=START, node="b", status="up", boot="b", rdma_devices=("mlx5_0",))
    rails = metric_job("rails", "rail_gb_s", [2] * 5, nodes=("a", "b"), transport=transport)
    report = build_report(folded([*opening({"rails": 0}, "ab"), rdma, *rails]))
    assert [each.code for each in report.findings if each.check == "transport"] == codes


@pytest.mark.parametrize(
    ("job", "title"),
    [("4711", "Slurm job"), ("sEKNKTV3WPV500", "Slurm job"), ("trainer-0", "pod"), ("servingllama70", "pod")],
)
def test_a_pod_is_not_called_a_job(job, title):
    assert job_title(job) == f"{title} {job}"


def test_a_sample_from_before_we_connected_does_not_settle_that_a_node_is_busy():
    busy = BusyNodes({"a": [0]}, since=START + 2)
    busy.add([replace(WARM, process_ids=(7,), process_mem_bytes=(2**34,))])  # the last run's worker, now ended
    assert not busy.all_sampled
    busy.add([replace(WARM, time=START + 2, process_ids=())])
    assert (busy.all_sampled, busy.reasons()) == (True, {})
