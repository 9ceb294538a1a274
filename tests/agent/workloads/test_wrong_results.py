"""The burn test with real workers, some of whose matrix products are corrupted from outside."""

import json
from contextlib import closing

import msgspec
import pytest

from tests.harness import ROOT, Bench
from tests.stories import folded
from workbench.analysis.report import build_report
from workbench.protocol.events import AnyEvent

SLOTS = {"once": 0, "healthy": 1, "always": 2, "also healthy": 3, "nan": 4, "only-fractions": 5}


@pytest.fixture(scope="module")
def burn(tmp_path_factory, cache_home):
    """One run has every fault, since a worker takes seconds to start."""
    faults = {slot: fault for fault, slot in SLOTS.items() if "healthy" not in fault}
    env = {"PYTHONPATH": str(ROOT / "tests/faulty_products"), "FAULTY_SLOTS": json.dumps(faults)}
    with closing(Bench(tmp_path_factory.mktemp("burn"), cache_home)) as bench:
        suite = bench.suite(burn={"definition": "burn", "argv": {"--size": 128, "--seconds": 2}, "env": env})
        return bench.run("accept", suite, "--cpu-slots", len(SLOTS), "--if-busy", "run", "--json")


def named_among(burn, *devices):
    """The findings that a run on only these slots would have had."""
    slots = [None, *(SLOTS[device] for device in devices)]
    events = [msgspec.convert(line, AnyEvent) for line in burn.lines[:-1] if line.get("gpu") in slots]
    return {each.gpu: each for each in build_report(folded(events)).findings if each.code == "wrong_results"}


def test_accept_fails_the_node_and_names_each_faulty_device(burn):
    found = {each["gpu"]: each["action"] for each in burn.report["findings"] if each["code"] == "wrong_results"}
    assert found == {slot: "replace" for fault, slot in SLOTS.items() if "healthy" not in fault}
    assert (burn.code, burn.report["verdict"]) == (1, "fail")


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        ("once", "gave a wrong result"),
        ("always", "wrong results"),
        ("nan", "wrong results"),
        ("only-fractions", "other bits than its 2 agreeing peers"),
    ],
)
def test_of_three_devices_the_faulty_one_is_named(burn, fault, evidence):
    [(slot, finding)] = named_among(burn, "healthy", "also healthy", fault).items()
    assert (slot, finding.severity, finding.action) == (SLOTS[fault], "error", "replace")
    assert evidence in finding.message


def test_healthy_devices_never_differ(burn):
    first, second = (
        {event["check"]: event["digest"] for event in burn.events("checksum", gpu=SLOTS[device])}
        for device in ("healthy", "also healthy")
    )
    assert first == second
    assert len(set(first.values())) == 6
    assert not named_among(burn, "healthy", "also healthy")


@pytest.mark.parametrize("fault", ["once", "always", "nan"])
def test_a_device_that_convicts_itself_needs_no_peer_and_casts_no_doubt_on_one(burn, fault):
    assert list(named_among(burn, fault)) == list(named_among(burn, fault, "healthy")) == [SLOTS[fault]]


def test_two_that_disagree_are_both_to_be_retested(burn):
    found = named_among(burn, "healthy", "only-fractions")
    assert [finding.action for finding in found.values()] == ["retest", "retest"]
