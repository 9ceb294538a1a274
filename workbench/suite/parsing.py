"""YAML text becomes plain values that JSON can hold, within the limits."""

import math
from typing import Any

import yaml

from workbench.protocol.errors import InputError
from workbench.suite.errors import error_context, repr_short
from workbench.suite.limits import CHARACTERS_PER_VALUE, SizeLimit, check_depth
from workbench.suite.merging import Marker, Tree

_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = {_CORE + name for name in ("str", "timestamp", "value", "merge")}
_TYPED_TAGS = {_CORE + name for name in ("null", "bool", "int", "float")}


class _BoundedLoader(yaml.SafeLoader):
    """Charges each alias its expanded size while parsing, before anything is built from it."""

    def __init__(self, text: str, budget: SizeLimit, *, unique_keys: bool) -> None:
        super().__init__(text)
        self._unique_keys = unique_keys
        self._budget = budget
        self._sizes: dict[int, int] = {}
        self._depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        before = self._budget.spent
        self._depth += 1
        check_depth(self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if self._unique_keys and isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
        if not is_alias:
            self._budget.spend(1 + (len(node.value) // CHARACTERS_PER_VALUE if node else 0))
            self._sizes[id(node)] = self._budget.spent - before
        elif id(node) in self._sizes:
            self._budget.spend(self._sizes[id(node)])
        else:
            raise InputError("an alias is used inside its own anchor; remove it")
        return node


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            raise InputError(f"line {key.start_mark.line + 1} gives {repr_short(key.value)} again; join the two")
        seen.add(key.value)


def parse(text: str, budget: SizeLimit, *, unique_keys: bool = False) -> Any:
    """Of two equal keys the later one wins, as in milabench, unless they must be unique."""
    try:
        loader = _BoundedLoader(text, budget, unique_keys=unique_keys)
        node = loader.get_single_node()
        return None if node is None else _value(loader, node, ())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        if mark and text[mark.index : mark.index + 1] == "\t":
            raise InputError(f"there is a tab{where}, which YAML does not allow; use spaces") from None
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(
            f"not valid YAML{where} ({cause}); correct the indentation, quotes or brackets there"
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError("it holds characters that YAML does not allow; save it as plain UTF-8 text") from None


def _value(loader: yaml.SafeLoader, node: yaml.Node, path: tuple[str, ...]) -> Any:
    check_depth(len(path))
    if isinstance(node, yaml.MappingNode) and node.tag in (_CORE + "map", "!expand-dot"):
        return _mapping(loader, node, path)
    if isinstance(node, yaml.SequenceNode) and node.tag == _CORE + "seq":
        return [_value(loader, item, (*path, str(index))) for index, item in enumerate(node.value)]
    with error_context(f"line {node.start_mark.line + 1}" + (f", {repr_short('.'.join(path))}" if path else "")):
        if node.tag == "!delete":
            raise InputError("!delete has no key to remove here; put it after a key, outside any list")
        if isinstance(node, yaml.ScalarNode) and node.tag in _TEXT_TAGS:
            return _text(node.value)
        if isinstance(node, yaml.ScalarNode) and node.tag in _TYPED_TAGS:
            return _typed(loader, node)
        raise InputError(f"the tag {repr_short(node.tag.replace(_CORE, '!!'))} means nothing here; remove it")


def _mapping(loader: yaml.SafeLoader, node: yaml.MappingNode, path: tuple[str, ...]) -> Tree:
    loader.flatten_mapping(node)
    mapping: Tree = {}
    for key_node, value_node in node.value:
        with error_context(f"line {key_node.start_mark.line + 1}"):
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError("a key is a list or a mapping; quote it if it is meant as text")
            # Keys stay as they were typed: YAML 1.1 would turn `on` and `2024` into values that JSON cannot key on.
            key = _text(key_node.value)
        keys = key.split(".") if node.tag == "!expand-dot" else [key]
        deletes = value_node.tag == "!delete" and not any(part.isdecimal() for part in path[1:])
        value = Marker.DELETE if deletes else _value(loader, value_node, (*path, *keys))
        _put(mapping, keys, value)
    return mapping


def _put(mapping: Tree, keys: list[str], value: Any) -> None:
    """Unlike `merge`, this keeps `!delete` for the layering to act on."""
    check_depth(len(keys))
    for key in keys[:-1]:
        if not isinstance(mapping.get(key), dict):
            mapping[key] = {}
        mapping = mapping[key]
    mapping[keys[-1]] = value


def _text(text: str) -> str:
    try:
        # JSON writes a character beyond the first plane as two escapes, which PyYAML leaves apart.
        joined = text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise InputError("an escape gives half a character; remove it") from None
    if "\0" in joined:
        raise InputError("an escape gives a null character, which no program can be passed; remove it")
    return joined


def _typed(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> Any:
    unusable = InputError(
        f"{repr_short(node.value)} is not a usable value; write an ordinary number, or quote it as text"
    )
    if len(node.value) > 100:
        raise unusable
    try:
        value = loader.construct_object(node)
    except (ValueError, LookupError):
        raise unusable from None
    if (isinstance(value, float) and not math.isfinite(value)) or (isinstance(value, int) and abs(value) >= 2**63):
        raise unusable
    return value
