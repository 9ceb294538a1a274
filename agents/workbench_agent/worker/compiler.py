"""Whether torch.compile can work on this node, and the remedy if it cannot."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

from workbench_agent.worker.device import TorchDevice


def obstacle(device: TorchDevice) -> str | None:
    """What the node lacks."""
    if device.is_cuda:
        if not find_spec("triton"):
            return "torch.compile needs Triton on a GPU; install the triton package that this torch asks for"
        if torch.cuda.get_device_capability(device.torch) < (7, 0):
            return "torch.compile needs a GPU of compute capability 7.0 or more"
        if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
            return "Triton needs a C compiler, and this node has none; install gcc, or name one in CC"
    elif not shutil.which(compiler := os.environ.get("CXX", "g++")):
        return f"torch.compile needs a C++ compiler, and this node has no {compiler}; install g++, or name one in CXX"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "torch.compile needs Python's headers, and this node has none; install python3-dev"
    return None


def trial_failure(device: TorchDevice) -> str | None:
    """Why compiling one addition fails, as it does with a broken toolchain or a cache that cannot be written."""
    from torch._dynamo.exc import TorchDynamoException  # It takes a second to import.

    try:
        torch.compile(lambda values: values + 1, fullgraph=True)(torch.zeros(8, device=device.torch))
    except (TorchDynamoException, OSError) as error:
        cause = " ".join(str(error).strip().partition("\n\n")[0].split())[:200]
        return f"torch.compile fails on this node ({cause}); check its compiler and TORCHINDUCTOR_CACHE_DIR"
    return None
