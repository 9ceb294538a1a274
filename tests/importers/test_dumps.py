"""Dumps of nvidia-smi, ibstat and the kernel log, judged as `health` judges a live node."""

import pytest
from msgspec.structs import asdict

from tests.harness import assert_refused, shared
from workbench.analysis.report import build_report
from workbench.importers import dumps, import_events
from workbench.protocol.errors import InputError
from workbench.protocol.events import Device, Diagnostics, Gpu, Port
from workbench.state.fold import State

TEXT = """
==============NVSMI LOG==============

Driver Version                            : 470.82.01
Attached GPUs                             : 1
GPU 00000000:3B:00.0
    Product Name                          : Tesla V100-PCIE-32GB
    GPU UUID                              : GPU-1
    PCI
        Device Id                         : 0x1DB610DE
        GPU Link Info
            PCIe Generation
                Max                       : 3
                Current                   : 3
            Link Width
                Max                       : 16x
                Current                   : 16x
    Clocks Throttle Reasons
        Idle                              : Not Active
        HW Slowdown                       : Not Active
            HW Thermal Slowdown           : Not Active
        SW Power Cap                      : Active
    FB Memory Usage
        Used                              : 2048 MiB
    ECC Errors
        Volatile
            Single Bit
                Total                     : 3
            Double Bit
                Total                     : 0
    Retired Pages
        Single Bit ECC                    : 1
        Double Bit ECC                    : 2
        Pending Page Blacklist            : No
    Temperature
        GPU Current Temp                  : 60 C
        GPU Max Operating Temp            : 83 C
    Power Readings
        Power Draw                        : 249.50 W
        Enforced Power Limit              : 250.00 W
    Processes
        Process ID                        : 7
            Type                          : C
            Name                          : /usr/bin/python
            Used GPU Memory               : 2000 MiB
"""
XML = """<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v11.dtd">
<nvidia_smi_log><driver_version>470.82.01</driver_version><attached_gpus>1</attached_gpus>
<gpu id="00000000:3B:00.0"><product_name>Tesla V100-PCIE-32GB</product_name><uuid>GPU-1</uuid>
<pci><pci_device_id>1DB610DE</pci_device_id><pci_gpu_link_info>
<pcie_gen><max_link_gen>3</max_link_gen><current_link_gen>3</current_link_gen></pcie_gen>
<link_widths><max_link_width>16x</max_link_width><current_link_width>16x</current_link_width></link_widths>
</pci_gpu_link_info></pci>
<clocks_throttle_reasons><clocks_throttle_reason_sw_power_cap>Active</clocks_throttle_reason_sw_power_cap>
</clocks_throttle_reasons><fb_memory_usage><used>2048 MiB</used></fb_memory_usage>
<ecc_errors><volatile><single_bit><total>3</total></single_bit><double_bit><total>0</total></double_bit></volatile>
</ecc_errors><retired_pages>
<multiple_single_bit_retirement><retired_count>1</retired_count></multiple_single_bit_retirement>
<double_bit_retirement><retired_count>2</retired_count></double_bit_retirement>
<pending_retirement>No</pending_retirement></retired_pages>
<temperature><gpu_temp>60 C</gpu_temp><gpu_temp_max_gpu_threshold>83 C</gpu_temp_max_gpu_threshold></temperature>
<power_readings><power_draw>249.50 W</power_draw><enforced_power_limit>250.00 W</enforced_power_limit></power_readings>
<processes><process_info><pid>7</pid><type>C</type><process_name>/usr/bin/python</process_name>
<used_memory>2000 MiB</used_memory></process_info></processes>
</gpu></nvidia_smi_log>
"""
XID = "[  91230.118204] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"


def ibstat(*states):
    return "".join(
        f"CA 'mlx5_{number}'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tFirmware version: 28.41.1000\n"
        f"\tNode GUID: 0x{number:016x}\n\tPort 1:\n\t\tState: {state}\n\t\tPhysical state: Polling\n\t\tRate: 400\n"
        "\t\tLink layer: InfiniBand\n"
        for number, state in enumerate(states)
    )


