"""`${...}` in OmegaConf's syntax, in both of milabench's styles.

OmegaConf itself has one root, where the two styles need the benchmark and then the suite, and it puts no bound on
what references expand to.
"""

import os
import re
from typing import Any

from workbench.protocol.errors import InputError
from workbench.suite.errors import error_context, nearest, repr_short
from workbench.suite.limits import SizeLimit, check_depth
from workbench.suite.merging import KeyPath, Marker, Tree, value_at

_REFERENCE = re.compile(r"(\\?)\$\{([^{}]*)\}")
_SYSTEM = {"arch": "cuda"}
# These describe milabench's own installation. They are kept as written, like its run-time placeholders.
_FOREIGN_ROOTS = ("system", "dirs")


def interpolate(benchmarks: Tree, *, keep_variables: bool = False) -> Tree:
    """With `keep_variables`, a value from the environment stays ${oc.env:NAME}."""
    resolver = _Resolver({name: {**entry, "name": name} for name, entry in benchmarks.items()}, keep_variables)
    resolved: Tree = {}
    for name, entry in benchmarks.items():
        with error_context(f"entry {repr_short(name)}"):
            resolved[name] = resolver.resolve(entry, (name,), (), 0)
    return resolved


class _Resolver:
    def __init__(self, root: Tree, keep_variables: bool) -> None:
        self._keep_variables = keep_variables
        self._root = root
        self._budget = SizeLimit()

    def resolve(self, value: Any, path: KeyPath, via: tuple[KeyPath, ...], depth: int) -> Any:
        check_depth(depth)
        if isinstance(value, dict):
            self._budget.spend_on("".join(value))
            return {key: self.resolve(item, (*path, key), via, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            self._budget.spend(1)
            return [self.resolve(item, (*path, str(index)), via, depth + 1) for index, item in enumerate(value)]
        self._budget.spend_on(value)
        if not isinstance(value, str):
            return value
        if path in via:
            raise InputError(f"{repr_short(value)} leads back to itself; give {'.'.join(path[1:])} a value of its own")

        def follow(found: re.Match[str]) -> Any:
            return found[0][1:] if found[1] else self._follow(found[2].strip(), path, (*via, path), depth + 1)

        whole = _REFERENCE.fullmatch(value)
        return follow(whole) if whole else _REFERENCE.sub(lambda found: str(follow(found)), value)

    def _follow(self, reference: str, path: KeyPath, via: tuple[KeyPath, ...], depth: int) -> Any:
        if reference.startswith("oc.env:"):
            return _from_environment(reference.removeprefix("oc.env:"), self._keep_variables)
        dots = len(reference) - len(reference.lstrip("."))
        keys = tuple(re.findall(r"[^.\[\]]+", reference))
        scopes = [path[: len(path) - dots]] if 0 < dots <= len(path) else [] if dots else [path[:1], ()]
        for scope in scopes if keys else []:
            target = value_at(self._root, (*scope, *keys))
            if target is not Marker.ABSENT:
                return self.resolve(target, (*scope, *keys), via, depth)
        written = f"${{{reference}}}"
        if keys and keys[0] in _FOREIGN_ROOTS:
            return _SYSTEM.get(".".join(keys[1:]), written) if keys[0] == "system" else written
        raise InputError(
            f"{'.'.join(path[1:])} refers to {repr_short(written)}, which is not a key; "
            f"{nearest(reference, self._root[path[0]])}, and a backslash before the $ keeps it as text"
        )


def environment_value(name: str) -> str | None:
    return os.environ[name].encode(errors="backslashreplace").decode() if name in os.environ else None


def _from_environment(arguments: str, keep_variable: bool) -> str:
    name, comma, default = (part.strip() for part in arguments.partition(","))
    if (value := environment_value(name)) is not None:
        return f"${{oc.env:{name}}}" if keep_variable else value
    if not comma:
        raise InputError(
            f"the environment variable {repr_short(name)} is not set; set it, or give a default after a comma"
        )
    return default.strip("'\"")
