import json
import random

import pytest
from msgspec.structs import replace

from tests.stories import START, folded, job, opening
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.comparison import compare, compare_runs
from workbench.analysis.compare.prices import read_prices
from workbench.protocol.events import Benchmark, Collective, Gpu, Job, Node, Run, Ticks


def run(seed=0, spread=0.01, options=None, extra=(), **means):
    rng = random.Random(seed)
    events = opening(dict.fromkeys(means, 1.0))
    for name, mean in means.items():
        events += job(
            name, [rng.gauss(mean, mean * spread) for _ in range(30)] if mean else [], status="ok" if mean else "failed"
        )
    config = json.dumps({"batch_size": 8} | (options or {}))
    return [*(replace(e, config=config) if isinstance(e, Job) and e.bench == "x" else e for e in events), *extra]


def compared(base, new):
    return compare(folded(base), folded(new))


def test_ratios_have_intervals_and_verdicts():
    found = compared(run(x=100, y=100, z=100), run(1, x=90, y=100, z=120))
    assert [ratio.verdict for ratio in found.benchmarks.values()] == ["slower", "same", "faster"]
    assert found.benchmarks["x"].low < 0.9 < found.benchmarks["x"].high
    assert found.score.low < (0.9 * 1.2) ** (1 / 3) < found.score.high


def test_equal_machines_are_called_the_same_19_times_in_20():
    verdicts = [compared(run(s, 0.2, x=100), run(s + 999, 0.2, x=100)).benchmarks["x"].verdict for s in range(1, 301)]
    assert 0.92 <= verdicts.count("same") / 300 <= 0.99


def test_other_work_is_incomparable_and_the_score_covers_the_rest():
    found = compared(run(x=100, y=99, gone=5), run(options={"batch_size": 16}, x=200, y=99))
    assert {name: each.verdict for name, each in found.benchmarks.items()} == {
        "x": "incomparable",
        "y": "same",
        "gone": "incomparable",
    }
    assert (found.benchmarks["x"].reason, found.benchmarks["x"].ratio) == ("batch_size is 8 against 16", None)
    assert (found.score_ratio, found.score_benchmarks) == (pytest.approx(1), ("y",))


@pytest.mark.parametrize("mark", ["smoke", "simulated"])
def test_smoke_and_simulated_runs_compare_only_with_their_like(mark):
    marked = [replace(e, **{mark: True}) if isinstance(e, Run) else e for e in run(x=100)]
    assert compared(run(x=100), marked).score_ratio is None
    assert compared(marked, marked).score_ratio == 1


def test_a_benchmark_that_broke_is_slower_not_incomparable():
    found = compared(run(x=100, y=100), run(x=100, y=0))
    assert (found.benchmarks["y"].verdict, found.score.verdict) == ("slower", "slower")


def test_differences_are_listed_without_spoiling_the_ratio():
    newer = Node(time=START, node="a", status="up", boot="b", driver="590")
    found = compared(run(x=100), run(options={"num_workers": 2}, extra=[newer], x=100))
    assert {each.what: each.new for each in found.differences} == {"driver": "590", "x.argv.num_workers": 2}
    assert found.score.verdict == "same"


def test_sweeps_are_compared_point_by_point_and_another_model_is_not():
    def sweeps(time_us, source="workbench"):
        start, end = job("s", [])
        ids = {"time": START, "node": "a", "bench": "s", "job": start.job}
        return [
            Run(time=START, run="r", status="running", suite="s", source=source),
            Benchmark(time=START, bench="s", position=0, weight=0, enabled=True, selected=True),
            start,
            *(
                Collective(op="all_reduce", bytes=size, time_us=time_us, p99_us=time_us * 1.1, iters=20, **ids)
                for size in (1, 2)
            ),
            Ticks(B=4, mode="eager", ticks_per_s=1e4 / time_us, seconds_all=(1, 1.01, 1.02), **ids),
            end,
        ]

    found = compared(sweeps(100), sweeps(200))
    assert [(row.ratio, row.verdict, row.last) for row in (*found.collectives, *found.ticks)] == [
        (0.5, "slower", False),
        (0.5, "slower", True),
        (0.5, "slower", True),
    ]
    assert compared(sweeps(100, "ticks"), sweeps(100)).ticks[0].verdict == "incomparable"


def fleet(**rates):
    """Each benchmark's rate on the nodes a, b and c. None is a crash."""
    events = opening(dict.fromkeys(rates, 1.0), "abc")
    for name, each in rates.items():
        for node, rate in zip("abc", each, strict=True):
            events += job(name, [rate] * 6 if rate else [], nodes=(node,), status="ok" if rate else "failed")
    return events


