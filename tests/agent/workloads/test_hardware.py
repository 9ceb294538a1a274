"""The hardware tests, for real on a CPU, and on fake tensors where only a GPU has the part."""

import gc
import itertools
import json
import os
import sys
import tracemalloc
from types import SimpleNamespace

import pytest
import torch

from tests.fake_cuda.doubles import FakeGpu
from tests.fake_cuda.jobs import gpu_jobs, run_on_fake_gpu, suite_of
from tests.harness import nodes
from workbench.catalog.burn import BurnOptions
from workbench.catalog.gemm import GemmOptions
from workbench.catalog.memory import MemoryOptions
from workbench.catalog.transfer import TransferOptions
from workbench.protocol.events import Metric, Note
from workbench.protocol.jobs import GPU_CORES_VARIABLE
from workbench_agent.jobs.shaping import tbf
from workbench_agent.worker import device
from workbench_agent.worker.context import Skip, WorkerContext
from workbench_agent.workloads.hardware import burn, gemm, memory, transfer


def values(events, metric):
    return [event.value for event in events if isinstance(event, Metric) and event.metric == metric]


def on_fake_gpus(definition, argv, **arguments):
    spec = next(gpu_jobs(suite_of("x", {"definition": definition, "argv": argv}), fleets=[(1, 4)]))
    return run_on_fake_gpu(spec, **arguments)


def every_call_takes_a_millisecond(monkeypatch, operation):
    """Stops the device's clock but for calls of this torch function."""
    calls = []

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is operation:
                calls.append(func)
            return func(*args, **kwargs or {})

    monkeypatch.setattr(device, "time", SimpleNamespace(perf_counter=lambda: len(calls) / 1000))
    return Counting()


def test_gemm_counts_two_flops_for_each_term_in_the_types_that_a_cpu_has(inline, monkeypatch):
    with every_call_takes_a_millisecond(monkeypatch, torch.mm):
        done = inline(lambda job: gemm.run(job, GemmOptions().for_smoke()), definition="gemm")
    assert {event.dtype for event in done.of(Metric)} == {"fp32", "fp64"}
    assert values(done.events, "gemm_tflops") == pytest.approx([2 * 128**3 / 1e-3 / 1e12] * 20)
    assert "no units for tf32, bf16, fp16, fp8" in done.of(Note)[0].message


def test_memory_counts_the_bytes_read_and_written_and_finds_none_wrong(inline, monkeypatch):
    with every_call_takes_a_millisecond(monkeypatch, torch.Tensor.copy_):
        done = inline(lambda job: memory.run(job, MemoryOptions(size=10**6, seconds=0.05)), definition="memory")
    assert values(done.events, "memory_gb_s") == pytest.approx([2.0] * 10)
    assert set(values(done.events, "wrong_results")) == {0}


def stuck_at_zero(words):
    words[7] &= ~(1 << 33)


def stuck_at_one(words):
    words[7] |= 1 << 33


def two_addresses_share_a_cell(words):
    words[7] = words[71]


@pytest.mark.parametrize("fault", [stuck_at_zero, stuck_at_one, two_addresses_share_a_cell])
def test_the_patterns_find_faulty_memory(inline, monkeypatch, fault):
    class FaultyMemory(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if func in (torch.Tensor.fill_, torch.Tensor.copy_) and len(result) == 100:  # the patterns' last chunk
                fault(result)
            return result

    monkeypatch.setattr(memory, "_CHUNK_WORDS", 300)
    with FaultyMemory():
        done = inline(lambda job: memory.run(job, MemoryOptions(size=4000, seconds=0.01)), definition="memory")
    assert values(done.events, "wrong_results")[-1] > 0


def test_transfer_is_skipped_on_a_cpu(inline):
    with pytest.raises(Skip, match="no device memory"):
        inline(lambda job: transfer.run(job, TransferOptions()))


def test_transfer_measures_each_gpu_from_its_own_cores_and_to_both_neighbours(monkeypatch):
    moves = []
    monkeypatch.setenv(GPU_CORES_VARIABLE, json.dumps([[0, 1], [0, 1], [2], [2]]))
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cores: moves.append(cores))
    events = [each for each in on_fake_gpus("transfer", {"--size": "1M"}) if isinstance(each, Metric)]
    assert moves == [(0, 1), (0, 1), (2,), (2,)]
    for metric in ("host_to_device_gb_s", "device_to_host_gb_s", "wrong_results"):
        assert {event.gpu for event in events if event.metric == metric} == {0, 1, 2, 3}
    assert {event.peer for event in events if event.metric == "peer_gb_s" and event.gpu == 0} == {"GPU 1", "GPU 3"}


