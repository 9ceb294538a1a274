"""That the host's Python can run workbench at all. This part needs no GPU."""

import importlib.metadata
import sys
import tomllib

from tests.harness import ROOT
from workbench.catalog import WORKLOADS

IMPORT_ALL = """
import importlib, sys
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except ImportError as error:
        print(name, "cannot be imported:", error)
"""


def test_every_dependency_is_installed(bench):
    from packaging.requirements import Requirement

    missing = []
    for requirement in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ):
        try:
            version = importlib.metadata.version(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            version = None
        print(requirement.name, version)
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            missing.append(requirement.name)
    assert not missing, f'missing or too old: run `make gpu-wheels MORE="{" ".join(missing)}"` where there is a network'


def test_every_workload_and_the_tui_can_be_imported(bench):
    modules = [f"workbench_agent.workloads.{workload.module}" for workload in WORKLOADS.values()]
    done = bench.spawn(sys.executable, "-c", IMPORT_ALL, *modules, "workbench.tui.live_app").finish()
    assert (done.code, done.stdout) == (0, "")


def test_a_run_on_the_cpu_is_recorded(bench):
    run = bench.run("run", "--smoke", "--select", "resnet50", "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.report["benchmarks"]["resnet50"]["status"] == "ok"
    [recording] = bench.folder.glob("recordings/*.parquet")
    assert bench.run("report", recording, "--json").report == run.report
