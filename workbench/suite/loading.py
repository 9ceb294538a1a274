"""A suite's name or path becomes its resolved entries."""

import os
from collections.abc import Sequence
from pathlib import Path

import workbench
from workbench.protocol.errors import InputError
from workbench.suite.errors import error_context, repr_short
from workbench.suite.inheritance import EVERY_ENTRY, inherit
from workbench.suite.interpolation import interpolate
from workbench.suite.matrix import expand_matrices
from workbench.suite.merging import Tree, leaves
from workbench.suite.model import Entry, Suite
from workbench.suite.override_changes import describe_changes, is_neutral, refuse_new_faults
from workbench.suite.overrides import apply_overrides, over_cpu_overlay, overridden_keys
from workbench.suite.reading import SuiteReader
from workbench.suite.secrets import Redacted, redact
from workbench.suite.selection import Selection
from workbench.suite.settings import is_enabled, weight_of
from workbench.suite.storage_entries import with_storage
from workbench.suite.validate import check, definition_name, lint_entry, resolve_entries, without_folders


def bundled_suites() -> dict[str, Path]:
    package = Path(workbench.__file__).parent
    for folder in (package / "configs", package.parent / "configs"):
        if suites := {path.stem: path for path in sorted(folder.glob("*.yaml"))}:
            return suites
    return {}


def load_suite(
    name_or_path: str,
    *,
    select: str = "",
    exclude: str = "",
    overrides: Sequence[str] = (),
    storage: Sequence[str] = (),
    strict_selection: bool = True,
) -> Suite:
    """`storage` adds a storage test for each of these folders.

    Without `strict_selection`, a term that matches nothing is a warning, and selects nothing as in milabench.
    """
    with error_context(name_or_path or '""'):
        path = _find(name_or_path)
        reader = SuiteReader()
        written = with_storage(reader.read(path), storage)
        warnings, accepts = reader.warnings, _has_acceptance_rules(written)
        configs, redacted, changes = _resolve(written, path.absolute().parent, overrides, warnings)
        selection = Selection(configs, select, exclude)
        for complaint in selection.unmatched():
            if strict_selection:
                raise InputError(complaint)
            warnings.append(f"{complaint}.")
        entries = []
        for name, config in configs.items():
            definition, enabled = definition_name(config), is_enabled(config)
            runnable = definition is not None or config.get("command") is not None
            entries.append(
                Entry(
                    name=name,
                    weight=weight_of(config),
                    enabled=enabled,
                    selected=enabled and runnable and selection.wants(name),
                    definition=definition,
                    config=config,
                    changes=changes.get(name, ()),
                    redacted=redacted[name],
                )
            )
            warnings += lint_entry(name, config)
            if selection.names(name) and not enabled:
                warnings.append(f"{name} is disabled, and selecting does not enable it; add --set {name}.enabled=true.")
    return Suite(
        name=_encodable(path.stem),
        entries=tuple(entries),
        warnings=tuple(map(_encodable, warnings)),
        accepts=accepts,
        path=name_or_path if name_or_path in bundled_suites() else _encodable(str(path.absolute())),
    )


def _has_acceptance_rules(written: Tree) -> bool:
    settings = written.get("_suite") or {}
    if settings not in ({}, {"rules": "accept"}):
        raise InputError(f"_suite is {repr_short(settings)}; it takes only `rules: accept`")
    return bool(settings)


def _find(name_or_path: str) -> Path:
    bundled = bundled_suites()
    if name_or_path in bundled:
        return bundled[name_or_path]
    if not os.path.lexists(name_or_path):
        raise InputError(f"there is no such file or bundled suite; give a path, or one of {', '.join(bundled)}")
    return Path(name_or_path)


def _resolve(
    written: Tree, folder: Path, texts: Sequence[str], warnings: list[str]
) -> tuple[Tree, dict[str, Redacted], dict[str, tuple[str, ...]]]:
    entries, overrides = apply_overrides(written, texts)
    inherited = inherit(entries)
    configs = resolve_entries(inherited, folder)
    if not configs:
        raise InputError("it holds no benchmarks; add an entry whose name does not start with _")
    originals, originals_redacted = _as_written(written, folder) if texts else ({}, {})
    redacted = _redacted(configs, inherited)
    changes = {}
    for name, config in configs.items():
        with error_context(f"entry {repr_short(name)}"):
            check(config)
            if not texts:
                continue
            overridden = overridden_keys(name, entries, inherited[name], overrides)
            configs[name] = over_cpu_overlay(config, overridden)
            if name in originals:
                shown = originals_redacted[name].config, redacted[name].config
                refuse_new_faults(name, originals[name], configs[name], overridden)
                changes[name] = describe_changes(name, originals[name], config, *shown)
            elif not overridden or not all(map(is_neutral, overridden)):
                changes[name] = (f"{name} does not load from the file alone, only with --set.",)
    starred = dict(leaves(entries[EVERY_ENTRY]))
    warnings += [
        f"--set {override.text.partition('=')[0]} has no effect, because the entry * wins over every other; "
        "set it on * instead."
        for override in overrides
        if override.entry != EVERY_ENTRY and any(starred.get(path, value) != value for path, value in override.leaves())
    ]
    return configs, _redacted(configs, inherited) if texts else redacted, changes


def _redacted(configs: Tree, inherited: Tree) -> dict[str, Redacted]:
    with_references = interpolate(without_folders(inherited), keep_variables=True)
    return {name: redact(config, with_references[name]) for name, config in configs.items()}


def _as_written(written: Tree, folder: Path) -> tuple[Tree, dict[str, Redacted]]:
    try:
        configs = resolve_entries(inherited := inherit(expand_matrices(written)), folder)
        return configs, _redacted(configs, inherited)
    except InputError:
        return {}, {}  # an override may be what makes the file load


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
