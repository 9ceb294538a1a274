"""Names of nodes in order, and in a sentence."""

import re
from collections.abc import Sequence
from functools import lru_cache

_NAMED = 4


@lru_cache(maxsize=8192)
def natural_sort_key(name: str) -> tuple[tuple[str | int, ...], str]:
    """A sort key that puts node-2 before node-10."""
    return tuple(int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,18})", name))), name


def join_truncated(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