def nvlink(*gpus):
    return "".join(
        f"GPU {gpu}: NVIDIA A100-SXM4-80GB (UUID: GPU-{gpu})\n"
        + "".join(f"\t Link {link}: {'25 GB/s' if link < up else '<inactive>'}\n" for link in range(12))
        for gpu, up in enumerate(gpus)
    )


def saved(folder, **files):
    for name, text in files.items():
        path = folder / name.replace("__", "/")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return path


def judged(path):
    state = State()
    state.apply(import_events(path))
    return build_report(state)


def faults(report):
    return [(each.severity, each.code) for each in report.findings if each.severity != "info"]


def test_text_and_xml_give_the_same_events(tmp_path):
    text, xml = (import_events(saved(tmp_path, **{f"a.{kind}": body})) for kind, body in (("txt", TEXT), ("xml", XML)))
    assert text == xml
    read = {}
    for event in text:
        if isinstance(event, Device | Gpu | Diagnostics):
            read |= asdict(event)
    expected = {
        "pci_device_id": "1db6",
        "max_temp_c": 83,
        "power_limit_w": 250,
        "throttle_reasons": ("power_cap",),
        "ecc_corrected": 3,
        "retired_pages": 3,
        "process_names": ("python",),
        "remap_failed": None,
    }
    assert {field: read[field] for field in expected} == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TEXT, []),
        (TEXT.replace("Not Active\n        SW", "Active\n        SW"), [("error", "thermal_throttle")]),
        (TEXT.replace(": 60 C", ": 105 C"), [("warning", "thermal_throttle")]),
        (TEXT.replace(": 60 C", ": Unknown Error").replace("249.50 W", "Unknown Error"), [("error", "gpu_stalled")]),
        (TEXT.replace(": 83 C", ": GPU requires reset"), [("error", "xid")]),
        ("Unable to determine the device handle for GPU3: 0000:5D:00.0: Unknown Error\n", [("error", "gpu_lost")]),
        ("Failed to initialize NVML: Driver/library version mismatch\n", [("error", "gpu_missing")]),
        (f"$ nvidia-smi -q\n{TEXT}$ dmesg\n{XID}", [("error", "xid")]),
        (XID + "[      0.000000] Linux version 6.8.0\n", []),
        (nvlink(12, 12, 12, 12), []),
        (nvlink(12, 12, 12, 10), [("error", "nvlink")]),
        (ibstat(*["Active"] * 7, "Down"), [("warning", "rdma_port")]),
    ],
    ids=range(12),
)
def test_a_dump_shows_its_fault(text, expected, tmp_path):
    assert faults(judged(saved(tmp_path, dump=text))) == expected


def test_a_slowdown_in_a_dump_is_given_no_length(tmp_path):
    report = judged(saved(tmp_path, dump=TEXT.replace("Not Active\n        SW", "Active\n        SW")))
    [message] = [each.message for each in report.findings if each.code == "thermal_throttle"]
    assert "was under hardware thermal slowdown in its only reading" in message


def in_software_slowdown(temperature, utilization=None):
    text = TEXT.replace("SW Power Cap       ", "SW Thermal Slowdown").replace(": 60 C", f": {temperature}")
    load = (
        "" if utilization is None else f"    Utilization\n        Gpu                               : {utilization} %\n"
    )
    return text.replace("    ECC Errors\n", f"{load}    ECC Errors\n")


@pytest.mark.parametrize(
    ("utilization", "words"), [(None, ", at 82 °C"), (30, ", at 82 °C"), (100, " in its only reading under load")]
)
def test_a_hot_gpu_in_software_slowdown_warns_whatever_its_load(utilization, words, tmp_path):
    report = judged(saved(tmp_path, dump=in_software_slowdown("82 C", utilization)))
    assert faults(report) == [("warning", "thermal_throttle")]
    assert any(f"software thermal slowdown{words}" in each.message for each in report.findings)


