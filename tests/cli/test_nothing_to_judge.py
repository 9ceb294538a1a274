"""A real agent on a machine with no GPU that workbench can read."""

from tests.standin.sysfs import write


def test_amd_accelerators_are_named_and_do_not_pass(bench):
    sysfs = bench.folder / "sys"
    for bus in range(8):
        write(sysfs / f"bus/pci/devices/0000:1{bus}:00.0", vendor="0x1002", **{"class": "0x120000"})
    write(sysfs / "bus/pci/devices/0000:03:00.0", vendor="0x1a03", **{"class": "0x030000"})  # the BMC's display
    report = bench.run("health", "--nodes", bench.agent("amd", "--sysfs", sysfs).address, "--json").report
    [finding] = report["findings"]
    assert (report["verdict"], finding["code"]) == ("warn", "gpu_unsupported")
    assert "8 × AMD" in finding["message"]
