"""An earlier release's code, from git."""

import compileall
import io
import subprocess
import tarfile

import pytest

from tests.harness import ROOT

RELEASED = "7c66597"


def released_variables(folder):
    """Unpacks it into `folder`. With these variables, our commands run that code."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED, "agents", "workbench"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"git does not have the released commit {RELEASED} here")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)  # as an installer does
    return {"PYTHONPATH": f"{folder}:{folder / 'agents'}"}
