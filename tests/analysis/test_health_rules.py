"""The rules that need no peer."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.stories import START, folded, job
from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.report import build_report
from workbench.protocol.events import Alert, Device, Diagnostics, Gpu, Node, Port, Run
from workbench.protocol.xids import sxid_alert, xid_alert

LIMITS = {"max_pcie_gen": 5, "max_pcie_width": 16, "card_pcie_gen": 5, "card_pcie_width": 16}
BUSY = {"status": "ok", "util_pct": 95.0, "pcie_gen": 5, "pcie_width": 16, "power_limit_w": 700.0, "ecc_uncorrected": 0}
IDLE = {"util_pct": 0.0, "pcie_gen": 1}
SOUND = {"remap_failed": False, "recovery_action": "none", "nvlinks_up": 18, "nvlink_errors": 0, "fabric": "ok"}


def node(name="a", gpus=1, device=None, **fields):
    known = {"gpu_count": gpus, "gpu_model": "H100", "kernel_log": True, "gpus_hidden": False, "rdma_devices": ()}
    identity = {"model": "H100", "default_power_limit_w": 700.0, "max_sm_clock_mhz": 1980, "max_temp_c": 87.0}
    identity |= LIMITS | (device or {})
    return [
        Node(time=START, node=name, status="up", boot=name, **known | fields),
        *(Device(time=START, node=name, gpu=gpu, **identity) for gpu in range(gpus)),
    ]


def samples(*each, gpu=0):
    """One a second."""
    usual = BUSY | {"throttle_reasons": ("power_cap",)}
    return [Gpu(time=START + second, node="a", gpu=gpu, **usual | fields) for second, fields in enumerate(each)]


def diagnostics(*each, gpu=0):
    return [Diagnostics(time=START + 10 * n, node="a", gpu=gpu, **SOUND | fields) for n, fields in enumerate(each)]


def findings(*parts, site=None):
    """Of the faults that were seen. Most nodes here give too few readings to pass."""
    expected = site and msgspec.convert(site, Expectation)
    every = build_report(folded(event for part in parts for event in part), expected=expected).findings
    return tuple(each for each in every if each.code != "not_checked")


def found(*parts, site=None):
    return [(each.code, each.severity, each.action) for each in findings(*parts, site=site)]


def reasons(*names):
    return {"throttle_reasons": names}


HOT, BRAKED = reasons("hw_slowdown", "hw_thermal"), reasons("hw_slowdown", "power_brake")


@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.parametrize("broken", [5, 8])
@pytest.mark.parametrize(
    ("fault", "code"), [(HOT, "thermal_throttle"), (BRAKED, "power_throttle"), ({"pcie_width": 1}, "pcie_degraded")]
)
def test_most_or_all_gpus_of_a_node_are_named_even_in_one_sample(fault, code, broken, count):
    gpus = (samples(*[fault if gpu < broken else {}] * count, gpu=gpu) for gpu in range(8))
    assert [(each.code, each.severity, each.action, each.gpu) for each in findings(node(gpus=8), *gpus)] == [
        (code, "error", "fix", gpu) for gpu in range(broken)
    ]


LIGHT_AND_HOT = reasons("sw_thermal") | {"util_pct": 20.0, "temp_c": 83.0}


def stalled(seconds):
    return [{"status": "stalled", "stalled_s": float(second)} for second in range(1, seconds + 1)]


@pytest.mark.parametrize(
    ("each", "expected"),
    [
        ([{}] * 30, None),
        ([IDLE | reasons("idle", "sw_thermal")] * 30, None),
        ([IDLE | HOT] * 2, ("thermal_throttle", "error")),
        ([IDLE | reasons("idle", "sw_thermal") | {"temp_c": 40.0}] * 30, None),
        ([IDLE | reasons("idle", "sw_thermal") | {"temp_c": 83.0}], ("thermal_throttle", "warning")),
        ([{}] * 9 + [LIGHT_AND_HOT] * 130, ("thermal_throttle", "warning")),
        ([{}] * 9 + [LIGHT_AND_HOT], None),
        ([{"temp_c": 87.0}] * 3, None),
        ([{"temp_c": 88.0}], ("thermal_throttle", "warning")),
        ([{"temp_c": 105.0}, {"temp_c": 60.0}], ("thermal_throttle", "warning")),
        ([{"sm_clock_mhz": 345}], ("power_throttle", "warning")),
        ([{"sm_clock_mhz": 1900}] * 900 + [{"sm_clock_mhz": 345}] * 5, ("power_throttle", "warning")),
        ([reasons("hw_slowdown")] + [{"sm_clock_mhz": 345}] * 900, ("power_throttle", "warning")),
        ([reasons("sw_thermal")] + [{"sm_clock_mhz": 345}] * 900, ("power_throttle", "warning")),
        ([HOT | {"sm_clock_mhz": 345}] * 9, ("thermal_throttle", "error")),
        ([{"sm_clock_mhz": 345}] * 9 + [{"sm_clock_mhz": None}], ("power_throttle", "warning")),
        ([{"sm_clock_mhz": 345}] + [{"sm_clock_mhz": 1900}] * 5, None),
        ([{"sm_clock_mhz": 345, **reasons("idle")}] * 5, None),
        ([{"sm_clock_mhz": 800, "power_w": 300.0}] * 5, ("power_throttle", "warning")),
        ([{"sm_clock_mhz": 800, "power_w": 690.0}] * 5, None),
        ([{"sm_clock_mhz": 1900, "power_w": 300.0}] * 5, None),
        ([{"ecc_corrected": 900}] * 3, None),
        ([{"ecc_corrected": 2_000_000}] * 3, ("ecc", "warning")),
        ([{"failed_readings": ("temp_c",)}], ("gpu_stalled", "error")),
        ([{}] * 900 + [{"failed_readings": ("temp_c",)}] * 5, ("gpu_stalled", "error")),
        ([{}, {"failed_readings": ("temp_c",)}, {}], None),
        ([{}] * 500 + [HOT] * 4 + [{}] * 500, ("thermal_throttle", "error")),
        ([{}] * 20 + [HOT] + [{}] * 20, None),
        ([reasons("hw_slowdown")], None),
        ([reasons("hw_slowdown")] * 2, ("power_throttle", "error")),
        ([reasons("sw_thermal"), {}, {}] * 10, ("thermal_throttle", "warning")),
        ([reasons("sw_thermal")] * 5 + [{}] * 500, None),
        ([IDLE | {"power_limit_w": 250.0}], ("power_throttle", "warning")),
        ([{"power_limit_w": 650.0}] * 30, None),
        ([{"pcie_gen": 3}] * 2, ("pcie_degraded", "error")),
        ([{"pcie_gen": 1}] + [{}] * 5 + [{"pcie_gen": 1, **reasons("idle")}] * 5, None),
        ([IDLE | {"pcie_width": 8}] * 2, ("pcie_degraded", "warning")),
        ([IDLE | {"pcie_width": 8}] * 9 + [{}] * 9, None),
        ([{"pcie_replays": 900}] * 30, None),
        ([{"pcie_replays": 10 * n} for n in range(5)], ("pcie_degraded", "warning")),
        ([{"pcie_replays": n} for n in (0, 30, 60, *[90] * 1000, 91)], ("pcie_degraded", "warning")),
        ([{"pcie_replays": n // 100} for n in range(1000)], None),
        ([{}, *stalled(2), {}], None),
        ([{}, *stalled(2)], None),
        ([{}, *stalled(6), {}] * 5, None),
        ([{}, *stalled(10), {}], ("gpu_stalled", "error")),
        ([{}, *stalled(4)], ("gpu_stalled", "error")),
        ([{"status": "stalled"}], ("gpu_stalled", "error")),
        ([{}, {"status": "lost"}], ("gpu_lost", "error")),
    ],
)
def test_one_gpus_samples(each, expected):
    assert [finding[:2] for finding in found(node(), samples(*each))] == ([expected] if expected else [])


@pytest.mark.parametrize(("hot_s", "code"), [(0, "power_throttle"), (1, "power_throttle"), (20, "thermal_throttle")])
def test_only_lasting_heat_explains_a_low_clock_at_the_power_cap(hot_s, code):
    peers = [samples(*[{"sm_clock_mhz": 1700}] * 40, gpu=gpu) for gpu in range(3)]
    slow = {"sm_clock_mhz": 1300}
    own = samples(*[slow | reasons("power_cap", "sw_thermal")] * hot_s, *[slow] * 20, gpu=3)
    assert found(node(gpus=4), *peers, own, job("x", [9] * 6)) == [(code, "warning", "fix")]


def test_a_slot_that_allows_less_than_the_card_is_a_warning():
    for slot in ({"max_pcie_gen": 4}, {"max_pcie_width": 8}):
        link = {name.removeprefix("max_"): value for name, value in slot.items()}
        assert found(node(device=slot), samples(link, link)) == [("pcie_degraded", "warning", "fix")]


DOWN = {"nvlinks_up": 16, "nvlinks_down": (2, 3)}
ALL_DOWN = {"nvlinks_up": 0, "nvlinks_down": tuple(range(18))}


@pytest.mark.parametrize(
    ("each", "expected"),
    [
        (
            [{"remapped_corrected": 10, "nvlink_errors": 5000, "hw_thermal_s": 99.0}] * 3,
            None,
        ),
        ([{"remap_failed": True, "remap_pending": True}], ("row_remap", "error", "replace")),
        ([{"remap_pending": True}], ("row_remap", "error", "fix")),
        ([{"remap_pending": True}, {}], None),
        ([{"remapped_corrected": 11}], ("row_remap", "warning", "retest")),
        ([{"remapped_uncorrected": 41}] * 2, ("row_remap", "info", None)),
        ([{"remapped_uncorrected": 512}], ("row_remap", "warning", "retest")),
        ([{"remapped_uncorrected": 0}, {"remapped_uncorrected": 1}], ("row_remap", "warning", "retest")),
        ([{"sram_threshold_exceeded": True}], ("ecc", "error", "replace")),
        ([{"unrepairable_memory": True}], ("row_remap", "error", "replace")),
        ([{"repair_pending": True}], ("row_remap", "error", "fix")),
        ([{"temp_margin_c": -3.0}], ("thermal_throttle", "warning", "fix")),
        ([{"fabric": "degraded"}], ("nvlink", "error", "fix")),
        ([{"nvlink_errors": 9, "nvlink_recoveries": 9}] * 2, None),
        ([{"nvlink_errors": n, "nvlink_recoveries": n} for n in (0, 1)], ("nvlink", "error", "fix")),
        ([{"nvlink_errors": 900 * n, "nvlink_recoveries": 0} for n in range(3)], ("nvlink", "warning", "fix")),
        ([{"nvlink_errors": 1100 * n, "nvlink_recoveries": 0} for n in range(3)], ("nvlink", "error", "fix")),
        ([{"retirement_pending": True}], ("row_remap", "error", "fix")),
        ([{"retired_pages": 60}], ("row_remap", "error", "replace")),
        ([DOWN], ("nvlink", "error", "fix")),
        ([DOWN, {}], ("nvlink", "warning", "fix")),
        ([ALL_DOWN], None),
        ([{}, ALL_DOWN], ("nvlink", "error", "fix")),
        ([{"nvlink_errors": 50 * n} for n in range(3)], ("nvlink", "error", "fix")),
        ([{}, {"nvlink_errors": 50}, {"nvlink_errors": 50}], None),
        ([{"fabric": "starting"}], ("nvlink", "error", "fix")),
        ([{"fabric": "starting"}, {}], None),
        ([{"sram_threshold_exceeded": True}, {"sram_threshold_exceeded": None}], ("ecc", "error", "replace")),
        ([{"sram_threshold_exceeded": True}, {"sram_threshold_exceeded": False}], None),
        ([{"retired_pages": 60}, {"retired_pages": None}], ("row_remap", "error", "replace")),
        ([{}, {"fabric": "degraded"}, {}], ("nvlink", "warning", "fix")),
        ([{"nvlink_errors": n, "nvlink_recoveries": 0} for n in (0, 900, 900)], None),
        ([{"nvlink_errors": n, "nvlink_recoveries": 0} for n in (0, 90_000, 90_000)], ("nvlink", "warning", "fix")),
        ([{"recovery_action": "reset the GPU"}], ("xid", "error", "fix")),
        ([{"hw_thermal_s": 5.0}, {"hw_thermal_s": 9.0}], ("thermal_throttle", "error", "fix")),
        ([{"power_brake_s": 5.0}, {"power_brake_s": 9.0}], ("power_throttle", "error", "fix")),
    ],
)
def test_one_gpus_diagnostics(each, expected):
    assert found(node(), samples({}), diagnostics(*each)) == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("model", "gpus", "severities"),
    [("A100-SXM4-80GB", 8, {"error"}), ("H200", 4, {"warning"}), ("H200", 1, set()), ("H200 NVL", 8, set())],
)
def test_a_baseboard_with_no_link_up_at_all(model, gpus, severities):
    parts = node(gpus=gpus, device={"model": model}), *(diagnostics(ALL_DOWN, gpu=gpu) for gpu in range(gpus))
    assert {each.severity for each in findings(*parts)} == severities


def alerts(*each, **fields):
    return [replace(alert, time=START + 1, node="a", **fields) for alert in each]


@pytest.mark.parametrize(
    ("alert", "severity", "action"),
    [
        (replace(xid_alert(0, 13), level="warning"), "info", None),  # as older recordings have it
        (xid_alert(0, 45), "info", None),
        (xid_alert(0, 63), "warning", "fix"),
        (xid_alert(0, 119), "error", "fix"),
        (xid_alert(0, 79), "error", "replace"),
        (xid_alert(0, 145), "warning", "retest"),
        (xid_alert(0, 145, fatal=True), "error", "fix"),
        (xid_alert(0, 9999), "error", "retest"),
        (sxid_alert(13, fatal=True, address="0000:06:00"), "error", "fix"),
        (replace(xid_alert(0, 119), age_s=600.0), "error", "fix"),
        (replace(xid_alert(0, 119), age_s=9e6), "error", "fix"),
        (xid_alert(0, 154, recovery_action="none"), "info", None),
        (xid_alert(0, 154, recovery_action="reboot the node"), "error", "fix"),
    ],
)
def test_an_xid_is_as_grave_as_the_catalogue_says(alert, severity, action):
    assert found(node(), alerts(alert)) == [("xid", severity, action)]


def test_an_xid_quotes_the_drivers_advice_and_counts_once_across_a_restart():
    old = alerts(xid_alert(0, 119), xid_alert(0, 119), age_s=7200.0)
    restarted = [replace(node()[0], boot="again")]
    [finding] = findings(node(), old, restarted, old, diagnostics({"recovery_action": "reset the GPU"}))
    assert finding.severity == "error"
    assert "It came 2 times" in finding.message and '"reset the GPU"' in finding.message


LOADED = Alert(level="info", code="driver_loaded", message="The driver was loaded.")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ([xid_alert(0, 79), LOADED], [("error", False)]),
        ([LOADED, xid_alert(0, 79)], [("error", True)]),
        ([xid_alert(0, 79), LOADED, xid_alert(0, 79)], [("error", True)]),
        ([replace(xid_alert(0, 79), age_s=60.0), replace(LOADED, age_s=30.0)], [("info", False)]),
        ([xid_alert(0, 79), replace(LOADED, age_s=600.0)], [("error", True)]),
        ([xid_alert(0, 119), xid_alert(0, 154, recovery_action="none")], [("error", False), ("info", False)]),
        ([xid_alert(0, 119), xid_alert(1, 154, recovery_action="none")], [("error", True), ("info", False)]),
        ([xid_alert(0, 79), xid_alert(0, 154, recovery_action="none")], [("error", True), ("info", False)]),
    ],
)
def test_an_xid_holds_until_the_log_shows_its_end(log, expected):
    assert [(each.severity, each.ongoing) for each in findings(node(gpus=2), alerts(*log))] == expected


def test_a_flood_of_harmless_xids_hides_no_grave_one():
    harmless = alerts(*(xid_alert(gpu, xid) for gpu in range(16) for xid in (13, 31, 43, 45, 68)))
    assert found(node(), harmless, alerts(xid_alert(0, 79)))[0] == ("xid", "error", "replace")


@pytest.mark.parametrize(
    ("odd", "usual", "named"),
    [
        ({"gpus": 7}, 3, True),
        ({"gpus": 7}, 1, True),
        ({"gpus": 4}, 3, True),
        ({"gpus": 4}, 1, False),
        ({"gpus": 7, "pci_gpu_count": 8}, 0, True),
        ({"gpus": 0, "pci_gpu_count": 8}, 0, True),
        ({"gpus": 0, "gpu_model": None}, 3, False),
        ({"gpus": 7, "gpu_model": "L40S"}, 3, False),
        ({"gpus": 2, "pci_gpu_count": 8, "gpus_hidden": True}, 3, False),
        ({"gpus": 2, "gpus_hidden": None, "env": ("CUDA_VISIBLE_DEVICES=0,1",)}, 3, False),
    ],
)
def test_a_node_with_fewer_gpus(odd, usual, named):
    result = findings(node(**odd), *(node(f"n{index}", 8) for index in range(usual)))
    assert [each.node for each in result if each.code == "gpu_missing"] == (["a"] if named else [])


def test_a_broken_driver_fails_its_node_until_an_agent_finds_the_gpus():
    broken = node(gpus=0), alerts(Alert(level="error", code="driver_mismatch", message="They differ."))
    [finding] = findings(*broken)
    assert (finding.code, finding.severity) == ("gpu_missing", "error") and "They differ." in finding.message
    assert findings(*broken, node()) == ()


@pytest.mark.parametrize(
    ("level", "inventory", "words"),
    [
        ("error", {"pci_gpu_count": 8, "gpus_hidden": True}, "It is broken."),
        ("warning", {"pci_gpu_count": 8}, "It is broken."),
        (None, {"pci_gpu_count": 8}, "no NVIDIA driver is running"),
        ("warning", {"pci_gpu_count": 8, "gpus_hidden": True}, None),
        ("error", {"pci_gpu_count": 0}, None),
    ],
)
def test_a_driver_that_does_not_start_is_an_error_where_the_bus_lists_gpus(level, inventory, words):
    said = alerts(Alert(level=level, code="driver_library", message="It is broken.")) if level else []
    result = findings(node(gpus=0, **inventory), said)
    assert [(each.severity, words in each.message) for each in result] == ([("error", True)] if words else [])


def test_a_loaded_kernel_module_is_an_error_where_the_bus_lists_no_gpu():
    mismatch = alerts(Alert(level="error", code="driver_mismatch", message="They differ."))
    for events in ((node(gpus=0, pci_gpu_count=0), mismatch), (node(gpus=0, pci_gpu_count=0, driver="580.65.06"),)):
        assert [(each.code, each.severity) for each in findings(*events)] == [("gpu_missing", "error")]


UP, UNPLUGGED = {}, {"status": "down", "link_gbit": None, "state": "DOWN, Polling"}


def port(name, *each, port="mlx5_0:1"):
    usual = {"status": "up", "link_gbit": 400.0, "link_downed": 0, "symbol_errors": 0}
    return [Port(time=START + 5 * n, node=name, port=port, **usual | fields) for n, fields in enumerate(each)]


@pytest.mark.parametrize(
    ("own", "others", "severity"),
    [
        ([{"link_downed": 255}] * 3, [UP] * 3, None),
        ([{"link_downed": 140}] * 3, [UP] * 3, "info"),
        ([{"link_downed": 255, "symbol_errors": 65535}] * 3, [UP] * 3, "warning"),
        ([{"carrier_changes": 2}, {"carrier_changes": 4}], [], "error"),
        ([{"retransmit_timeouts": 0}, {"retransmit_timeouts": 2}], [], None),
        ([{"unresponsive_remotes": 0}, {"unresponsive_remotes": 2}], [], "warning"),
        ([UP, UNPLUGGED], [], "error"),
        ([UP, UNPLUGGED, UP], [], "error"),
        ([UP, {"link_downed": 1}], [], "error"),
        ([UP, {"link_gbit": 200.0}], [], "error"),
        ([UP, {"symbol_errors": 3}], [], "warning"),
        ([UNPLUGGED], [], "info"),
        ([UNPLUGGED | {"link_downed": 1}], [], "warning"),
        ([UNPLUGGED | {"state": "INIT, LinkUp"}], [], "warning"),
        ([UNPLUGGED], [UP] * 3, "error"),
        ([UNPLUGGED], [UP, UNPLUGGED, UNPLUGGED], "warning"),
        ([UNPLUGGED], [UNPLUGGED] * 3, None),
        ([{"link_gbit": 200.0}], [UP] * 3, "error"),
        ([], [UP] * 3, "error"),
    ],
)
def test_a_port_is_judged_by_its_past_and_by_like_nodes(own, others, severity):
    names = ["a", *(f"n{index}" for index in range(len(others)))]
    # Every node also has a slower Ethernet port, which is no peer of the first.
    fleet = [[*node(name), *port(name, {"link_gbit": 100.0}, port="mlx5_bond_0:1")] for name in names]
    theirs = [port(name, fields) for name, fields in zip(names[1:], others, strict=True)]
    result = [(each.code, each.severity) for each in findings(*fleet, port("a", *own), *theirs) if each.node == "a"]
    assert result == ([("rdma_port", severity)] if severity else [])


def test_only_health_minds_a_busy_gpu():
    def holding(mib):
        process = {"process_ids": (7,), "process_names": ("python",), "process_users": ("ana",)}
        return samples(IDLE | process | {"process_jobs": ("41",), "process_mem_bytes": (mib << 20,)})

    health = [Run(time=START, run="r", status="running", suite="health", purpose="health")]
    assert findings(node(), holding(30_000)) == findings(health, node(), holding(30)) == ()
    [finding] = findings(health, node(), holding(30_000))
    assert (finding.code, finding.severity, finding.action) == ("gpu_busy", "info", None)
    assert "python (process 7, user ana, Slurm job 41, 29.3 GiB)" in finding.message


def test_what_could_not_be_read_is_listed():
    def unchecked(*parts):
        listed = build_report(folded(event for part in parts for event in part)).nodes["a"].unchecked
        return tuple(each for each in listed if each != "speed")

    assert unchecked(node(), samples({}), diagnostics({})) == ()
    assert unchecked(node(), samples({}), diagnostics({"nvlinks_up": 0, "nvlink_errors": None})) == ()
    assert unchecked(node(kernel_log=False), samples({}), diagnostics({})) == ("kernel log",)
    assert unchecked(node(), samples({}, *stalled(1))) == ("GPU readings",)
    assert unchecked(node(kernel_log=None, rdma_devices=("mlx5_0",)), samples({"throttle_reasons": None})) == (
        *("throttling", "row remapping", "recovery advice", "NVLink", "kernel log", "RDMA ports"),
    )


@pytest.mark.parametrize(
    ("kind", "code", "gpu"), [("nvlink", "nvlink", 5), ("remap", "row_remap", 5), ("port", "rdma_port", None)]
)
def test_the_simulators_faults_are_found_where_they_are(kind, code, gpu):
    result = build_report(simulate(3, f"{kind}@sim-3:5", seconds=6), live=True).findings
    assert [(each.code, each.severity, each.node, each.gpu) for each in result] == [(code, "error", "sim-3", gpu)]