@pytest.mark.parametrize(("temperature", "outcome"), [("40 C", "ok"), ("N/A", "unchecked")])
def test_the_flag_of_a_software_slowdown_alone_is_no_fault(temperature, outcome, tmp_path):
    report = judged(saved(tmp_path, dump=in_software_slowdown(temperature)))
    [node] = report.nodes.values()
    assert faults(report) == []
    assert [each.outcome for each in node.checks if each.check == "thermal"] == [outcome]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[: TEXT.index("    Power Readings")], "is cut"),
        (TEXT[TEXT.index("GPU 0000") :], "is cut|how many GPUs"),
        (TEXT.replace(": 1\nGPU", ": 8\nGPU"), "1 of 8 GPUs"),
        (TEXT.replace("\n    ", "\n"), "indentation"),
        (TEXT + TEXT.replace("GPU-1", "GPU-2"), "another machine"),
        (XML[:-40], "is cut"),
        (XML.replace('.dtd">', '.dtd" [<!ENTITY a "b">]>').replace("GPU-1", "&a;"), "entities"),
        (nvlink(12, 12)[:-19], "is cut"),
        (nvlink(12, 12)[:-4], "is cut"),
        (ibstat("Active", "Active")[:-8], "cut inside mlx5_1"),
        ("2026-01-01 10:00:00 INFO started\n" * 9, "it is not a recording"),
    ],
    ids=range(11),
)
def test_a_cut_or_unknown_dump_is_refused_with_the_cause(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        import_events(saved(tmp_path, dump=text))


def test_a_dump_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(dumps, "MAX_DUMP_CHARACTERS", 1000)
    with pytest.raises(InputError, match="the limit for a dump"):
        import_events(saved(tmp_path, dump=TEXT))


def test_a_folder_is_a_node_and_a_folder_of_those_a_fleet(bench):
    rails = ["Active"] * 8
    saved(bench.folder, **{f"{node}__ib": ibstat(*rails) for node in "ab"}, c__ib=ibstat(*rails[1:], "Down"))
    saved(bench.folder, a__smi=TEXT, b__smi=XML, c__smi=TEXT, a__dmesg=XID, d__smi="bash: nvidia-smi: not found")
    assert faults(judged(bench.folder / "c")) == []  # seven ports are enough for its one GPU
    report = bench.run("report", ".", "--json").report
    assert {name: node["verdict"] for name, node in report["nodes"].items()} == {
        "a": "fail",
        "b": "pass",
        "c": "fail",
        "d": "warn",
    }
    assert [each["gpu"] for each in report["findings"] if each["code"] == "xid"] == [0]
    assert {"kernel log", "NVLink"} <= set(report["nodes"]["b"]["unchecked"])
    saved(bench.folder, b__smi=XML[:-40])
    assert_refused(bench.run("report", "."), 2, "b/smi", "cut")


def test_a_dump_of_ports_says_nothing_of_gpus(tmp_path):
    [node] = judged(saved(tmp_path, ib=ibstat("Active"))).nodes.values()
    assert {"GPUs", "kernel log", "host memory errors"} <= set(node.unchecked)


def test_a_port_has_its_adapters_identity(tmp_path):
    [port] = [event for event in import_events(saved(tmp_path, ib=ibstat("Active"))) if isinstance(event, Port)]
    assert (port.model, port.guid, port.firmware, port.link_gbit) == ("MT4129", f"0x{0:016x}", "28.41.1000", 400)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("machines/h100.nvidia-smi.xml", []),
        ("machines/a100.nvidia-smi.xml", []),
        ("machines/gb200.nvidia-smi.xml", []),
        ("machines/l40s.nvidia-smi.xml", []),
        ("machines/rtx4090.nvidia-smi.txt", []),
        ("machines/h100-power-brake.nvidia-smi.txt", [("error", "power_throttle")] * 8),
        ("machines/a10-remap-pending.nvidia-smi.txt", [("error", "row_remap")]),
        ("machines/a100.nvlink.txt", []),
        ("machines/all-up.ibstat.txt", []),
        ("machines/bond.ibstat.txt", []),
        ("machines/unused-ethernet.ibstat.txt", []),
        ("machines/two-rails-down.ibstat.txt", [("warning", "rdma_port")] * 2),
        ("hardware/h100.nvidia-smi.txt", []),
        ("hardware/h100-mig.nvidia-smi.txt", []),
        ("hardware/h200.nvidia-smi.txt", []),
        ("hardware/l40s.nvidia-smi.txt", []),
        ("hardware/healthy.kmsg.log", []),
        ("hardware/xid-119.dmesg.log", [("error", "xid")]),
    ],
)
def test_a_real_machine_gets_its_verdict(name, expected):
    assert faults(judged(shared(name))) == expected
