"""Machines that look wrong and are healthy, and those that look healthy and are not."""

import random

import pytest
from msgspec.structs import replace

from tests.analysis.test_health_rules import IDLE, alerts, diagnostics, findings, node, reasons, samples
from tests.stories import START, folded
from workbench.analysis.report import build_report
from workbench.protocol.events import Alert, Port, Run

HEALTH = [Run(time=START, run="r", status="running", suite="health", purpose="health")]
GUEST, METAL = {"virtualization": "passthrough"}, {"virtualization": "none"}


def gravest(*parts, site=None):
    return next((each.severity for each in findings(*parts, site=site)), None)


def named(name, events):
    return [replace(event, node=name) for event in events]


def with_widths(widths, device, **fields):
    links = (samples(*[{"pcie_width": width, **fields}] * 2, gpu=gpu) for gpu, width in enumerate(widths))
    return [*node(gpus=len(widths), device=device), *(each for own in links for each in own)]


@pytest.mark.parametrize(
    ("widths", "device", "site", "severity"),
    [
        ([8] * 4, GUEST, {}, "info"),
        ([8] * 4, METAL, {}, "warning"),
        ([8] * 4, GUEST | {"max_pcie_width": 8}, {}, "info"),
        ([8, 8, 8, 16], GUEST, {}, "error"),
        ([8, 8, 8, 4], GUEST, {}, "error"),
        ([4] * 4, GUEST, {}, "error"),
        ([1], {"model": "NVIDIA GB10"}, {}, None),
        ([1], {"model": "a later superchip", "c2c": True}, {}, None),
        ([16], {"card_pcie_gen": 6}, {}, None),
        ([8, 16], METAL, {"pcie_width": 8}, None),
        ([8, 8], GUEST, {"pcie_width": 16}, "error"),
        ([16], {}, {"pcie_gen": 6}, "error"),
    ],
)
def test_pcie_lanes(widths, device, site, severity):
    assert gravest(with_widths(widths, device), site={"hardware": site}) == severity


def test_half_lanes_excuse_neither_a_low_generation_nor_a_node_unlike_its_peers():
    assert gravest(with_widths([8, 8], GUEST, pcie_gen=3)) == "error"
    assert gravest(with_widths([8, 8], METAL), named("b", with_widths([16, 16], METAL))) == "error"
    assert gravest(with_widths([16], {"max_pcie_gen": 4}, pcie_gen=4), site={"hardware": {"pcie_gen": 4}}) is None


@pytest.mark.parametrize(("limits", "severity"), [((550, 550), None), ((550, 700), None), ((500, 550), "error")])
def test_the_sites_power_limit(limits, severity):
    capped = (samples(*[{"power_limit_w": float(watts)}] * 9, gpu=gpu) for gpu, watts in enumerate(limits))
    assert gravest(node(gpus=2), *capped, site={"hardware": {"power_limit_w": 550}}) == severity


@pytest.mark.parametrize("lists_the_rest", [True, False])
@pytest.mark.parametrize(
    ("model", "ups", "device", "expected"),
    [
        ("NVIDIA H100 PCIe", [12, 12], {}, {}),
        ("NVIDIA H100 NVL", [0, 0, 0, 0], {}, {}),
        ("NVIDIA H100 NVL", [12, 12, 0], {}, {}),
        ("NVIDIA H100 NVL", [8, 8, 12, 12], {}, {0: "error", 1: "error"}),
        ("NVIDIA H100 NVL", [12, 0], {}, {1: "error"}),
        ("NVIDIA A100 80GB PCIe", [12] * 6 + [0, 0], {}, {6: "error", 7: "error"}),
        ("NVIDIA A40", [4, 4], {}, {}),
        ("NVIDIA A40", [4, 3], {}, {1: "error"}),
        ("Tesla V100-SXM2-32GB", [2, 2], {}, {}),
        ("Tesla V100-SXM2-32GB", [6, 6, 4, 6], {}, {2: "error"}),
        ("NVIDIA H800", [8] * 8, {}, {}),
        ("NVIDIA H200", [18, 18, 0, 18], {}, {2: "error"}),
        ("NVIDIA H200", [17] * 4, METAL, dict.fromkeys(range(4), "error")),
        ("NVIDIA H200", [0] * 4, METAL, dict.fromkeys(range(4), "error")),
        ("NVIDIA A100-SXM4-80GB", [4, 4], GUEST, {0: "warning", 1: "warning"}),
        ("NVIDIA A100-SXM4-80GB", [0] * 8, {"mig": True, "mig_instances": 7}, {}),
        ("NVIDIA GH200 480GB", [0], METAL, {}),
        ("NVIDIA GH200 120GB", [18, 12, 12, 18], METAL, {1: "error", 2: "error"}),
    ],
)
def test_nvlinks(model, ups, device, expected, lists_the_rest):
    states = ({"nvlinks_up": up, "nvlinks_down": tuple(range(up, 18)) if lists_the_rest else ()} for up in ups)
    parts = (
        node(gpus=len(ups), device={"model": model, **device}),
        *(diagnostics(s, gpu=n) for n, s in enumerate(states)),
    )
    assert {each.gpu: each.severity for each in findings(*parts)} == expected
    assert gravest(*parts, site={"hardware": {"nvlinks": min(ups)}}) is None
    assert gravest(*parts, site={"hardware": {"nvlinks": 19}}) == (None if device.get("mig") else "error")


