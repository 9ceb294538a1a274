"""Corrupts a worker's matrix products from outside the product. Put this folder on PYTHONPATH.

FAULTY_SLOTS is a JSON object that gives the fault of each faulty CPU slot.
"""

import json
import os
import sys

_ONCE_AT = 40  # after the digests, in the middle of the load


def corrupt(fault):
    import torch

    class FaultyProducts(torch.overrides.TorchFunctionMode):
        products = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if func is torch.mm:
                self.products += 1
                if fault == "nan":
                    result[3, 5] = torch.nan
                elif (
                    fault == "always"
                    or (fault == "once" and self.products == _ONCE_AT)
                    or (fault == "only-fractions" and args[0].frac().any())
                ):
                    result.view(torch.uint8)[3, 40] ^= 1  # the lowest bit of one element
            return result

    FaultyProducts().__enter__()


def in_each_worker():
    [slot] = json.loads(os.environ["WORKBENCH_ORDER"])["devices"]
    if fault := json.loads(os.environ["FAULTY_SLOTS"]).get(str(slot)):
        corrupt(fault)


if "workbench_agent.worker" in sys.orig_argv and "workbench_agent.jobs.reaper" not in sys.orig_argv:
    os.register_at_fork(after_in_child=in_each_worker)
