import json
import random

import pytest
from msgspec.structs import replace

from tests.stories import START, folded, job, opening
from workbench.analysis.comparison import compare
from workbench.protocol.events import Benchmark, Collective, Job, Node, Run, Ticks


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
