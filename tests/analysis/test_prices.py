"""Rates for the money, the cost of a million tokens, and who wins at what."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.analysis.test_comparison import side_by_side
from tests.cli.test_comparing import text_of
from tests.stories import START, folded, job, opening
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.comparison import compare_runs
from workbench.analysis.compare.prices import read_prices
from workbench.analysis.compare.ratios import Ratio
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark, Job, Metric, Rate
from workbench.reports.comparison import page_of
from workbench.reports.ratio_chart import RatioChart


def entry(name, definition, options, *jobs, unit="tokens/s"):
    """A benchmark with no weight, as those of the `llm` suite are."""
    config = json.dumps({"definition": definition})
    fields = {"weight": 0, "enabled": True, "selected": True, "definition": definition, "config": config}
    changes = {Job: {"config": json.dumps(options)}, Rate: {"unit": unit}}
    events = [replace(each, **changes.get(type(each), {})) for own in jobs for each in own]
    return [Benchmark(time=START, bench=name, position=0, **fields), *events]


def llm_run(training, generation, model="llama-3.1-8b", status="ok"):
    *generating, end = job("generate-1", [generation] * 8)
    ids = {"time": START + 1, "node": "a", "bench": "generate-1", "job": end.job, "gpu": 0}
    latency = Metric(metric="time_to_first_token_ms", value=2000 / generation, unit="ms", higher_is_better=False, **ids)
    return [
        *opening({}),
        *entry("train-gpu", "llm", {"model": model}, job("train-gpu", [training] * 8, status=status)),
        *entry("generate-1", "llama", {"model": "llama-3.1-8b"}, [*generating, latency, end]),
    ]


def test_a_slower_machine_can_win_for_the_money():
    found = side_by_side(llm_run(10_000, 120), llm_run(7900, 60), prices=["2.49/h", "1.60 / hour"])
    acme, bolt = msgspec.to_builtins(found)["recordings"]
    assert acme["rate_per_price"] == pytest.approx({"train-gpu": 10_000 / 2.49, "generate-1": 120 / 2.49})
    assert bolt["cost_per_million"]["train-gpu"] == pytest.approx(1.60 / (7900 * 3600 / 1e6))
    assert page_of(found).conclusions == [
        "Fastest: acme in 2 of 2 benchmarks.",
        "Most for the money: bolt in 1 of 2 benchmarks, acme in 1.",
        "Training (llama-3.1-8b): acme is 1.27 times as fast as bolt; "
        "bolt gives 23% more for the money, at 0.0563 a million tokens against 0.0692.",
        "Generation, batch 1 (llama-3.1-8b): acme is 2.00 times as fast as bolt; "
        "acme gives 29% more for the money, at 5.76 a million tokens against 7.41.",
    ]
    assert "Generation, batch 1: time to first token (llama-3.1-8b), ms" in text_of(found)
    assert "No Score" not in text_of(found)


def test_a_price_that_is_not_by_the_hour_gives_no_cost_and_the_two_kinds_do_not_mix():
    found = side_by_side(llm_run(100, 100), llm_run(100, 100), prices=[1000, 1005])
    assert [(len(each.rate_per_price), each.cost_per_million) for each in found.recordings] == [(2, {})] * 2
    assert page_of(found).conclusions[1] == "Most for the money: level, within the noise, in 2 benchmarks."
    with pytest.raises(InputError, match="end all of them with /h, or none"):
        read_prices([250_000, "2.49/h"])


@pytest.mark.parametrize("flaw", [{"model": "llama-3.2-1b"}, {"status": "failed"}])
def test_neither_a_smaller_model_nor_a_failed_job_wins(flaw):
    found = side_by_side(llm_run(100, 100), llm_run(900, 100, **flaw), prices=["2/h", "2/h"])
    assert found.for_the_money["train-gpu"].verdict != "faster"
    assert not [line for line in page_of(found).conclusions if "Training" in line or "bolt in" in line]


@pytest.mark.parametrize(("formula", "rate"), [("plain", 800), ("per-gpu", 100)])
def test_the_price_pays_for_one_node_or_gpu_however_the_jobs_divide_them(formula, rate):
    def shaped(events, gpus, ngpu):
        return [replace(each, gpus=tuple(gpus), ngpu=ngpu) if isinstance(each, Job) else each for each in events]

    halves = [shaped(job("halves", [400] * 5, gpu=None, name=str(at)), range(at, at + 4), 4) for at in (0, 4)]
    events = [
        *opening({}, "ab"),
        *entry("each", "llm", {}, *(job("each", [100] * 5, gpu=gpu) for gpu in range(8))),
        *entry("halves", "llm", {}, *halves),
        *entry("fleet", "llm", {}, shaped(job("fleet", [1600] * 5, gpu=None, nodes="ab"), range(8), 16)),
    ]
    run = ComparedRun("x", folded(events), formula)
    found = compare_runs([run, run], read_prices([1, 1])).recordings[0]
    assert found.rate_per_price == pytest.approx(dict.fromkeys(("each", "halves", "fleet"), rate))


def test_a_rate_that_is_not_by_the_second_has_no_cost():
    events = [*opening({}), *entry("x", None, {}, job("x", [9] * 5), unit="epochs/min")]
    assert side_by_side(events, events, prices=["1/h", "1/h"]).recordings[0].cost_per_million == {}


@pytest.mark.parametrize(
    ("ratio", "ticks"), [(0.79, "0.6× 0.8× 1× 1.25× 1.5×"), (3, "0.25× 0.5× 1× 2× 4×"), (99, "0.05× 0.2× 1× 5× ≥20×")]
)
def test_the_chart_has_round_ticks(ratio, ticks):
    chart = RatioChart("", ["b"], {"x": [Ratio(verdict="same", ratio=ratio)]})
    assert chart.text_lines()[0].split() == ticks.split()
