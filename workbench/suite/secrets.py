"""An entry as it may be recorded and printed, and the way back from that for a resumed run.

A value from the environment is recorded as its reference, ${oc.env:NAME}. Unless a name marks it as secret, a few
digits of its digest follow the name, so that two runs with different values differ. A secret that is written in the
suite itself is recorded as ***.
"""

import hashlib
import re
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from workbench.protocol.errors import InputError
from workbench.protocol.masking import MASK, Masker, is_secret, masks_for, secret_masks, secrets_in
from workbench.suite.argv import render_argv
from workbench.suite.interpolation import environment_value
from workbench.suite.merging import KeyPath, Marker, Tree, value_at

_REFERENCE = re.compile(r"\$\{oc\.env:([^{}#]+)(?:#([0-9a-f]+))?\}")
_DIGEST_DIGITS = 6  # enough to tell settings apart, and too few to confirm a guess at a long value
# A shorter value, or a number, is a setting that a job's output may hold by chance.
_DISTINCTIVE = re.compile(r"(?![0-9.e+-]{1,9}$).{6,}", re.DOTALL)


class Redacted(msgspec.Struct, frozen=True):
    config: Tree = {}
    variables: tuple[str, ...] = ()  # those to which `config` refers
    masks: dict[str, str] = {}  # what stands for each value that the job's output must not show


def redact(config: Tree, with_references: Tree) -> Redacted:
    """`with_references` is the same entry, with each value from the environment left as ${oc.env:NAME}."""
    masks = masks_for(config)
    references: dict[str, str] = {}

    def reference_to(found: re.Match[str]) -> str:
        name = found[1]
        if (value := environment_value(name)) is None:
            return found[0]
        is_hidden = is_secret(name, value) or value in masks or any(secrets_in(value))
        references[name] = f"${{oc.env:{name}}}" if is_hidden else f"${{oc.env:{name}#{_digest(value)}}}"
        if is_hidden or _DISTINCTIVE.fullmatch(value):
            masks[value] = references[name]
        return references[name]

    def recorded(path: KeyPath, value: Any) -> Any:
        written = value_at(with_references, path)
        if not isinstance(written, str) or written == value or not _REFERENCE.search(written):
            return value
        if path == ("cwd",):  # which has been joined to the suite's folder since
            return _in_folder(value, written, reference_to)
        return value if path[0] == "definition" else _REFERENCE.sub(reference_to, written)

    referring = _rendered_again(_map_leaves(config, recorded))
    literal = {value: mask for value, mask in masks.items() if mask == MASK}
    return Redacted(Masker(literal).settings(referring), tuple(references), masks)


def restore(recorded: Tree, variables: Collection[str], load_entry: Callable[[], Tree]) -> Tree:
    """The entry as it ran. `load_entry` reads it from its suite, and is called only for a secret that was written."""

    def value_of(found: re.Match[str]) -> str:
        name, digest = found.groups()
        if name not in variables:
            return found[0]
        if (value := environment_value(name)) is None:
            raise InputError(f"it took a value from the environment variable {name}, which is not set; set it again")
        if digest and digest != _digest(value):
            raise InputError(f"the environment variable {name} has another value than it ran with; set it as it was")
        return value

    def restored(path: KeyPath, value: Any) -> Any:
        if not isinstance(value, str) or path[0] == "argv_rendered":
            return value
        if MASK not in value:
            return _REFERENCE.sub(value_of, value)
        written = value_at(load_entry(), path)
        if written is Marker.ABSENT and path[-2:-1] == ("env",):
            written = environment_value(path[-1]) or written
        if written is Marker.ABSENT:
            raise InputError(f"{'.'.join(path)} is a secret, which is not recorded; give it again with --set")
        return written

    return _rendered_again(_map_leaves(recorded, restored))


def without_secrets(config: Tree, redacted: Redacted) -> Tree:
    """For showing a suite to its user: values from the environment are shown, unless they are secret."""
    shown: Tree = Masker(secret_masks(redacted.masks)).settings(config)
    return shown


def _in_folder(folder: str, written: str, reference_to: Callable[[re.Match[str]], str]) -> str:
    for found in _REFERENCE.finditer(written):
        if (value := environment_value(found[1])) and value in folder:
            before, _, after = folder.rpartition(value)
            folder = before + reference_to(found) + after
    return folder


def _digest(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:_DIGEST_DIGITS]


def _rendered_again(config: Tree) -> Tree:
    return config | {"argv_rendered": render_argv(config.get("argv"))} if "argv_rendered" in config else config


def _map_leaves(value: Any, change: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    if isinstance(value, dict):
        return {key: _map_leaves(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_leaves(item, change, (*path, str(index))) for index, item in enumerate(value)]
    return change(path, value)
