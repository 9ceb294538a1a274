"""Healthy machines reach their references, and a fleet that is slow throughout does not."""

import pytest
from msgspec.structs import replace

from tests.analysis.test_health_rules import LIMITS, node, samples
from tests.analysis.test_judgement import at_full_size, gemm, report_of, suite
from tests.analysis.test_real_machines import GUEST, ports
from tests.stories import START, job, metric_job, opening
from workbench.catalog.reference import GPU_MODELS
from workbench.protocol.events import Benchmark, Collective, Device, Job
from workbench.reports.formats import render

H100 = {"model": "NVIDIA H100 80GB HBM3", "pci_device_id": "2330", "default_power_limit_w": 700.0}
B200 = {"model": "NVIDIA B200", "pci_device_id": "2901", "default_power_limit_w": 1000.0}
GEN4 = {"max_pcie_gen": 4, "card_pcie_gen": 4}


def fleet(definition, device, rails="", names="a"):
    events = opening({"x": 0}, names)
    events = [replace(e, definition=definition, config="{}") if isinstance(e, Benchmark) else e for e in events]
    for name in names:
        events += (each for each in ports(name, rails) if not isinstance(each, Device))
        events += node(name, 8, device)[1:]
    return events


def below(*parts):
    return [each.severity for each in report_of(*parts).findings if each.code == "below_reference"]


def measured(metric, value, **fields):
    return at_full_size(metric_job("x", metric, [value] * 6, **fields))


@pytest.mark.parametrize("model", GPU_MODELS, ids=lambda model: model.name)
def test_a_lone_card_of_any_model_is_held_against_something(model):
    ids = {"pci_device_id": model.pci_ids[0], "pci_subsystem_id": next(iter(model.subsystem_ids), None)}
    machine = fleet("memory", {"model": "a new name", **ids})
    assert below(machine, measured("memory_gb_s", model.figures["memory_gb_s"].value)) == []
    assert below(machine, measured("memory_gb_s", 0.3 * model.peak_memory_gb_s)) == ["error"]


@pytest.mark.parametrize(
    ("device", "healthy"),
    [
        (H100, 51),
        (H100 | {"path_pcie_gen": 4, "path_pcie_width": 8}, 14.2),
        ({"model": "NVIDIA B300", "max_pcie_gen": 6, "card_pcie_gen": 6}, 57.7),
        ({"model": "NVIDIA GB200"}, 201),
    ],
)
def test_a_copy_from_the_host(device, healthy):
    machine = fleet("transfer", device)
    assert below(machine, measured("host_to_device_gb_s", healthy)) == []
    assert below(machine, measured("host_to_device_gb_s", healthy / 2)) == ["error"]


def test_a_guest_with_half_its_lanes_copies_half_as_fast():
    machine = fleet("transfer", {"model": "NVIDIA L40S", **LIMITS, **GEN4, **GUEST})
    narrow = [each for gpu in range(8) for each in samples({"pcie_gen": 4, "pcie_width": 8}, gpu=gpu)]
    assert below(machine, narrow, measured("host_to_device_gb_s", 13)) == []
    assert below(machine, narrow, measured("host_to_device_gb_s", 6)) == ["warning"]


@pytest.mark.parametrize(
    ("device", "rails", "healthy"),
    [
        (H100, "8*ib400 2*ib400 et100", 42),
        (H100, "32*et100", 42),
        (H100, "8*ib200 2*et400", 21),
        (H100, "4*ib400 ib400", 21),
        (H100, "8*ib100 8*sw100", 10.5),
        (H100 | GEN4, "8*ib400", 24),
    ],
)
def test_a_rail(device, rails, healthy):
    machine = fleet("rails", device, rails)
    assert below(machine, measured("rail_gb_s", healthy)) == []
    assert below(machine, measured("rail_gb_s", healthy / 2)) == ["error"]


def allreduce(names, busbw_gb_s, size=1 << 30, **fields):
    ranks = 8 * len(names)
    events = at_full_size(job("x", [], gpu=None, nodes=tuple(names)))
    events = [replace(each, ngpu=ranks) if isinstance(each, Job) else each for each in events]
    ids = {"time": START, "node": names[0], "bench": "x", "job": events[0].job, "nodes": tuple(names)}
    row = Collective(op="all_reduce", bytes=size, time_us=9.0, ranks=ranks, backend="nccl", **ids)
    return [*events[: len(names)], replace(row, busbw_gb_s=float(busbw_gb_s), **fields), *events[len(names) :]]


@pytest.mark.parametrize(
    ("gb_s", "size", "expected"), [(682, 1 << 30, []), (400, 1 << 30, ["error"]), (9, 1 << 20, [])]
)
def test_an_allreduce_in_one_b200_node(gb_s, size, expected):
    assert below(fleet("collectives", B200), allreduce("a", gb_s, size)) == expected


@pytest.mark.parametrize(
    ("device", "gb_s", "fields", "verdict"),
    [
        (H100, 320, {}, "pass"),
        (H100, 140, {}, "warn"),
        (H100, 12, {}, "fail"),
        (H100, 12, {"link_gbit": 100.0}, "pass"),
        ({"model": "NVIDIA L40S", **GEN4}, 12, {}, "pass"),
    ],
)
def test_an_allreduce_that_collapses_on_every_node(device, gb_s, fields, verdict):
    report = report_of(fleet("collectives", device, "8*ib400", "abc"), allreduce("abc", gb_s, **fields))
    assert {name: each.verdict for name, each in report.nodes.items()} == dict.fromkeys("abc", verdict)


@pytest.mark.parametrize("style", ["html", "text", "md"])
def test_a_figures_source_is_named_once(style):
    report = report_of(suite(4, gemm="gemm"), gemm(300, 310, 200, 100))
    assert sum(each.code == "below_reference" for each in report.findings) == 4
    assert render(report, style).count("gpu-fryer") == 1


@pytest.mark.parametrize(
    ("gb_s", "verdict", "codes"),
    [
        (165, "pass", []),
        (155, "warn", ["below_reference"]),
        (140, "warn", ["below_reference"]),
        (90, "fail", ["slow_link"]),
    ],
)
def test_a_group_under_its_reference_does_not_pass_for_being_a_little_behind_its_peers(gb_s, verdict, codes):
    peers = [*allreduce("ab", 170), *allreduce("cd", 170)]
    report = report_of(fleet("collectives", H100, "8*ib400", "abcdef"), peers, allreduce("ef", gb_s))
    assert (report.nodes["a"].verdict, report.nodes["f"].verdict) == ("pass", verdict)
    assert [each.code for each in report.findings] == codes
