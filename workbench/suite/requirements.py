"""`requires_capabilities`: comparisons of counts, which milabench hands to `eval` and we only parse."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from workbench.protocol.errors import InputError
from workbench.suite.errors import repr_short

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_COUNTS = {"nodes": "node", "len(nodes)": "node", "gpu['count']": "GPU", 'gpu["count"]': "GPU"}
_CONDITION = re.compile(f"({'|'.join(map(re.escape, _COUNTS))})({'|'.join(_COMPARISONS)})([0-9]{{1,9}})")


class Requirement(NamedTuple):
    text: str
    counts: str
    holds: Callable[[int, int], bool]
    bound: int


def requirements(config: Mapping[str, Any]) -> list[Requirement]:
    listed = config.get("requires_capabilities") or []
    parsed = []
    for expression in listed if isinstance(listed, list) else [listed]:
        for text in str(expression).split(" and "):
            found = _CONDITION.fullmatch("".join(text.split()))
            if not found:
                raise InputError(
                    f"requires_capabilities has {repr_short(expression)}, which is not understood; "
                    "compare nodes, len(nodes) or gpu['count'] with a whole number"
                )
            parsed.append(Requirement(text.strip(), _COUNTS[found[1]], _COMPARISONS[found[2]], int(found[3])))
    return parsed


def unmet_requirement(config: Mapping[str, Any], *, nodes: int, gpus: int) -> str | None:
    """Why the entry must be skipped on a fleet of `nodes` with `gpus` on each, or None."""
    try:
        parsed = requirements(config)
    except InputError as error:
        return str(error)
    for requirement in parsed:
        count = nodes if requirement.counts == "node" else gpus
        if not requirement.holds(count, requirement.bound):
            return f"it requires {requirement.text}, and this run has {count} {requirement.counts}{'s' * (count != 1)}"
    return None
