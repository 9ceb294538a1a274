import pytest

from tests.stories import START, folded, job, opening
from workbench.analysis.report import build_report
from workbench.protocol.events import Gpu, Note


def report(weights, *jobs, nodes=("a",), **options):
    return build_report(folded([*opening(weights, nodes), *(event for each in jobs for event in each)]), **options)


def test_the_three_formulas():
    result = report({"x": 1, "y": 3}, job("x", [10]), job("x", [30], gpu=1), job("y", [5]))
    assert result.benchmarks["x"].perf == 20
    assert result.benchmarks["x"].score == 40
    assert result.score.formulas == pytest.approx(
        {"plus-one": (41 * 6**3) ** 0.25, "plain": (40 * 5**3) ** 0.25, "per-gpu": (20 * 5**3) ** 0.25}
    )
    assert result.score.complete
    assert sum(each.share for each in result.benchmarks.values()) == pytest.approx(1)


def test_a_missing_benchmark_keeps_its_weight_in_the_divisor():
    score = report({"x": 1, "y": 1}, job("x", [99])).score
    assert (score.value, score.value_of_measured) == pytest.approx((10, 100))
    assert (score.complete, score.weight_covered, score.weight_total, score.missing) == (False, 1, 2, ("y",))


def test_a_device_that_crashed_is_penalised_twice():
    result = report({"x": 1}, job("x", [100]), job("x", [], gpu=1, status="failed"))
    assert (result.benchmarks["x"].n, result.benchmarks["x"].fail, result.benchmarks["x"].score) == (2, 1, 50)
    assert not result.score.complete
    assert result.failed


def test_a_score_of_zero_makes_the_plain_score_zero():
    result = report({"x": 1, "y": 1}, job("x", [100], status="timeout"), job("y", [99]))
    assert result.benchmarks["x"].perf == 100
    assert result.score.formulas["plain"] == 0
    assert result.score.value == pytest.approx(10)


def test_jobs_that_share_all_devices_are_averaged_not_summed():
    result = report({"x": 1}, job("x", [10], gpu=None, name="0"), job("x", [30], gpu=None, name="1"))
    assert result.benchmarks["x"].score == 20


@pytest.mark.parametrize("status", ["cancelled", None])
def test_a_job_that_was_cut_short_enters_no_figure(status):
    result = report({"x": 1}, job("x", [100], status=status))
    assert (result.benchmarks["x"].status, result.benchmarks["x"].perf) == ("cancelled", None)
    assert result.score.value_of_measured is None
    assert not result.failed


def test_a_live_report_counts_a_running_job():
    result = report({"x": 1, "y": 1}, job("x", [99], status=None), live=True)
    assert [each.status for each in result.benchmarks.values()] == ["running", "pending"]
    assert result.score.value_of_measured == pytest.approx(100)
    assert not result.score.complete


def test_a_fleets_score_is_the_median_with_the_worst_beside_it():
    jobs = (job("x", [rate], nodes=(node,)) for node, rate in zip("abc", (99, 9, 199), strict=True))
    result = report({"x": 1}, *jobs, nodes="abc")
    assert {name: node.score for name, node in result.nodes.items()} == pytest.approx({"a": 100, "b": 10, "c": 200})
    assert (result.score.value, result.score.worst_node) == (pytest.approx(100), "b")
    assert result.benchmarks["x"].score == 99


def test_a_node_that_failed_outright_is_the_worst_and_spoils_completeness():
    result = report({"x": 1}, job("x", [100]), job("x", [], nodes=("b",), status="oom"), nodes="ab")
    assert (result.benchmarks["x"].score, result.benchmarks["x"].worst_node) == (50, "b")
    assert not result.score.complete


def test_a_job_on_several_nodes_gives_each_its_result():
    result = report({"x": 1}, job("x", [99], gpu=None, nodes=("a", "b")), nodes="ab")
    assert result.benchmarks["x"].n == 1
    assert [node.score for node in result.nodes.values()] == pytest.approx([100, 100])


def test_a_borrowed_partner_keeps_the_result_of_its_own_group():
    own = job("x", [99], gpu=None, nodes=("a", "b"), name="/G0/J0#2", at=START + 9)  # repeated by a resume
    leftover = job("x", [], gpu=None, nodes=("c", "a"), name="/G1/J0", status="failed")
    nodes = report({"x": 1}, own, leftover, nodes="abc").nodes
    assert [(round(node.score), node.unfinished) for node in nodes.values()] == [(100, ()), (100, ()), (1, ("x",))]


def test_only_the_last_attempt_counts():
    result = report({"x": 1}, job("x", [500]), job("x", [99], name="#2"))
    assert (result.benchmarks["x"].n, result.benchmarks["x"].perf) == (1, 99)


def test_there_is_no_score_without_a_weight():
    assert report({"x": 0}, job("x", [1])).score is None


def test_changed_work_is_not_comparable():
    assert report({"x": 1}, [Note(time=START, bench="x", message="m")]).comparable
    assert not report({"x": 1}, [Note(time=START, bench="x", message="m", changes_work=True)]).comparable


def test_energy_and_peak_memory_come_from_the_jobs_own_samples():
    start, rate, end = job("x", [600])

    def sample(second, mib, **fields):
        fields = {"util_pct": 90.0, "power_w": 300.0, "job": start.job, "bench": "x", **fields}
        moment = {"time": START + second, "node": "a", "energy_j": 1000.0 * second}
        return Gpu(gpu=0, status="ok", mem_used_bytes=mib * 2**20, **moment, **fields)

    warming = [sample(0, 9000, util_pct=0.0, power_w=50.0), sample(1, 100, power_w=50.0)]
    result = report({"x": 1}, [start, *warming, rate, sample(2, 200), end, sample(3, 7000, job=None)]).benchmarks["x"]
    assert (result.peak_memory_mib, result.energy_j, result.items_per_j) == (200, 2000, 2)
