import random

import pytest
from msgspec.structs import replace

from benchmarks.trend_changes import steps_found
from tests.analysis.test_comparison import run
from tests.stories import START, folded, job, metric_job, opening
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.trend.figures import figures_of
from workbench.analysis.trend.gate import trend_gate
from workbench.analysis.trend.trend import trend_of
from workbench.protocol.events import Node


def on_night(night, events):
    return [replace(event, time=event.time + 86400 * night) for event in events]


def nights(levels, seed=0, noise=0.01, **settings):
    """The benchmark x at each level, beside a steady y. `settings` are those of `run`, from night 6 on."""
    rng = random.Random(seed)
    return [
        on_night(
            night, run(night, x=x * rng.gauss(1, noise), y=50 * rng.gauss(1, noise), **settings if night > 5 else {})
        )
        for night, x in enumerate(levels)
    ]


def trend(recordings):
    runs = (ComparedRun(f"{index}.parquet", folded(each), "plus-one") for index, each in enumerate(recordings))
    return trend_of([figures_of(each) for each in runs], "plus-one")


def changes(found):
    return [(change.name, change.at) for change in found.changes]


@pytest.mark.parametrize("figures", [1, 8])
def test_a_drop_of_five_percent_is_found_and_noise_of_one_percent_is_not(figures):
    noises = [0.01] * figures
    assert sum(steps_found(noises, seed, 6)[0] == (6,) for seed in range(200)) >= 190
    assert sum(any(steps_found(noises, seed)) for seed in range(200)) <= 4


def test_noise_is_learnt_from_the_series():
    assert sum(any(steps_found([0.06, 0.002], seed)) for seed in range(200)) <= 8


def test_a_change_names_its_run_in_time_order_and_what_else_changed_then():
    upgraded = Node(time=START, node="a", status="up", boot="b", driver="590")
    found = trend(nights([100] * 6 + [95] * 4, extra=[upgraded])[::-1])
    [change] = found.changes
    assert (change.bench, change.at, change.ratio, change.lasting) == ("x", 6, pytest.approx(0.95, abs=0.015), True)
    assert (found.recordings[6].path, [(each.what, each.new) for each in change.differences]) == (
        "3.parquet",
        [("driver", "590")],
    )


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([100] * 10, []),
        ([100] * 3 + [88] * 4 + [100] * 3, [3, 7]),
        ([100] * 4 + [80] + [100] * 5, []),
        ([100, 100, 70, 100, 100, 100, 94, 94, 94, 94], [6]),
        ([100] * 5 + [0] + [90] * 4, [6]),
        ([100] * 9 + [85], [9]),
        ([100], []),
    ],
)
def test_steps_are_told_from_one_bad_night_and_from_a_failure(levels, expected):
    assert changes(trend(nights(levels))) == [("x", at) for at in expected]


def test_other_work_is_a_new_series_and_no_change():
    found = trend(nights([100] * 6 + [180] * 4, options={"batch_size": 16}))
    assert (changes(found), [each.name for each in found.series if each.bench == "x"]) == ([], ["x (to run 5)", "x"])
    assert "x starts a new series at run 6: batch_size is 8 against 16." in found.notes


def test_one_slow_gpu_of_eight_is_a_change_and_trips_the_gate():
    def night(number):
        rates = [[85 if gpu == 5 and number > 7 else 100] * 6 for gpu in range(8)]
        return on_night(number, [*opening({"x": 1}), *(e for gpu in range(8) for e in job("x", rates[gpu], gpu=gpu))])

    found = trend(map(night, range(10)))
    assert [(each.name, each.at, each.place) for each in found.changes] == [("x (worst)", 8, "a GPU 5")]
    assert trend_gate(found, 0.95).outcome == "tripped"


@pytest.mark.parametrize(("before", "after", "ratio"), [(0.2, 0.25, 0.8), (0.25, 0.2, 1.25), (0, 3, 0), (0, 0, 1)])
def test_a_metric_where_lower_is_better(before, after, ratio):
    def night(number):
        values = [before if number < 5 else after] * 3
        return on_night(number, [*opening({"s": 0}), *metric_job("s", "m", values, higher_is_better=False)])

    found = trend(map(night, range(6)))
    assert found.series[0].last.ratio == pytest.approx(ratio)
    assert trend_gate(found, 0.95).outcome == ("tripped" if ratio < 1 else "passed")


@pytest.mark.parametrize(
    ("levels", "noise", "outcome", "message"),
    [
        ([100] * 10, 0.01, "passed", None),
        ([100] * 9 + [97], 0.002, "passed", None),
        ([100] * 9 + [90], 0.01, "tripped", "x"),
        ([100] * 6 + [90] * 4, 0.01, "tripped", "x"),
        ([100] * 6 + [120] * 3 + [100], 0.01, "tripped", "x"),
        ([100] * 3 + [90] * 7, 0.005, "tripped", "x"),
        ([100] + [90] * 3, 0.005, "tripped", "x"),
        ([100] * 2 + [90] * 8, 0.005, "tripped", "x"),
        ([100, 112, 90, 105, 93, 110, 89, 101, 99, 91], 0, "passed", "within the noise"),
        ([100, 80], 0.01, "tripped", "x"),
        ([100] * 8 + [0, 0], 0.01, "tripped", "x failed"),
        ([100], 0.01, "unjudged", "earlier figure"),
    ],
)
def test_the_gate_judges_the_last_run(levels, noise, outcome, message):
    result = trend_gate(trend(nights(levels, noise=noise)), 0.95)
    assert result.outcome == outcome
    assert message in result.messages[-1] if message else not result.messages


def test_the_gate_does_not_pass_a_last_run_that_was_cut_short():
    *earlier, last = nights([100] * 5)
    assert trend_gate(trend([*earlier, last[:-1]]), 0.95).outcome == "unjudged"


@pytest.mark.parametrize(
    ("counts", "outcome"), [([0, 2, 0, 0, 3], "tripped"), ([0, 3, 3, 3, 3], "tripped"), ([0, 3, 3, 3, 0], "passed")]
)
def test_errors_in_an_older_run_excuse_no_new_ones(counts, outcome):
    runs = (
        on_night(number, [*opening({"s": 0}), *metric_job("s", "errors", [count] * 3, higher_is_better=False)])
        for number, count in enumerate(counts)
    )
    assert trend_gate(trend(runs), 0.95).outcome == outcome
