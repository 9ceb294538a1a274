"""Early recordings and agents have a job's round and attempt only in its name, as in `RUN/bert/R0/node/G1/J0#2`."""

import re

from msgspec.structs import replace

from workbench.protocol.events import Job

_ATTEMPT = re.compile(r"(.*)#([0-9]{1,9})", re.DOTALL)
_ROUND = re.compile(r"/G([0-9]{1,9})/[^/]*$")


def with_round_and_attempt(event: Job) -> Job:
    if event.attempt is not None:
        return event
    retry, group_round = _ATTEMPT.fullmatch(event.job), _ROUND.search(event.job)
    return replace(
        event,
        round=int(group_round[1]) if group_round else 0,
        attempt=int(retry[2]) if retry else 1,
        retry_of=retry[1] if retry else None,
    )
