"""An entry with `matrix` and `job` becomes one entry per combination."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from workbench.protocol.errors import InputError
from workbench.suite.errors import error_context, repr_short
from workbench.suite.limits import MAX_ENTRIES, SizeLimit
from workbench.suite.merging import Tree, merge, nested, value_at

_PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{([^{}:]*)(?::([^{}]*))?\}")
_FILLED = (("argv",), ("client", "argv"), ("server", "argv"), ("on_cpu", "argv"), ("tags",))
_FILLED_VALUES = ("num_machines", "link_limit")


def expand_matrices(entries: Tree) -> Tree:
    expanded: Tree = {}
    budget = SizeLimit()
    for name, entry in entries.items():
        with error_context(f"entry {repr_short(name)}"):
            for new_name, new in _jobs(entry) if "matrix" in entry and "job" in entry else [(name, entry)]:
                if new_name in expanded:
                    raise InputError(f"two entries are named {repr_short(new_name)}; put every axis in the job's name")
                if len(expanded) >= MAX_ENTRIES:
                    raise InputError(f"the suite has more than {MAX_ENTRIES:,} entries; split it")
                budget.spend_on(new)
                expanded[new_name] = new
    return expanded


def _jobs(entry: Tree) -> Iterator[tuple[str, Tree]]:
    axes, job = entry["matrix"], entry["job"]
    if not isinstance(axes, dict) or not all(isinstance(values, list) and values for values in axes.values()):
        raise InputError(f"matrix is {repr_short(axes)}; give each axis a list of values, such as {{batch: [16, 32]}}")
    if not isinstance(job, dict) or not isinstance(job.get("name"), str):
        raise InputError("its job has no name; give it one that holds the axes, such as 'resnet-{batch}'")
    if math.prod(len(values) for values in axes.values()) > MAX_ENTRIES:
        raise InputError(f"its matrix has more than {MAX_ENTRIES:,} combinations; use fewer values")
    # The first axis varies fastest.
    for combination in itertools.product(*reversed(axes.values())):
        point = dict(zip(axes, reversed(combination), strict=True))
        new = {**job, "matrix": point} | {key: _fill(job[key], point) for key in _FILLED_VALUES if key in job}
        for path in _FILLED:
            argv = value_at(job, path)
            if isinstance(argv, dict):
                new = merge(new, nested(path, {flag: _fill(value, point) for flag, value in argv.items()}))
            elif isinstance(argv, list):
                new = merge(new, nested(path, [_fill(value, point) for value in argv]))
        yield _fill(new.pop("name"), point), new


def _fill(value: Any, point: Tree) -> Any:
    """Like `str.format`, but without its reach into attributes or its unbounded widths."""
    if not isinstance(value, str):
        return value
    if any(found[1] is not None and found[1] not in point for found in _PLACEHOLDER.finditer(value)):
        return value
    budget = SizeLimit()

    def text(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        try:
            if re.search(r"\d{3}", found[2] or ""):
                raise ValueError
            filled = format(point[found[1]], found[2] or "")
        except (ValueError, TypeError, OverflowError):
            raise InputError(
                f"{repr_short(found[0])} cannot format {repr_short(point[found[1]])}; remove the format"
            ) from None
        budget.spend_on(filled)
        return filled

    return _PLACEHOLDER.sub(text, value)
