import site
import subprocess
import sys

from tests.harness import ROOT


def test_the_wheel_runs_a_bundled_suite_outside_the_checkout(bench):
    def python(interpreter, *arguments):
        subprocess.run([interpreter, *map(str, arguments)], check=True, cwd=bench.folder, capture_output=True)

    venv = bench.folder / "venv"
    python(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    python(sys.executable, "-m", "venv", "--without-pip", venv)
    [wheel] = (bench.folder / "dist").glob("*.whl")
    python(sys.executable, "-m", "pip", "--python", venv, "install", "--no-deps", "--no-index", wheel)
    # The dependencies are borrowed. A plain path does not bring that folder's own .pth files, and so not the checkout.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])

    script = "import workbench_agent, workbench.tui.app_base as s; print(workbench_agent.__file__, s.__file__)"
    for path in bench.spawn(venv / "bin" / "python", "-c", script).finish().stdout.split():
        assert path.startswith(str(venv))
    assert (packages / "workbench" / "tui" / "workbench.tcss").exists()
    assert (packages / "workbench" / "configs" / "quick.yaml").exists()
    run = bench.spawn(venv / "bin" / "workbench", "run", "--select", "ticks", "--smoke", "--json").finish()
    assert (run.code, run.report["benchmarks"]["ticks"]["status"]) == (0, "ok")
