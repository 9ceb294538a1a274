"""Machines from public bug reports, read through the stand-in and judged."""

import re
from contextlib import closing

import pytest
import yaml

from tests.harness import shared
from tests.standin.machines import Machine, health_of

# Each case's verdict, and the code of its gravest finding or words that its report must have.
CASES = {
    "01": ("pass", None),
    "02": ("warn", "pcie_degraded"),
    "02c": ("pass", None),
    "03": ("pass", None),
    "03c": ("pass", None),
    "03d": ("pass", None),
    "04": ("pass", None),
    "04c": ("pass", "driver was loaded"),
    "05": ("fail", "0000:48:00"),
    "05b": ("warn", "gpu_missing"),
    "06": ("fail", "pcie_errors .* 0000:17:01.0"),
    "06b": ("warn", "nvlink"),
    "06c": ("warn", "rdma_port .* 0000:9a:00.0"),
    "07": ("fail", "nvlink"),
    "08": ("warn", "rdma_port"),
    "08d": ("warn", "mlx5_3:1"),
    "08e": ("warn", "rdma_port"),
    "09": ("pass", None),
    "09c": ("pass", None),
    "10": ("warn", "140"),
    "10b": ("warn", "12"),
    "11": ("fail", "20034"),
    "12": ("fail", "20034"),
    "13": ("fail", "GPU 3"),
    "14": ("warn", "thermal_throttle"),
    "15": ("fail", "10006"),
    "20": ("pass", None),
    "21": ("warn", "225 MHz"),
    "22": ("warn", "GPU 2"),
    "23": ("warn", "gpu_busy"),
    "24": ("warn", "MIG"),
    "25": ("warn", "4,200,000,000"),
    "26": ("pass", "41"),
    "27": ("warn", "does not support"),
    "27c": ("fail", "gpu_missing"),
    "28": ("warn", "adapter mlx5_2 has a PCIe link of Gen5 ×4"),
    "29": ("fail", "host_memory .* CPU_SrcID#1_MC#0_Chan#1_DIMM#0"),
}
TRAINING_LOOPS = "16"


def case(number):
    [path] = shared("health-cases").glob(f"{number}-*.yaml")
    return yaml.safe_load(path.read_text())["nodes"]


def test_no_case_is_forgotten():
    numbers = {path.name.partition("-")[0] for path in shared("health-cases").glob("*.yaml")}
    assert numbers == {*CASES, TRAINING_LOOPS}


@pytest.mark.parametrize("number", CASES)
def test_a_case_gets_its_verdict(number, library, bench):
    nodes = case(number)
    if any("later" in node for node in nodes.values()):
        [(name, description)] = nodes.items()
        with closing(Machine(library, bench.folder / name, description)) as machine:
            agent = bench.agent(name, env=machine.env)
            machine.apply(description["later"])
            report = bench.run("health", "--nodes", agent.address, "--json").report
        verdict, found = report["verdict"], [f"{each['code']} {each['message']}" for each in report["findings"]]
    else:
        report = health_of(library, bench.folder, nodes)
        verdict, found = report.verdict, [f"{each.code} {each.message}" for each in report.findings]
    expected, words = CASES[number]
    # Whether the flap came just before `health` asked, or just after, is a race.
    assert verdict == expected or (number, verdict) == ("10b", "fail"), found
    assert words is None or any(re.search(rf"\b{words}\b", each) for each in found), found


def test_eight_lanes_pass_in_a_guest(library, tmp_path):
    nodes = case("02")
    nodes["oak-1"]["all"]["virtualization"] = 1
    report = health_of(library, tmp_path, nodes)
    assert report.verdict == "pass"
    assert ("pcie_degraded", "info") in [(each.code, each.severity) for each in report.findings]
