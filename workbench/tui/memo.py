"""Work that grows with the fleet is done once for each snapshot or report, and not for each paint."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

Source = TypeVar("Source")
Options = ParamSpec("Options")
Value = TypeVar("Value")


def keep_latest(
    work: Callable[Concatenate[Source, Options], Value],
) -> Callable[Concatenate[Source, Options], Value]:
    """Keeps the last result. The first argument is compared by identity, since it is large, and the rest by value."""
    kept: tuple[Source, Any, Value] | None = None

    @wraps(work)
    def recall(source: Source, /, *options: Options.args, **named: Options.kwargs) -> Value:
        nonlocal kept
        if kept is None or kept[0] is not source or kept[1] != (options, named):
            kept = source, (options, named), work(source, *options, **named)
        return kept[2]

    return recall
