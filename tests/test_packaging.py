import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from tests.harness import ROOT, steady

LIGHT = [line for line in (ROOT / "requirements-light.txt").read_text().splitlines() if not line.startswith("#")]


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    [built] = folder.glob("*.whl")
    return built


def install_alone(wheel, venv):
    """Gives the new environment's site-packages."""
    python("-m", "venv", "--without-pip", venv)
    python("-m", "pip", "--python", venv, "install", "--no-deps", "--no-index", wheel)
    [packages] = venv.glob("lib/*/site-packages")
    return packages


def test_the_wheel_runs_a_bundled_suite_outside_the_checkout(bench, wheel):
    venv = bench.folder / "venv"
    packages = install_alone(wheel, venv)
    # The dependencies are borrowed. A plain path does not bring that folder's own .pth files, and so not the checkout.
    (packages / "borrowed.pth").write_text(str(metadata.distribution("torch").locate_file("")))

    script = "import workbench_agent, workbench.tui.app_base as s; print(workbench_agent.__file__, s.__file__)"
    for path in bench.spawn(venv / "bin" / "python", "-c", script).finish().stdout.split():
        assert path.startswith(str(venv))
    assert (packages / "workbench" / "tui" / "workbench.tcss").exists()
    assert (packages / "workbench" / "configs" / "quick.yaml").exists()
    run = bench.spawn(venv / "bin" / "workbench", "run", "--select", "ticks", "--smoke", "--json").finish()
    assert (run.code, run.report["benchmarks"]["ticks"]["status"]) == (0, "ok")


def test_the_light_requirements_are_a_part_of_the_full_ones():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert set(LIGHT) < set(full)
    assert "torch" in {Requirement(each).name for each in set(full) - set(LIGHT)}


def link_requirements(requirements, packages, extras=("",)):
    """What pip would install for them, as links to this environment's copies."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            continue
        distribution = metadata.distribution(requirement.name)
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(distribution.locate_file(name))
        link_requirements(distribution.requires or (), packages, ("", *requirement.extras))


IMPORT_ALL = """
import importlib, importlib.util, pkgutil, workbench
assert importlib.util.find_spec("torch") is None
for module in pkgutil.walk_packages(workbench.__path__, "workbench."):
    if module.name != "workbench.__main__":
        importlib.import_module(module.name)
"""


def test_a_light_install_views_and_watches_and_says_what_a_benchmark_lacks(bench, wheel):
    venv = bench.folder / "venv"
    link_requirements(LIGHT, install_alone(wheel, venv))
    assert bench.spawn(venv / "bin" / "python", "-c", IMPORT_ALL).finish().code == 0

    suite = bench.suite(own=steady(), built_in={"definition": "ticks"})
    run = bench.spawn(venv / "bin" / "workbench", "run", suite, "--json", "--record", "x.parquet").finish()
    own, built_in = run.report["benchmarks"].values()
    assert (run.code, own["status"], built_in["status"]) == (1, "ok", "failed")
    assert built_in["message"] == "This node lacks torch; in gpu-workbench's folder, run `pip install .` there."
    assert run.events("host")
    assert "</html>" in bench.spawn(venv / "bin" / "workbench", "report", "x.parquet", "--format=html").finish().stdout
