"""The keys of an entry that the workbench itself reads, checked and typed."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from workbench.catalog import WORKLOADS
from workbench.catalog.base import Count, Positive, Whole
from workbench.protocol.errors import InputError
from workbench.protocol.jobs import ObservationWindows
from workbench.protocol.times import duration_s
from workbench.suite.errors import nearest, repr_short
from workbench.suite.link_speed import parse_bit_s
from workbench.suite.merging import Marker, Tree, merge, value_at

# `on_cpu` may change how an entry runs, but not what it is, whether it runs or what it counts for.
RUN_KEYS = ("argv", "command", "env", "plan", "num_machines", "link_limit", "max_duration", "voir")
KNOWN_KEYS = (
    *RUN_KEYS,
    *("definition", "cwd", "enabled", "weight", "tags", "group", "install_group", "inherits", "matrix", "job"),
    *("capabilities", "requires_capabilities", "on_cpu", "pin_numa"),
)
_VOIR_OPTIONS = ("interval", "skip", "stop", "gpu_poll", "dash")
_COUNT = "a whole number of 1 or more"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    method: Literal["per_gpu", "njobs"] | None
    jobs: int
    machines: int | None
    link_limit_bit_s: int | None
    windows: ObservationWindows
    max_duration_s: float
    env: dict[str, str]
    command: tuple[str, ...]
    pin_numa: bool


def read_settings(config: Mapping[str, Any]) -> Settings:
    _check_keys(config, "plan", ("method", "n"))
    _check_keys(config, "voir.options", _VOIR_OPTIONS)
    whole_fleet = config.get("num_machines") == "all"
    return Settings(
        method=setting(config, "plan.method", Literal["per_gpu", "njobs"], None, "per_gpu or njobs"),
        jobs=setting(config, "plan.n", Annotated[int, msgspec.Meta(ge=1, le=1024)], 1, "a whole number from 1 to 1024"),
        machines=None if whole_fleet else setting(config, "num_machines", Count, 1, f"{_COUNT}, or all"),
        link_limit_bit_s=_link_limit(config.get("link_limit")),
        windows=_windows(config),
        max_duration_s=setting(config, "max_duration", Positive, 600.0, "a number of seconds above 0"),
        env=_environment(config),
        command=_command(config.get("command")),
        pin_numa=setting(config, "pin_numa", bool, False, "true or false"),
    )


def setting(config: Mapping[str, Any], path: str, kind: Any, default: Any, expected: str) -> Any:
    value = value_at(config, path.split("."))
    if value is None or value is Marker.ABSENT:
        return default
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        raise InputError(f"{path} is {repr_short(value)}; it must be {expected}") from None


def weight_of(config: Mapping[str, Any]) -> float:
    return float(setting(config, "weight", Annotated[float, msgspec.Meta(ge=0, le=1e9)], 0, "a number of 0 or more"))


def is_enabled(config: Mapping[str, Any]) -> bool:
    return bool(setting(config, "enabled", bool, True, "true or false"))


def is_foreign(config: Mapping[str, Any]) -> bool:
    """Whether the entry names a workload that we lack, so that its other keys are not ours to judge."""
    definition = config.get("definition")
    return definition is not None and not (isinstance(definition, str) and definition in WORKLOADS)


def with_cpu_overlay(config: Mapping[str, Any]) -> Tree:
    _check_keys(config, "on_cpu", RUN_KEYS)
    merged: Tree = merge(dict(config), config.get("on_cpu") or {})
    return merged


def _check_keys(config: Mapping[str, Any], path: str, known: tuple[str, ...]) -> None:
    parent = path.rpartition(".")[0]
    if parent:
        setting(config, parent, dict, {}, "a mapping")
    for key in setting(config, path, dict, {}, f"a mapping with any of {', '.join(known)}"):
        if key not in known:
            raise InputError(f"{repr_short(key)} is not a key of {path}; {nearest(key, known)}")


def _windows(config: Mapping[str, Any]) -> ObservationWindows:
    default = ObservationWindows()
    skip = setting(config, "voir.options.skip", Whole, default.skip, "a whole number of 0 or more")
    stop = setting(config, "voir.options.stop", Count, default.stop, _COUNT)
    interval = str(value_at(config, ("voir", "options", "interval")))
    has_unit = interval[-1:].isalpha()  # a bare number counts steps
    if has_unit and (seconds := duration_s(interval) or 0) >= 0.001:
        return ObservationWindows(interval_s=seconds, skip=skip, stop=stop)
    steps = setting(config, "voir.options.interval", Count, None, "a time such as 1s or 500ms, or a count of steps")
    return ObservationWindows(interval_steps=steps, skip=skip, stop=stop)


def _link_limit(value: Any) -> int | None:
    if value is None or str(value).lower() == "none":
        return None
    try:
        return parse_bit_s(str(value))
    except InputError:
        raise InputError(
            f"link_limit is {repr_short(value)}; it must be a speed in bits, such as 1Gbit, or none"
        ) from None


def _environment(config: Mapping[str, Any]) -> dict[str, str]:
    variables = setting(config, "env", dict, {}, "a mapping of names to values")
    for name, value in variables.items():
        if not name or "=" in name or isinstance(value, dict | list):
            raise InputError(f"env has {repr_short({name: value})}; give a name without = and a single value")
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in variables.items()
        if value is not None
    }


def _command(command: Any) -> tuple[str, ...]:
    if command is None:
        return ()
    if not isinstance(command, list) or not command or command[0] == "":
        raise InputError(
            f"command is {repr_short(command)}; give a list such as [python, train.py], since no shell reads it"
        )
    for word in command:
        if isinstance(word, bool | dict | list) or word is None:
            raise InputError(f"command has a word that YAML reads as {repr_short(word)}; put it in quotes")
    return tuple(map(str, command))
