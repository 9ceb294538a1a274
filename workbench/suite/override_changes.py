"""What `--set` did to an entry, found by comparing it with the entry as the file has it."""

from collections.abc import Iterable
from typing import Any

from workbench.catalog import WORKLOADS, Options
from workbench.protocol.errors import InputError
from workbench.suite.errors import nearest, repr_short
from workbench.suite.flags import read_options
from workbench.suite.key_options import LAUNCH_KEYS, option_keys, option_words
from workbench.suite.merging import KeyPath, Tree, leaves
from workbench.suite.planning import Unrunnable, plan
from workbench.suite.settings import KNOWN_KEYS, is_foreign, with_cpu_overlay

# These decide whether and for how long an entry runs, not what a step is or what it counts for.
_NEUTRAL = (
    *(("max_duration",), ("voir", "options", "stop"), ("voir", "options", "gpu_poll"), ("enabled",), ("tags",)),
    *(("group",), ("install_group",), ("capabilities",), ("requires_capabilities",), ("argv_rendered",)),
    *((key,) for key in LAUNCH_KEYS),
)
_DEFAULTS: dict[KeyPath, Any] = {
    ("weight",): 0,
    ("num_machines",): 1,
    ("pin_numa",): False,
    ("plan", "n"): 1,
    ("voir", "options", "skip"): 5,
    ("voir", "options", "interval"): "1s",
}


def describe_changes(name: str, before: Tree, after: Tree, shown_before: Tree, shown_after: Tree) -> tuple[str, ...]:
    """The `shown` entries are the same two without their secrets."""
    old, new = ({**_DEFAULTS, **dict(leaves(shown))} for shown in (shown_before, shown_after))
    options, _ = _options(after, on_cpu=False)
    same_work = _same_work(_options(before, on_cpu=False)[0], options)
    unchanged = ("argv", *option_keys(after)) if same_work else ()
    return tuple(
        f"--set changed {name}.{'.'.join(path)} from {_text(old.get(path))} to {_text(new.get(path))}."
        for path in {**old, **new}
        if not _same(old.get(path), new.get(path)) and path[0] not in unchanged
        # Enabling or disabling an entry that has a weight changes what the Score is a mean of.
        if not is_neutral(path) or (path == ("enabled",) and new["weight",])
    )


def _same_work(before: Options | None, after: Options | None) -> bool:
    if before is None or after is None or type(before) is not type(after):
        return False
    changed = (name for name in before.__struct_fields__ if getattr(before, name) != getattr(after, name))
    return not any(map(before.changes_work, changed))


def is_neutral(path: KeyPath) -> bool:
    path = path[1:] if path[0] == "on_cpu" else path
    return any(path[: len(neutral)] == neutral for neutral in _NEUTRAL)


def refuse_new_faults(name: str, before: Tree, after: Tree, overridden: Iterable[KeyPath]) -> None:
    """A fault in the file costs one benchmark, but one just typed is best corrected before anything runs."""
    if is_foreign(after):
        if (definition := after["definition"]) != before.get("definition"):
            raise InputError(f"there is no {repr_short(definition)} workload; {nearest(str(definition), WORKLOADS)}")
        return
    known = {*KNOWN_KEYS, *option_keys(after), *before}
    for key in sorted({path[0] for path in overridden} - known):
        flags = [f"argv.{flag}" for flag in after["argv"]] if isinstance(after.get("argv"), dict) else []
        raise InputError(
            f"--set gives it the key {repr_short(key)}, which nothing reads; {nearest(key, [*known, *flags])}"
        )
    old = _faults(name, before)
    for fault in _faults(name, after):
        if fault not in old:
            raise InputError(f"after --set, {fault}")


def _faults(name: str, config: Tree) -> list[str]:
    faults = []
    for on_cpu in (False, True):
        faults += _options(config, on_cpu=on_cpu)[1]
        try:
            plan(name, config, on_cpu=on_cpu, smoke=False)
        except Unrunnable as error:
            faults.append(str(error))
    return faults


def _options(config: Tree, *, on_cpu: bool) -> tuple[Options | None, list[str]]:
    if is_foreign(config) or config.get("definition") is None:
        return None, []
    definition = WORKLOADS[config["definition"]]
    try:
        words = option_words(with_cpu_overlay(config) if on_cpu else config)
    except InputError as error:
        return None, [str(error)]
    return read_options(definition.options, words, definition.cpu_defaults if on_cpu else {})


def _same(old: Any, new: Any) -> bool:
    """64 and "64" are the same argument, but 1 and true are not."""
    if isinstance(old, bool) or isinstance(new, bool):
        return old is new
    return bool(old == new) or str(old) == str(new)


def _text(value: Any) -> str:
    return "unset" if value is None else repr_short(value)