@pytest.mark.parametrize(("inventory", "severity"), [({}, "error"), ({"gpus_hidden": True}, None)])
def test_links_with_no_peer_access(inventory, severity):
    assert gravest(node(gpus=2, **inventory), *(diagnostics({"nvlink_peers": 0}, gpu=n) for n in range(2))) == severity


@pytest.mark.parametrize(
    ("own", "severity"),
    [([IDLE | {"temp_c": 70.0}], "warning"), ([IDLE | {"temp_c": 55.0}], None), ([{}, IDLE | {"temp_c": 70.0}], None)],
)
def test_an_idle_gpu_far_hotter_than_its_siblings_unless_it_has_just_worked(own, severity):
    assert gravest(node(gpus=2), samples(*own), samples(IDLE | {"temp_c": 33.0}, gpu=1)) == severity


@pytest.mark.parametrize(("gib", "severity"), [(79.6, None), (64, "warning")])
def test_less_memory_than_its_siblings(gib, severity):
    *whole, last = node(gpus=2, device={"mem_total_bytes": 80 << 30})
    assert gravest(whole, [replace(last, mem_total_bytes=int(gib * 2**30))]) == severity


@pytest.mark.parametrize(
    ("sample", "device", "severity"),
    [
        ({"mem_used_bytes": 9 << 30}, {}, "warning"),
        ({"util_pct": 100.0, "pcie_gen": 5}, {}, "warning"),
        ({"mem_used_bytes": 9 << 30, "util_pct": 87.0, "pcie_gen": 5}, {}, None),
        ({"mem_used_bytes": 9 << 30, "process_ids": None}, {}, None),
        ({"mem_used_bytes": 9 << 30}, {"model": "NVIDIA GH200 480GB"}, None),
        ({"mem_used_bytes": 9 << 30}, {"virtualization": "vgpu"}, None),
        ({}, {"mig": True, "mig_instances": 0}, "warning"),
    ],
)
def test_a_gpu_that_no_job_could_use(sample, device, severity):
    assert gravest(HEALTH, node(device=device), samples(IDLE | reasons() | {"process_ids": ()} | sample)) == severity


@pytest.mark.parametrize(
    ("model", "gpus", "inventory", "site", "severity"),
    [
        ("NVIDIA B200", 7, {}, {}, "warning"),
        ("NVIDIA B200", 7, {}, {"gpu_count": 7}, None),
        ("NVIDIA B200", 7, {"gpus_hidden": True}, {}, None),
        ("NVIDIA B200", 4, {}, {}, None),
        ("NVIDIA B200", 4, {"nvswitch_count": 2}, {}, "warning"),
        ("NVIDIA GB200", 3, {}, {}, "warning"),
        ("NVIDIA L40S", 7, {}, {}, None),
    ],
)
def test_a_board_with_too_few_gpus(model, gpus, inventory, site, severity):
    assert gravest(node(gpus=gpus, device={"model": model, **METAL}, **inventory), site=site) == severity


@pytest.mark.parametrize(
    ("card", "code"), [("1cb3", "gpu_unsupported"), ("26b1", "gpu_missing"), ("2330", "gpu_missing")]
)
def test_a_card_that_the_driver_does_not_support(card, code):
    said = Alert(code="gpu_rejected", pci_bus_id="0000:61:00", pci_device_id=card, message="It is not supported.")
    result = findings(node(gpus=2, pci_gpu_count=3, device={"pci_device_id": "26b1"}), alerts(said))
    assert {each.code for each in result} == {code}


