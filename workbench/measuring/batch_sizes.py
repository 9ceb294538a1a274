"""How many items a batch holds."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def find_counter(batch: Any, loader: Any) -> Callable[[Any], int]:
    """Finds which part of a batch has its size. A guess would be a wrong rate, so it raises when in doubt."""
    parts = list(_parts(batch, ()))
    declared = getattr(loader, "batch_size", None)
    if isinstance(declared, int):
        whole = [((), len(batch))] if isinstance(batch, list | tuple) else []
        is_only_batch = hasattr(getattr(loader, "dataset", None), "__len__") and len(loader.dataset) < declared
        wanted = len(loader.dataset) if is_only_batch else declared
        parts = [(path, size) for path, size in parts + whole if size == wanted]
    if len({size for _, size in parts}) != 1:
        raise ValueError(f"measure cannot tell how many items this {type(batch).__name__} holds; give it batch_size=.")
    path = parts[0][0]

    def count(part: Any) -> int:
        for key in path:
            part = part[key]
        return int(part.shape[0]) if hasattr(part, "shape") else len(part)

    return count


def _parts(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], int]]:
    """The keys that lead to each array or list in a batch, with its length."""
    if hasattr(value, "shape"):
        if len(value.shape):
            yield path, value.shape[0]
    elif isinstance(value, Mapping):
        for key, field in value.items():
            yield from _parts(field, (*path, key))
    elif isinstance(value, list | tuple):
        # At the top, a sequence that holds arrays is a batch's fields, such as inputs and labels.
        fields = [] if path else [part for index, field in enumerate(value) for part in _parts(field, (index,))]
        yield from fields or [(path, len(value))]
