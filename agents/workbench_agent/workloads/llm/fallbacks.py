"""What runs in place of a mode or a model that cannot, and how the result is marked."""

import logging
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from workbench.catalog.language_models import LanguageModelOptions
from workbench_agent.worker import compiler
from workbench_agent.worker.context import OutOfMemory, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.peak import is_out_of_memory, release_freed
from workbench_agent.worker.process_group import gather

OptionsType = TypeVar("OptionsType", bound=LanguageModelOptions)
Prepared = TypeVar("Prepared")

_log = logging.getLogger(__name__)


def with_possible_mode(job: WorkerContext, device: TorchDevice, options: OptionsType) -> OptionsType:
    """Eager, unless every rank can compile. The ranks must have joined."""
    if options.mode == "eager":
        return options
    job.phase("trying the compiler")
    reason = compiler.obstacle(device) or compiler.trial_failure(device)
    if job.spec.world_size > 1:
        if reason:
            _log.warning("%s.", reason)
        unable = [rank for rank, (failed,) in enumerate(gather(device, [float(bool(reason))])) if failed]
        if unable and not reason:
            reason = f"rank {unable[0]} cannot compile, and its log says why"
    if reason is None:
        return options
    job.note(f"It ran in eager mode, which is slower: {reason}.", changes_work=True)
    return replace(options, mode="eager")


def prepare_largest_fitting(
    job: WorkerContext, device: TorchDevice, options: OptionsType, prepare: Callable[[OptionsType], Prepared]
) -> tuple[OptionsType, Prepared]:
    """With `shrink_to_fit`, smaller models are tried in turn.

    Several ranks cannot try again, since the others would be waiting in a collective.
    """
    while True:
        try:
            return options, prepare(options)
        except (OutOfMemory, MemoryError, RuntimeError) as error:
            smaller = options.smaller_model() if options.shrink_to_fit and job.spec.world_size == 1 else None
            if smaller is None or not (isinstance(error, OutOfMemory) or is_out_of_memory(error)):
                raise
        # Only now has the traceback let go of the model.
        release_freed()
        device.reset_peak_memory()
        job.note(f"{options.label} did not fit the free memory, so {smaller} took its place.", changes_work=True)
        options = replace(options, model=smaller)


def rate_unit(asked: LanguageModelOptions, ran: LanguageModelOptions) -> str:
    """Such as "tokens/s (eager)". A rate in another unit is never set against its peers' or another run's."""
    changes = [now for was, now in ((asked.label, ran.label), (asked.mode, ran.mode)) if was != now]
    return f"tokens/s ({', '.join(changes)})" if changes else "tokens/s"