@pytest.mark.parametrize(
    ("wrong", "charged", "undecided"),
    [
        ({(0,): 0, (0, 1): 0}, {}, []),
        ({(1,): 5, (0, 1): 2, (1, 0): 0}, {1: 7}, []),
        ({(0, 1): 1, (1, 0): 1, (1, 2): 1, (2, 1): 1, (2, 0): 0}, {1: 4}, []),
        ({(0, 1): 3, (1, 2): 0}, {}, [(0, 1)]),
    ],
)
def test_a_bad_copy_is_not_charged_to_a_healthy_neighbour(wrong, charged, undecided):
    assert transfer.charge_wrong_words(wrong) == (charged, undecided)


@pytest.mark.parametrize(("capability", "main", "digests"), [((9, 0), "bf16", 18), ((7, 5), "fp16", 9)])
def test_burn_checks_every_type_that_the_gpu_has(capability, main, digests):
    events = on_fake_gpus("burn", {"--seconds": 0.001}, gpu=FakeGpu("x", 2**34, capability))
    assert len({event.check for event in events if hasattr(event, "digest")}) == digests
    assert {event.dtype for event in events if getattr(event, "metric", "") == "burn_tflops"} == {main}


def test_a_digest_changes_with_any_two_bits():
    def flipped(*bits):
        words = torch.arange(2)
        for word, bit in bits:
            words[word] ^= torch.tensor(1) << bit
        return burn._digest_of(words)

    assert flipped() not in {flipped((0, first), (1, second)) for first in range(64) for second in (0, 31, 32, 62, 63)}


def test_eight_hours_of_burning_take_no_more_memory_than_one(inline, monkeypatch):
    """On a clock that runs fast."""
    clock, cycles, sizes = itertools.count(step=8), itertools.count(), []
    monkeypatch.setattr(burn, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(burn, "_MOST_QUEUED", 1)

    def metric(job, name, value, *, progress=None, **_):
        if name == "wrong_results" and (next(cycles) == 100 or progress == 1):
            gc.collect()
            sys._clear_type_cache()  # it keeps a varying number of the attribute names that torch looks up
            sizes.append(tracemalloc.get_traced_memory()[0])  # a tensor that is kept has a Python object
            assert value == 0

    monkeypatch.setattr(WorkerContext, "metric", metric)
    tracemalloc.start()
    try:
        inline(lambda job: burn.run(job, BurnOptions(size=16, seconds=8 * 3600)))
    finally:
        tracemalloc.stop()
    assert next(cycles) > 500
    assert sizes[1] - sizes[0] < 4000


def test_rails_names_the_one_slow_node_of_four_and_no_partner(bench, lab):
    """All are shaped, since an unshaped link is only as steady as this machine's spare CPU."""
    limits = {"a": 40 * 10**6, "b": 40 * 10**6, "c": 8 * 10**6, "d": 40 * 10**6}
    agents = [lab.agent(name) for name in limits]
    for name, bit_s in limits.items():
        assert (
            bench.spawn(*lab.inside(name), "tc", "qdisc", "add", "dev", "eth0", "root", *tbf(bit_s)).finish().code == 0
        )
    suite = bench.suite(rails={"definition": "rails", "argv": {"--size": "256K", "--seconds": 1, "--partners": 2}})
    report = lab.start("run", suite, "--nodes", nodes(*agents), "--json").finish().report
    assert [(each["code"], each["node"]) for each in report["findings"] if each["severity"] != "info"] == [
        ("slow_link", "c")
    ]
    assert [name for name, node in report["nodes"].items() if node["verdict"] != "pass"] == ["c"]
    assert all(row["value"] * 8e9 < 1.05 * limits[row["node"]] for row in report["metrics"])
    assert len(report["metrics"]) == 4


def test_transfer_times_the_best_peer_where_the_neighbours_are_not():
    assert transfer.choose_peers({1: 2.0, 2: 2.0, 3: 1.0, 4: 1.01}, {1, 7}) == [1, 3]  # GPU 0 of a cube mesh
    assert transfer.choose_peers({1: 1.1, 2: 1.0, 3: 1.1}, {1, 3}) == [1, 3]
    assert transfer.choose_peers({2: 1.0}, {1, 3}) == [2]
    assert transfer.choose_peers({}, {0}) == []