def ports(name, words, gpus=8, seed=0):
    """Such as "7*ib400 ib0": a rate of 0 is down, and + marks one that has been up. Their numbers are shuffled."""
    kinds = [
        kind for word in words.split() for count, _, kind in [word.rpartition("*")] for _ in range(int(count or 1))
    ]
    random.Random(seed).shuffle(kinds)
    events = node(name, gpus, rdma_devices=tuple(f"mlx5_{n}" for n in range(len(kinds))))
    for number, kind in enumerate(kinds):
        gbit = float(kind[2:].rstrip("+"))
        fields = {"status": "up" if gbit else "down", "link_gbit": gbit or None, "link_downed": kind.count("+")}
        roles = {"vf": {"virtual_function": True}, "sw": {"manages_switches": True}}.get(kind[:2], {})
        layer = "Ethernet" if kind.startswith("et") else "InfiniBand"
        events.append(Port(time=START, node=name, port=f"mlx5_{number}:1", link_layer=layer, **fields, **roles))
    return events


def port_faults(*parts, site=None):
    return [(each.node, each.severity) for each in findings(*parts, site=site) if each.severity != "info"]


@pytest.mark.parametrize(
    ("words", "gpus", "expected"),
    [
        ("8*ib400 et100 3*et0", 8, []),
        ("4*ib400 et0", 8, []),
        ("8*et400 2*et0", 8, []),
        ("8*ib400 2*ib200 2*ib0", 8, []),
        ("4*ib400 ib200", 8, []),
        ("8*ib400 4*sw100 vf0", 8, []),
        ("et25 et0", 4, []),
        ("et100 et0", 8, []),
        ("7*ib400 ib0", 8, ["warning"]),
        ("7*ib400 ib0+", 8, ["error"]),
        ("3*ib200 ib0 et100", 4, ["warning"]),
        ("7*et400 et0 2*et100", 8, ["warning"]),
        ("7*ib400 ib200", 8, ["warning"]),
        ("3*ib400 ib100", 8, ["warning"]),
        ("8*ib0 4*sw100 et100", 8, ["warning"] * 8),
        ("8*et0 et25", 8, ["warning"] * 8),
    ],
)
def test_the_ports_of_a_lone_node(words, gpus, expected):
    assert port_faults(ports("a", words, gpus)) == [("a", severity) for severity in expected]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("odd", "usual", "expected"),
    [
        ("8*ib400 et100 et0", "8*ib400 2*et100 et0", []),
        ("8*ib400 vf0", "8*ib400 3*vf400", []),
        ("4*ib400 4*ib0", "4*ib400 4*ib0", []),
        ("2*et0", "2*et0", []),
        ("7*ib400 ib0", "8*ib400", ["a"]),
        ("7*ib400 3*ib0", "8*ib400 2*ib0", ["a"]),
        ("7*ib400 3*ib200", "8*ib400 2*ib200", ["a"]),
        ("7*ib400 et100", "8*ib400 et100", ["a"]),
        ("8*ib400 et0", "8*ib400 et100", ["a"]),
        ("", "8*ib400", ["a"]),
    ],
)
def test_ports_are_compared_by_their_counts_and_never_by_their_names(odd, usual, expected, seed):
    others = (ports(name, usual, seed=seed + ord(name)) for name in "bcd")
    assert port_faults(ports("a", odd, seed=seed), *others) == [(name, "error") for name in expected]


@pytest.mark.parametrize("words", ["7*ib400 ib0", "ib0"])
def test_a_rail_that_is_down_on_every_node(words):
    assert port_faults(*(ports(name, words) for name in "ab")) == [("a", "warning"), ("b", "warning")]


@pytest.mark.parametrize(
    ("words", "severity"), [("4*ib400 3*ib0", None), ("3*ib400 ib200", "error"), ("3*ib400 sw400", "error")]
)
def test_the_sites_ports(words, severity):
    site = {"hardware": {"rdma_ports": {"count": 4, "gbit": 400}}}
    assert gravest(ports("a", words), ports("b", "7*ib400"), ports("c", "7*ib400"), site=site) == severity


def test_what_a_port_cannot_show_is_unchecked():
    *events, port = ports("a", "ib400")
    for changes, title in (({"model": "EFA"}, "state of EFA links"), ({"link_downed": 255}, "RDMA error counters")):
        assert title not in build_report(folded([*events, port])).nodes["a"].unchecked
        assert title in build_report(folded([*events, replace(port, **changes)])).nodes["a"].unchecked
