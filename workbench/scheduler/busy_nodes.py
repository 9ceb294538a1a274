"""Finds the nodes whose GPUs someone else is using, before a run claims them."""

from collections.abc import Iterable, Mapping, Sequence

from workbench.analysis.gpu_holder import gpu_holder, is_loaded_unseen
from workbench.protocol.errors import WorkbenchError
from workbench.protocol.events import Event, Gpu


class BusyError(WorkbenchError):
    exit_code = 1


class BusyNodes:
    def __init__(self, gpus: Mapping[str, Iterable[int]], since: float = 0.0) -> None:
        """`gpus` are those that the run would use, by node. A sample from before `since` may be out of date."""
        self._since = since
        self._samples: dict[tuple[str | None, int], Gpu | None] = {
            (node, gpu): None for node, own in gpus.items() for gpu in own
        }

    def add(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Gpu) and (event.node, event.gpu) in self._samples:
                self._samples[event.node, event.gpu] = event

    @property
    def all_sampled(self) -> bool:
        return all(sample and sample.time >= self._since for sample in self._samples.values())

    def reasons(self) -> dict[str, str]:
        """By node. A GPU that runs another workbench's job is not listed, since its agent refuses the run anyway."""
        found: dict[str, str] = {}
        for sample in self._samples.values():
            if sample is None or sample.node is None or sample.bench is not None:
                continue
            if holder := gpu_holder(sample):
                found.setdefault(sample.node, f"GPU {sample.gpu} is in use by {holder}")
            elif is_loaded_unseen(sample):
                found.setdefault(sample.node, f"GPU {sample.gpu} is in use by a process that its agent cannot see")
        return found