def test_a_fleets_score_ratio_is_the_ratio_of_its_scores():
    even = (999, 999, 999)
    found = compared(fleet(x=even, y=even, z=even), fleet(x=(124, 999, 999), y=(999, 124, 999), z=(999, 999, 124)))
    assert (found.score_ratio, found.score.verdict) == (pytest.approx(0.5), "slower")


def test_one_bad_node_is_not_noise_and_shows_beside_the_median():
    found = compared(fleet(x=(999, 999, 999)), fleet(x=(899, 899, 99)))
    assert (found.benchmarks["x"].verdict, found.worst_node_score.ratio) == ("slower", pytest.approx(0.1))


@pytest.mark.parametrize(("base", "new"), [((9, 9, 9), (9, 9, None)), ((9, 9, None), (None, None, None))])
def test_more_failed_jobs_are_slower(base, new):
    found = compared(fleet(x=base), fleet(x=new)).benchmarks["x"]
    assert (found.verdict, found.lapse) == ("slower", "failed")


@pytest.mark.parametrize("option", ["no_tf32", "img_size", "hyperparams", "g_conv_dim", "width", "algo"])
def test_options_that_change_a_step_are_incomparable(option):
    assert compared(run(x=9), run(options={option: 1}, x=9)).score_ratio is None


@pytest.mark.parametrize(
    ("more", "comparable"), [(["-b", "64"], False), (["--fp16"], False), (["--model-dir=a"], True)]
)
def test_a_commands_batch_and_precision_are_told_by_their_names(more, comparable):
    def commanded(*words):
        return [
            replace(e, config=json.dumps(["train", "--lr=1", *words])) if isinstance(e, Job) else e for e in run(x=9)
        ]

    found = compared(commanded(), commanded(*more))
    assert (found.score_ratio is not None, len(found.differences)) == (comparable, 1)


def side_by_side(*recordings, prices=None):
    names = ("acme", "bolt", "core")
    runs = [
        ComparedRun(f"{name}.parquet", folded(each), "plain") for name, each in zip(names, recordings, strict=False)
    ]
    return compare_runs(runs, read_prices(prices or ()))


def test_three_recordings_are_scored_over_what_all_of_them_share():
    found = side_by_side(run(0, 0, x=100, y=1), run(0, 0, x=200, y=900), run(0, 0, x=50), prices=[10, 40, 2])
    assert [(pair.new_name, pair.score_ratio) for pair in found.pairs] == [
        ("bolt", pytest.approx(2)),
        ("core", pytest.approx(0.5)),
    ]
    assert [column.score_per_price for column in found.recordings] == pytest.approx([10, 5, 25])
    assert found.benchmarks["y"].ratio == 900


def test_a_recording_that_shares_nothing_leaves_the_others_their_scores():
    found = side_by_side(run(0, 0, x=100), run(z=5), run(0, 0, x=50))
    assert [column.score for column in found.recordings] == [pytest.approx(100), None, pytest.approx(50)]


def test_opposite_changes_and_missing_settings_are_marked():
    found = compared(run(x=100, y=100), run(x=200, y=50))
    assert (found.score.verdict, found.mixed, found.unchecked_settings) == ("same", True, ("y",))
    assert not compared(run(x=100, y=100), run(x=200, y=100)).mixed


def test_an_unknown_gpu_count_is_not_zero():
    counted = Node(time=START, node="a", status="up", boot="b", gpu_count=8)
    found = compared(run(x=9), run(x=9, extra=[counted]))
    assert [(each.base, each.new) for each in found.differences if each.what == "usable_gpus"] == [(None, 8)]


def test_power_is_that_of_a_nodes_gpus_while_they_were_measured():
    def machine(gpus, watts, rate):
        events = opening({"x": 1})
        for gpu in range(gpus):
            *running, end = job("x", [rate] * 5, gpu=gpu)
            ids = {"node": "a", "gpu": gpu, "bench": "x", "job": end.job, "status": "ok"}
            events += [*running, *(Gpu(time=START + 1 + n, power_w=watts, **ids) for n in range(5)), end]
        return events

    first, second, third = side_by_side(machine(2, 300, 100), machine(4, 600, 300), run(x=100)).recordings
    assert [column.power_w for column in (first, second, third)] == [600, 2400, None]
    assert (first.energy_j, second.items_per_j_ratio) == (2400, pytest.approx(1.5))
