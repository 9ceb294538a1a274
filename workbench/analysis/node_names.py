"""Names of nodes in order, and in a sentence."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

_NAMED = 4
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


@lru_cache(maxsize=8192)
def natural_sort_key(name: str) -> tuple[tuple[str | int, ...], str]:
    """A sort key that puts node-2 before node-10."""
    return tuple(int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,18})", name))), name


def join_truncated(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def fold_names(names: Iterable[str]) -> str:
    """As a host list that `--nodes` takes: `gpu-[1-3,7],login`."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in sorted(names, key=natural_sort_key):
        found = _LAST_NUMBER.fullmatch(name)
        prefix, digits, suffix = found.groups() if found else (name, "", "")
        groups.setdefault((prefix, suffix) if digits else (name, "\0"), []).append(digits)
    return ",".join(_folded(prefix, numbers, suffix.strip("\0")) for (prefix, suffix), numbers in groups.items())


def fold_numbers(numbers: Iterable[int]) -> str:
    """Such as `0-3,7`."""
    return _folded("", [str(number) for number in sorted(numbers)], "").strip("[]")


def _folded(prefix: str, numbers: Sequence[str], suffix: str) -> str:
    if len(numbers) == 1:
        return prefix + numbers[0] + suffix
    runs: list[list[str]] = []
    for digits in numbers:
        if runs and digits == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(digits)
        else:
            runs.append([digits])
    ranges = ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"{prefix}[{ranges}]{suffix}"
