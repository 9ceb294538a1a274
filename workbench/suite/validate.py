"""The last step of resolving: references, folders, the rendered `argv`, and the checks on each entry."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from workbench.catalog import WORKLOADS, options_of
from workbench.protocol.errors import InputError
from workbench.suite.argv import render_argv
from workbench.suite.errors import error_context, nearest, repr_short
from workbench.suite.inheritance import tags_of
from workbench.suite.interpolation import interpolate
from workbench.suite.key_options import option_keys
from workbench.suite.merging import Tree
from workbench.suite.reading import COMMAND_FOLDER
from workbench.suite.requirements import requirements
from workbench.suite.settings import (
    KNOWN_KEYS,
    is_enabled,
    is_foreign,
    read_settings,
    setting,
    weight_of,
    with_cpu_overlay,
)

_NOT_TYPOS = ("vllm",)  # milabench's own workloads, whose names are close to one of ours


def without_folders(benchmarks: Tree) -> Tree:
    return {name: {key: entry[key] for key in entry if key != COMMAND_FOLDER} for name, entry in benchmarks.items()}


def resolve_entries(benchmarks: Tree, folder: Path) -> Tree:
    configs = interpolate(without_folders(benchmarks))
    for name, config in configs.items():
        with error_context(f"entry {repr_short(name)}"):
            _locate(config, Path(benchmarks[name].get(COMMAND_FOLDER, folder)))
            _render(config)
    return configs


def check(config: Tree) -> None:
    weight_of(config)
    tags_of(config.get("tags"))
    if is_foreign(config):
        return
    requirements(config)
    read_settings(config)
    overlaid = with_cpu_overlay(config)
    with error_context("on_cpu"):
        read_settings(overlaid)
        if is_enabled(config):
            render_argv(overlaid.get("argv"))


def definition_name(config: Tree) -> str | None:
    definition = config.get("definition")
    if isinstance(definition, dict):
        return _last_part(str(definition.get("git", "repository"))).removesuffix(".git")
    return None if definition is None else str(definition)


def lint_entry(name: str, config: Tree) -> Iterator[str]:
    """Warnings about an entry that loads, but may not be what its author meant."""
    if definition_name(config) is None and config.get("command") is None and is_enabled(config):
        yield f"{name} has neither a definition nor a command, so it never runs."
    options = options_of(config.get("definition"))
    if options and not options.gives_rate and weight_of(config) and is_enabled(config):
        yield f"{name} has a weight, but its workload gives no rate, so it stays out of the Score."
    if is_foreign(config) and isinstance(definition := config["definition"], str) and definition not in _NOT_TYPOS:
        for close_name in difflib.get_close_matches(definition[:50].lower(), WORKLOADS, n=1, cutoff=0.85):
            unknown = repr_short(definition)
            yield f"{name} is skipped, as there is no {unknown} workload; it may be meant as {close_name}."
    if keys := option_keys(config):
        # Any key may be meant as an option here, so even one that is like no other is reported.
        known = (*KNOWN_KEYS, *keys)
        for key in [key for key in config if key not in (*known, "argv_rendered", "validation", "url")]:
            yield f"{name} has the key {repr_short(key)}, which its workload does not read; {nearest(key, known)}."
        return
    absent = [key for key in KNOWN_KEYS if key not in config or key == "enabled"]
    for key in [] if is_foreign(config) else config:
        if key not in KNOWN_KEYS and (close := difflib.get_close_matches(key[:50].lower(), absent, n=1, cutoff=0.8)):
            meant = repr_short(close[0])
            yield f"{name} has the key {repr_short(key)}, which nothing reads; it may be meant as {meant}."


def _locate(config: Tree, folder: Path) -> None:
    if config.get("command") is not None:
        config.pop("definition", None)
        config["cwd"] = os.path.normpath(folder / setting(config, "cwd", str, ".", "a folder"))
    elif isinstance(definition := setting(config, "definition", str | dict, None, "a workload's name or folder"), str):
        config["definition"] = _last_part(definition)
    try:
        f"{config.get('cwd')}{config.get('definition')}".encode()
    except UnicodeError:
        raise InputError("the name of its folder is not UTF-8, which an agent cannot be told; rename it") from None


def _last_part(path: str) -> str:
    return PureWindowsPath(path.strip()).name  # which takes both kinds of slash


def _render(config: Tree) -> None:
    if not config.keys() & {"argv", "definition", "command"}:
        return
    runs = is_enabled(config) and not is_foreign(config)
    try:
        config["argv_rendered"] = render_argv(config.get("argv"))
    except InputError:
        # milabench renders only what it runs, so a suite can hold a bad argv in an entry that never does.
        if runs:
            raise
