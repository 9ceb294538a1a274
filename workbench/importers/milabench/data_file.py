"""One `.data` file of a milabench run: one process of one benchmark."""

import json
import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

from workbench.importers.documents import Document, label, mapping, number, positive, whole
from workbench.protocol.events import JobStatus

_POLL_S = 3.0
_TAIL_LINES = 12


@dataclass
class Process:
    config: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    starts: list[dict[str, Any]] = field(default_factory=list)
    ends: list[dict[str, Any]] = field(default_factory=list)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    stderr: list[str] = field(default_factory=list)
    stopped: bool = False
    unreadable: int = 0

    def fault(self) -> str | None:
        """Why milabench would drop this file."""
        for name, found in (("start", self.starts), ("end", self.ends)):
            if len(found) != 1 or not 0 < (number(found[0].get("time")) or 0) < 1e11:
                return f"it has {len(found)} {name} events" if len(found) > 1 else f"it has no {name} event"
        return None

    @property
    def span(self) -> tuple[float, float]:
        start = float(self.starts[0]["time"])
        return start, max(start, float(self.ends[0]["time"]))

    def outcome(self, observations: int) -> tuple[JobStatus, str | None]:
        stated = self.ends[0].get("return_code")
        code = stated if whole(stated) is None else whole(stated)
        losses = (each.get("loss") for each in self.metrics)
        diverged = any(isinstance(loss, float) and math.isnan(loss) for loss in losses)
        tag = self.config.get("tag")
        if self.stopped or (isinstance(tag, list) and "nolog" in tag) or (code == 0 and observations and not diverged):
            return "ok", None
        tail = [label(line) for line in "".join(self.stderr[-200:]).splitlines() if line.strip()][-_TAIL_LINES:]
        reason = f"It ended with return code {label(code)}."
        if code == 0:
            reason = "Its loss became NaN." if diverged else "It ended with no rate reported."
        late = any("ran for longer than" in message for message in self.messages)
        status: JobStatus = "timeout" if late else "oom" if "out of memory" in "".join(tail).lower() else "failed"
        return status, "\n".join([" ".join([reason, *self.messages[-2:]]), *tail])

    def times(self) -> list[float]:
        """A time for each metric. GPU polls are regular, so they anchor the others, which mostly have none."""
        start, end = self.span
        stated = [(i, t) for i, each in enumerate(self.metrics) if start <= (t := number(each.get("time")) or 0) <= end]
        polls = [index for index, each in enumerate(self.metrics) if "gpudata" in each]
        poll_s = positive(mapping(mapping(self.config.get("voir")).get("options")).get("gpu_poll")) or _POLL_S
        step = min(poll_s, (end - start) / (len(polls) + 1))
        guessed = [(index, end - (len(polls) - rank - 0.5) * step) for rank, index in enumerate(polls)]
        places, moments = zip((-1, start), *(stated or guessed), (len(self.metrics), end), strict=True)
        times, last = [], start
        for index in range(len(self.metrics)):
            after = bisect_left(places, index)
            share = (index - places[after - 1]) / (places[after] - places[after - 1])
            last = max(last, moments[after - 1] + share * (moments[after] - moments[after - 1]))
            times.append(last)
        return times


def parse(document: Document) -> Process:
    process = Process()
    for line in filter(str.strip, document.text.split("\n")):
        try:
            entry = mapping(json.loads(line))
        except (ValueError, RecursionError):
            entry = {}
        data = mapping(entry.get("data"))
        match entry.get("event"):
            case "data":
                process.metrics.append(data)
            case "config":
                process.config = data
            case "meta":
                process.meta = data
            case "start":
                process.starts.append(data)
            case "end":
                process.ends.append(data)
            case "stop":
                process.stopped = True
            case "message" | "error":
                process.messages.append(label(data.get("message")))
            case "line" if entry.get("pipe") == "stderr":
                process.stderr.append(str(entry.get("data")))
            case "format_error" | None:
                process.unreadable += 1
    return process
