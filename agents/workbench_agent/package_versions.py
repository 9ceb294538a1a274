"""Prints the versions of the workers' packages as JSON, from their metadata.

It runs as a process of its own, because importlib.metadata would add a twentieth to the agent's memory for good.
"""

import json
import re
from contextlib import suppress
from importlib import metadata


def _version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _torch_cuda() -> str | None:
    with suppress(metadata.PackageNotFoundError, OSError):
        source = metadata.distribution("torch").locate_file("torch/version.py").read_text()
        if found := re.search(r"(?m)^cuda\b.*= '([\d.]+)'", source):
            return found[1]
    return None


if __name__ == "__main__":
    versions = {package: _version(package) for package in ("torch", "torchvision", "transformers", "timm")}
    nccl = _version("nvidia-nccl-cu13") or _version("nvidia-nccl-cu12")
    print(json.dumps(versions | {"cuda": _torch_cuda(), "nccl": nccl}))
