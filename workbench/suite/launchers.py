"""A launcher inside `command:` would start ranks of its own beside the agent's, several to a device."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from workbench.protocol.errors import InputError

_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
_PROCESSES = re.compile(r" (?:--nproc[-_]per[-_]node|--nproc|--num[-_]processes|--num_gpus|-np)[ =](\S+)")


def refuse_launcher(command: Sequence[str], *, on_one_device: bool) -> None:
    """In a job on one device, a launcher does no harm unless it is told to start several processes."""
    words = [word for argument in command for word in argument.split()]  # as in `bash -c "torchrun ..."`
    names = [PurePath(word).name for word in words]
    for index, name in enumerate(names):
        is_accelerate = name == "accelerate" and names[index + 1 : index + 2] == ["launch"]
        # Elsewhere, `deepspeed` is more often an option's value, as in `--strategy deepspeed`.
        is_deepspeed = name == "deepspeed" and (index == 0 or names[index - 1] in ("-c", "run", "exec", "&&"))
        if name in ("torchrun", "horovodrun", *_MODULES) or is_accelerate or is_deepspeed:
            count = _PROCESSES.search(" ".join(words[index:]))
            if not on_one_device or (count and count[1].isdecimal() and int(count[1]) > 1):
                raise InputError(
                    f"its command has {name} start ranks, and workbench already starts one on each device; "
                    "drop the launcher, and for one job on all devices set plan.method to njobs"
                )
