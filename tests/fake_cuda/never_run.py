"""Lists the lines of the worker and the workloads that no test runs, on a CPU or on the fake GPU."""

import linecache
import subprocess
import sys
import tempfile
from pathlib import Path

import coverage

from tests.harness import ROOT

AGENT = ROOT / "agents" / "workbench_agent"
SETTINGS = f"""
[run]
source_dirs = {AGENT / "worker"}, {AGENT / "workloads"}
patch = subprocess, _exit
data_file = {{folder}}/data
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "coveragerc")
        settings.write_text(SETTINGS.format(folder=folder))
        command = [sys.executable, "-m", "coverage", "run", f"--rcfile={settings}", "-m", "pytest", "-q"]
        code = subprocess.run([*command, "tests/agent/workloads"], cwd=ROOT, check=False).returncode
        measured = coverage.Coverage(config_file=str(settings))
        measured.combine()
        for path in sorted(measured.get_data().measured_files()):
            _, _, _, missing, _ = measured.analysis2(path)
            for number in missing:
                print(f"{Path(path).relative_to(AGENT)}:{number}: {linecache.getline(path, number).strip()}")
    return code


if __name__ == "__main__":
    sys.exit(main())
