"""Files as people save them load the same, and every other gets one sentence."""

import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from workbench.protocol.errors import InputError
from workbench.suite.loading import load_suite
from workbench.suite.planning import plan, unmet_requirement
from workbench.suite.settings import KNOWN_KEYS

PLAIN = "café:\n  definition: ticks\n  weight: 2\n"


@pytest.mark.parametrize(
    "saved",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(" ", "\xa0"),
        "Our suite\n\n" + PLAIN,
        "```yaml\n" + PLAIN + "```\n",
        json.dumps(yaml.safe_load(PLAIN)),
    ],
)
def test_a_file_loads_the_same_however_it_was_saved(load, saved):
    assert load(saved).entries == load(PLAIN).entries


def doubling(template, first):
    return "\n".join([first, *(template.replace("N", f"n{n + 1}").replace("P", f"n{n}") for n in range(28))])


FAULTS = {
    "empty": ("", "holds no benchmarks"),
    "prose": ("just some words", "holds no benchmarks"),
    "templates only": ("_a: {}", "holds no benchmarks"),
    "binary": (b"PAR1\x00\xff\x81", "not a text file"),
    "broken": ("Title\na:\n  b: [1\n  c: 2", "line 4"),
    "tab": ("a:\n\tb: 1", "a tab at line 2"),
    "scalar entry": ("a: 1", 'entry "a": it is 1, not a mapping'),
    "list as key": ("a: {[1]: 2}", "a key is a list"),
    "python tag": ("a: {b: !!python/name:os.getcwd ''}", "means nothing here"),
    "bad int": ("a: {b: !!int x}", "not a usable value"),
    "nan": ("a: {weight: .nan}", '"a.weight"'),
    "nan text": ("a: {weight: 'nan'}", "0 or more"),
    "negative": ("a: {weight: -1}", 'entry "a": weight is -1'),
    "date": ("a: {weight: 2024-01-01}", "0 or more"),
    "surrogate": ('a: {b: "\\ud800"}', "half a character"),
    "null byte": ('a: {b: "\\0"}', "null character"),
    "delete in list": ("a: {b: [{c: !delete }]}", "no key to remove"),
    "enabled": ("a: {enabled: maybe}", "true or false"),
    "parent": ("base: {}\na: {inherits: bsae}", 'nearest is "base"'),
    "cycle": ("a: {inherits: b}\nb: {inherits: a}", "cycle"),
    "null over mapping": ("_p: {argv: {--a: 1}}\na: {inherits: _p, argv: }", "argv is a mapping"),
    "mapping over list": ("_p: {l: [1]}\na: {inherits: _p, l: {x: 1}}", "append"),
    "false": ("a: {argv: {--x: false}}", "use null"),
    "shell line": ("a: {command: python train.py}", "give a list"),
    "reference": ("a: {size: 1, b: '${szie}'}", 'nearest is "size"'),
    "reference cycle": ("a: {b: '${c}', c: 'x${b}'}", "leads back to itself"),
    "same names": ("a: {matrix: {x: [1, 2]}, job: {name: j}}", "two entries"),
    "code": ("a: {requires_capabilities: ['__import__(\"os\")']}", "not understood"),
    "voir": ("a: {voir: {options: {stpo: 1}}}", 'nearest is "stop"'),
    "interval": ("a: {voir: {options: {interval: 0s}}}", "a time such as"),
    "cpu weight": ("a: {on_cpu: {weight: 9}}", "not a key of on_cpu"),
    "include cycle": ("include: suite.yaml", "includes itself"),
    "include missing": ("include: nowhere.yaml", "cannot be read"),
    "include folder": ("include: .", "is a folder"),
    "size": ("#" * (2**20 + 1), "over 1 MiB"),
    "nesting": ("a: " + "[" * 100_000, "deep"),
    "own anchor": ("a: &a {b: *a}", "own anchor"),
    "alias bomb": (doubling("N: &N {a: *P, b: *P}", "n0: &n0 {}"), "expands"),
    "merge bomb": (doubling("N: &N {<<: [*P, *P]}", "n0: &n0 {a: 1}"), "expands"),
    "reference bomb": (doubling("  N: '${P}${P}'", "a:\n  n0: " + "x" * 10_000), "expands"),
    "matrix bomb": (json.dumps({"a": {"matrix": dict.fromkeys("abcdefgh", [1] * 99), "job": {"name": "x"}}}), "combin"),
}


@pytest.mark.parametrize(("text", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named(refusal, text, cause):
    assert cause in refusal(text)


@pytest.mark.parametrize("name", ["quik", "", "a\0b", "\udcff", "x" * 5000])
def test_a_missing_suite_lists_the_bundled_ones(name):
    with pytest.raises(InputError, match="quick") as caught:
        load_suite(name)
    assert str(caught.value).encode()


WORDS = st.sampled_from(
    [
        *KNOWN_KEYS,
        *("a", "b", "_defaults", "*", "name", "append", "options", "stop", "interval", "method", "n", "git", "all", ""),
        *("ticks", "collectives", "torchvision", "--model", "--ticks", "--maxbytes", "--", "${a}", "${..}", "{a}", "."),
    ]
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.dates() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
ENTRIES = st.builds(
    lambda definition, keys: {"definition": definition, **keys},
    st.sampled_from(["ticks", "collectives", "torchvision", "other"]),
    st.dictionaries(st.sampled_from(KNOWN_KEYS), VALUES, max_size=2),
)
OVERRIDES = st.builds(
    lambda keys, value: f"a.{'.'.join(keys)}={json.dumps(value, default=str)}", st.lists(WORDS, max_size=2), VALUES
)


@settings(max_examples=200, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(first=ENTRIES, others=st.dictionaries(WORDS, ENTRIES, max_size=1), overrides=st.lists(OVERRIDES, max_size=1))
def test_a_mangled_suite_raises_only_input_errors(load, first, others, overrides):
    try:
        for entry in load(yaml.safe_dump({"a": first, **others}), overrides=overrides).entries:
            assert json.loads(json.dumps(entry.config, allow_nan=False)) == entry.config
            unmet_requirement(entry.config, nodes=1, gpus=0)
            plan(entry.name, entry.config, on_cpu=True, smoke=True)
    except InputError as error:
        assert str(error).encode()
