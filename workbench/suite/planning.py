"""What an entry does on a node. Pure functions of its config, so that a recording is enough to resume a run."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from workbench.catalog import WORKLOADS, Options, Workload
from workbench.protocol.errors import InputError
from workbench.protocol.jobs import ObservationWindows, WorkloadSpec
from workbench.suite.errors import repr_short
from workbench.suite.flags import flag_of, read_options
from workbench.suite.key_options import option_words
from workbench.suite.launchers import refuse_launcher
from workbench.suite.merging import leaves, value_at
from workbench.suite.requirements import unmet_requirement
from workbench.suite.settings import Settings, is_foreign, read_settings, weight_of, with_cpu_overlay

__all__ = ["Plan", "UnknownDefinition", "Unrunnable", "plan", "unmet_requirement"]


class Unrunnable(InputError):
    """The entry fails before it starts. The message does not repeat its name."""


class UnknownDefinition(Unrunnable):
    """The entry is skipped, because there is no such workload here."""


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    work: WorkloadSpec
    method: Literal["per_gpu", "njobs"]
    jobs: int
    machines: int | None  # None is the whole fleet
    pairwise: bool  # it runs on every pair of nodes
    partners: int | None  # how many of those pairs each node is in; None is all
    per_device: bool  # an njobs job has one process per device, rather than one that sees them all
    min_ranks: int
    notes: tuple[str, ...]  # each way in which this is not the entry's normal work


def plan(name: str, config: Mapping[str, Any], *, on_cpu: bool, smoke: bool, gpu_bytes: int | None = None) -> Plan:
    """`gpu_bytes` is the memory of the run's smallest GPU, for a workload that sizes itself."""
    _require_workload(config)
    try:
        return _plan(name, config, on_cpu, smoke, None if on_cpu else gpu_bytes)
    except InputError as error:
        raise Unrunnable(str(error)) from None


def _require_workload(config: Mapping[str, Any]) -> None:
    definition = config.get("definition")
    if isinstance(definition, dict):
        raise UnknownDefinition("its definition is a repository, and nothing is ever cloned; run it as a command")
    if is_foreign(config):
        raise UnknownDefinition(f"there is no {repr_short(definition)} workload")
    if definition is None and config.get("command") is None:
        raise UnknownDefinition("it has neither a definition nor a command; give it one")


def _plan(name: str, normal: Mapping[str, Any], on_cpu: bool, smoke: bool, gpu_bytes: int | None) -> Plan:
    config = with_cpu_overlay(normal) if on_cpu else normal
    settings = read_settings(config)
    words = option_words(config)
    differences = _overlay_differences(normal) if on_cpu else []
    work = WorkloadSpec(
        env=settings.env,
        windows=_smoke_windows(settings.windows) if smoke else settings.windows,
        max_duration_s=settings.max_duration_s,
        smoke=smoke,
        weighted=weight_of(config) > 0,
        link_limit_bit_s=settings.link_limit_bit_s,
        pin_numa=settings.pin_numa,
    )
    if settings.command:
        refuse_launcher((*settings.command, *words), on_one_device=_method(settings, True, 1) == "per_gpu")
        per_device, min_ranks, whole_node = True, 1, False
        work = msgspec.structs.replace(work, command=(*settings.command, *words), cwd=config.get("cwd"))
    else:
        definition = WORKLOADS[config["definition"]]
        per_device, min_ranks, whole_node = definition.per_device, definition.min_ranks, definition.whole_node
        options, problems = read_options(definition.options, words, definition.cpu_defaults if on_cpu else {})
        if options is None:
            raise InputError(problems[0])
        differences += _default_differences(definition, words, options)
        options = options.fitted_to(gpu_bytes)
        options = options.for_smoke() if smoke else options
        work = msgspec.structs.replace(
            work,
            definition=config["definition"],
            options=msgspec.json.decode(msgspec.json.encode(options)),
            windows=options.windows(work.windows),
            writes_in=options.writes_in(),
        )
    partners = work.options.get("partners")
    pairwise = bool(partners or work.options.get("pairwise"))
    method = "njobs" if partners or whole_node else _method(settings, per_device, min_ranks)
    return Plan(
        work=work,
        method=method,
        jobs=settings.jobs if method == "njobs" else 1,
        machines=2 if pairwise else settings.machines,
        pairwise=pairwise,
        partners=partners,
        per_device=per_device,
        min_ranks=min_ranks,
        notes=(f"On a CPU, {name} runs with {', '.join(differences)}.",) if differences else (),
    )


def _method(settings: Settings, per_device: bool, min_ranks: int) -> Literal["per_gpu", "njobs"]:
    if settings.machines != 1:
        if not per_device:
            raise InputError("this workload is one process, which cannot span nodes; remove num_machines")
        return "njobs"
    if min_ranks > 1 and settings.method == "per_gpu":
        raise InputError("per_gpu gives each job one rank, which has nobody to talk to; set plan.method to njobs")
    return settings.method or ("njobs" if min_ranks > 1 else "per_gpu")


def _smoke_windows(windows: ObservationWindows) -> ObservationWindows:
    # Counted in steps, since a clock's window can hold a model's cold first step or none at all.
    return ObservationWindows(interval_steps=1, skip=min(windows.skip, 1), stop=min(windows.stop, 2))


def _overlay_differences(config: Mapping[str, Any]) -> list[str]:
    return [
        f"{'.'.join(path[1:] if path[0] == 'argv' and path[1:] else path)} {_plain(value)}"
        for path, value in leaves(config.get("on_cpu") or {})
        if value != value_at(config, path) and path not in (("max_duration",), ("voir", "options", "stop"))
    ]


def _default_differences(definition: Workload, words: list[str], options: Options) -> list[str]:
    normal, _ = read_options(definition.options, words, {})
    return [
        f"{flag_of(field)} {_plain(getattr(options, field))}"
        for field in definition.cpu_defaults
        if getattr(options, field) != getattr(normal, field, None)
    ]


def _plain(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else repr_short(value)
