"""Scaling efficiency, and a model's size as a part of a result's identity."""

import json

import pytest
from msgspec.structs import replace

from tests.stories import folded, job, opening
from workbench.analysis.compare.comparison import compare
from workbench.analysis.report import build_report
from workbench.protocol.events import Benchmark, Job
from workbench.reports import formats


def run(definition="llm", **benchmarks):
    """Each benchmark is its nodes, its rate and its model."""
    entry = {"definition": definition, "config": json.dumps({"definition": definition})}
    events = [
        replace(each, **entry) if isinstance(each, Benchmark) else each
        for each in opening(dict.fromkeys(benchmarks, 0), "abcd")
    ]
    for name, (nodes, rate, model) in benchmarks.items():
        own = job(name, [rate] * 5, nodes=nodes, gpu=0 if len(nodes) == 1 else None)
        events += [
            replace(each, config=json.dumps({"model": model})) if isinstance(each, Job) else each for each in own
        ]
    return folded(events)


def test_the_same_work_on_more_devices_is_held_against_the_fewest():
    report = build_report(
        run(four=("abcd", 320, "8b"), one=("a", 100, "8b"), two=("ab", 190, "8b"), other=("abc", 30, "70b"))
    )
    assert [(row.bench, row.base, row.efficiency) for row in report.scaling] == [
        ("two", "one", pytest.approx(0.95)),
        ("four", "one", pytest.approx(0.8)),
    ]
    assert "four one 1 to 4 80.0%" in " ".join(formats.render(report, "text").split())


def test_a_workload_that_splits_one_batch_over_its_devices_has_none():
    assert build_report(run("dlrm", one=("a", 100, "x"), two=("ab", 190, "x"))).scaling == ()


def test_rates_of_two_model_sizes_are_not_compared():
    base = run(train=("a", 100, "llama-3.1-8b"))
    verdicts = [
        compare(base, run(train=("a", 300, model)), "plus-one").benchmarks["train"].verdict
        for model in ("llama-3.1-8b", "llama-3.2-3b")
    ]
    assert verdicts == ["faster", "incomparable"]
