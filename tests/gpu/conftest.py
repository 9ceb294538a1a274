"""`make gpu-check`: what only a machine with an NVIDIA GPU can test. It needs the GPUs to itself."""

import os
import shutil
import subprocess

import pytest


@pytest.fixture(autouse=True)
def _on_real_gpus(request, bench):
    if not request.config.getoption("--on-gpu"):
        pytest.skip("needs a GPU: run `make gpu-check`")
    if not shutil.which("nvidia-smi"):
        pytest.fail("there is no nvidia-smi, so this machine has no NVIDIA driver", pytrace=False)
    del bench.env["CUDA_VISIBLE_DEVICES"]
    bench.env |= {name: value for name, value in os.environ.items() if name.startswith(("CUDA_", "SLURM_"))}


@pytest.fixture
def smi():
    def query(*fields):
        command = ["nvidia-smi", f"--query-gpu=index,{','.join(fields)}", "--format=csv,noheader,nounits"]
        rows = [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]
        return {int(index): dict(zip(fields, values, strict=True)) for index, *values in rows}

    return query
