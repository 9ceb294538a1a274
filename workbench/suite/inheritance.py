"""`inherits` and `*`."""

from typing import Any

from workbench.protocol.errors import InputError
from workbench.suite.errors import error_context, nearest, repr_short
from workbench.suite.limits import MAX_DEPTH, SizeLimit
from workbench.suite.merging import Tree, merge

EVERY_ENTRY = "*"


def inherit(entries: Tree) -> Tree:
    """Each benchmark merged over its ancestors and under `*`. Templates are left out."""
    benchmarks: Tree = {}
    budget = SizeLimit()
    for name in entries:
        if name == EVERY_ENTRY or name.startswith("_"):
            continue
        with error_context(f"entry {repr_short(name)}"):
            if not name.strip():
                raise InputError("it has no name; give it one")
            root, *descendants = reversed(lineage(name, entries))
            merged = entries[root]
            for descendant in descendants:
                merged = _child_over(merged, entries[descendant])
            merged = merge(merged, entries.get(EVERY_ENTRY, {}))
            merged.pop("inherits", None)
            budget.spend_on(merged)
            benchmarks[name] = merged
    return benchmarks


def lineage(name: str, entries: Tree) -> list[str]:
    """The entry, its parent, and so on."""
    names = [name]
    while (parent := entries[names[-1]].get("inherits")) is not None:
        if not isinstance(parent, str):
            raise InputError(f"inherits is {repr_short(parent)}; name one parent")
        if parent not in entries:
            others = entries.keys() - {name}
            raise InputError(
                f"it inherits from {repr_short(parent)}, which is not in the suite; {nearest(parent, others)}"
            )
        if parent in names:
            raise InputError(
                f"inherits forms a cycle, {' > '.join(map(repr_short, [*names, parent]))}; remove one link"
            )
        if len(names) >= MAX_DEPTH:
            raise InputError(f"it has more than {MAX_DEPTH} ancestors; shorten the chain")
        names.append(parent)
    return names


def tags_of(tags: Any) -> list[str]:
    listed = [] if tags is None else tags if isinstance(tags, list) else [tags]
    if any(isinstance(tag, dict | list) or tag is None for tag in listed):
        raise InputError(f"tags is {repr_short(tags)}; give a list of words")
    return [str(tag) for tag in listed]


def _child_over(parent: Tree, child: Tree) -> Tree:
    inherited, own = tags_of(parent.get("tags")), child.get("tags")
    tags = {*inherited, *tags_of(merge(inherited, own, ("tags",)))}
    merged: Tree = merge({**parent, "tags": []}, {**child, "tags": sorted(tags)})
    return merged
