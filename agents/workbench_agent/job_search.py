"""When a job had a process on this node's GPUs, as far as the spool and the history reach."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from workbench.protocol.messages import FindJob, Reply
from workbench.protocol.steady_clock import steady_time
from workbench_agent.spool import Spool

if TYPE_CHECKING:
    from workbench_agent.history.store import HistoryStore

_TURN_S = 0.2  # after which the agent sees to its other readers


class _Sample(msgspec.Struct):
    time: float
    process_jobs: tuple[str | None, ...] = ()


_decode_sample = msgspec.msgpack.Decoder(_Sample).decode


def find_job(search: FindJob, after: int, spool: Spool, history: "HistoryStore | None") -> Reply:
    """Looks at the events after that number for one turn."""
    now, deadline, end = steady_time(), time.monotonic() + _TURN_S, spool.last
    times: list[float] = []
    while after < end and time.monotonic() < deadline:
        if history and (segment := history.read_sealed(after, has_earlier=after >= spool.complete_after)):
            times += (moment + segment.shift_s for moment in _in_sealed(segment.data, search.job))
            after = segment.last
            continue
        if history and after < history.last and (after < spool.complete_after or history.holds(after + 1)):
            events, after = history.read(after)
        else:
            events, after, _ = spool.read(after)
        times += (each.time for each in map(_decode_sample, events) if search.job in each.process_jobs)
    times = [moment for moment in times if search.until_s <= now - moment <= search.since_s]
    now = steady_time()
    return Reply(
        seen_s=(now - min(times), now - max(times)) if times else None, go_on_after=after if after < end else None
    )


def _in_sealed(data: bytes, job: str) -> Iterator[float]:
    from workbench.protocol import sealed  # An agent without --history does not load its codec.

    for table in sealed.unseal(data, only_with=job).tables:
        if "process_jobs" in table.columns:
            samples = zip(table.values("time"), table.values("process_jobs"), strict=True)
            yield from (moment for moment, jobs in samples if jobs and job in jobs)
