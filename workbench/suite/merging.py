"""The one merge that layers, inheritance, `*` and `on_cpu` share. It never changes its arguments."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from workbench.protocol.errors import InputError
from workbench.suite.errors import repr_short

Tree: TypeAlias = dict[str, Any]
KeyPath: TypeAlias = tuple[str, ...]


class Marker(enum.Enum):
    DELETE = "!delete"
    ABSENT = "nothing"


def merge(lower: Any, upper: Any, path: KeyPath = ()) -> Any:
    if isinstance(lower, dict) and not isinstance(upper, dict):
        raise InputError(
            f"{'.'.join(path)} is a mapping, which {repr_short(upper)} cannot replace; "
            "set its keys one by one, or to null"
        )
    if not isinstance(upper, dict):
        return upper
    if isinstance(lower, list):
        if upper.keys() != {"append"} or not isinstance(upper["append"], list):
            raise InputError(
                f"{'.'.join(path)} is a list, which a mapping cannot replace; give a whole list, or {{append: [...]}}"
            )
        return [*lower, *upper["append"]]
    merged = dict(lower) if isinstance(lower, dict) else {}
    for key, value in upper.items():
        if value is Marker.DELETE:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value, (*path, key))
    return merged


def nested(path: Sequence[str], value: Any) -> Any:
    for key in reversed(path):
        value = {key: value}
    return value


def value_at(tree: Any, path: Sequence[str]) -> Any:
    for key in path:
        if isinstance(tree, list) and key.isdecimal() and len(key) < 10 and int(key) < len(tree):
            tree = tree[int(key)]
        elif isinstance(tree, Mapping) and key in tree:
            tree = tree[key]
        else:
            return Marker.ABSENT
    return tree


def leaves(tree: Mapping[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value
