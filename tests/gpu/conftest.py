"""What only a machine with an NVIDIA GPU can test. `make gpu-check` runs it, and needs the GPUs to itself."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import BIN

pytest.register_assert_rewrite("tests.harness", "tests.gpu.checks")

from tests.gpu.checks import OUT_VARIABLE  # noqa: E402
from tests.harness import Bench  # noqa: E402


class GpuBench(Bench):
    """Runs workbench from the checkout, with no console script, and lets it see the GPUs."""

    def __init__(self, folder, cache):
        super().__init__(folder, cache)
        for name in ("CUDA_VISIBLE_DEVICES", "WORKBENCH_SYSFS", "WORKBENCH_KMSG"):
            del self.env[name]
        self.env |= {name: value for name, value in os.environ.items() if name.startswith(("CUDA_", "SLURM_"))}

    def spawn(self, *command, env=None):
        modules = {BIN / "workbench": "workbench", BIN / "workbench-agent": "workbench_agent"}
        words = [
            part for word in command for part in ((sys.executable, "-m", modules[word]) if word in modules else (word,))
        ]
        return super().spawn(*words, env=env)


@pytest.fixture
def bench(request, tmp_path, tmp_path_factory):
    """Keeps every recording that the test makes, whether it passes or not."""
    if OUT_VARIABLE not in os.environ:
        pytest.skip("needs a GPU: run `make gpu-check`")
    part = request.path.stem.removeprefix("test_")
    if part != "host" and not shutil.which("nvidia-smi"):
        pytest.fail("there is no nvidia-smi, so this machine has no NVIDIA driver", pytrace=False)
    (tmp_path / "recordings").mkdir()
    made = GpuBench(tmp_path, tmp_path_factory.getbasetemp() / "cache")
    yield made
    made.close()
    test = re.sub(r"[^A-Za-z0-9]+", "-", request.node.name.removeprefix("test_")).strip("-")
    for number, recording in enumerate(sorted(tmp_path.glob("recordings/*.parquet")), 1):
        shutil.copy(recording, Path(os.environ[OUT_VARIABLE], f"{part}-{test}-{number}.parquet"))


@pytest.fixture
def smi():
    def query(*fields):
        command = ["nvidia-smi", f"--query-gpu=index,{','.join(fields)}", "--format=csv,noheader,nounits"]
        rows = [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]
        return {int(index): dict(zip(fields, values, strict=True)) for index, *values in rows}

    return query
