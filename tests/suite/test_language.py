"""Layers, inheritance, matrices, references, argv and selection."""

import pytest


def test_built_in_defaults_reach_only_their_heirs_and_an_entry_is_enabled_unless_it_says_not(load):
    heir, loner = load("a: {inherits: _defaults, definition: ../x/ticks/}\nb: {definition: ticks}").entries
    assert heir.config == {
        "group": "a",
        "install_group": "a",
        "enabled": True,
        "capabilities": {"nodes": 1},
        "definition": "ticks",
        "tags": [],
        "argv_rendered": [],
    }
    assert loner.config == {"definition": "ticks", "argv_rendered": []}
    assert (loner.enabled, loner.selected, loner.weight) == (True, True, 0)


def test_a_child_merges_over_a_chain_of_later_parents(configs):
    text = """
    c: {inherits: _b, tags: [m], l: {append: [3]}, argv: {--z: 3, --x: 9, --y: null}}
    _b: {inherits: _a, tags: , l: [2], weight: 2}
    _a: {tags: [z, a], l: [1], argv: {--x: 1, --y: 2}}
    """
    (child,) = configs(text).values()
    assert (child["tags"], child["l"], child["weight"]) == (["a", "m", "z"], [2, 3], 2)
    assert child["argv_rendered"] == ["--x", "9", "--z", "3"]


def test_star_wins_and_replaces_tags(configs):
    assert configs("a: {x: 1, tags: [t]}\n'*': {x: 2, tags: [s]}") == {"a": {"x": 2, "tags": ["s"]}}


def test_includes_layer_in_order_and_delete_acts_on_layers_only(configs, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/one.yaml").write_text("include: two.yaml\na: {x: 1, tags: [old]}\nrun: {command: [t]}")
    (tmp_path / "sub/two.yaml").write_text("a: {x: 0, y: 0, z: 0}\ngone: {}\nhere: {definition: .}")
    text = "include: [sub/one.yaml]\ngone: !delete\na: {y: !delete , tags: [new]}\nb: {inherits: a, z: !delete }"
    loaded = configs(text)
    assert list(loaded) == ["a", "here", "run", "b"]
    assert loaded["a"] == loaded["b"] == {"x": 1, "z": 0, "tags": ["new"]}
    assert (loaded["run"]["cwd"], loaded["here"]["definition"]) == (str(tmp_path / "sub"), "sub")


def test_yaml_details(configs):
    text = "a: &a {x: 1, x: 2, 7: 2024-01-02, on: 1e-5}\nb: {<<: *a, x: 3}\nc: !expand-dot {p.q: 1, p.r: 2}"
    plain = {"7": "2024-01-02", "on": "1e-5"}
    assert configs(text) == {"a": {"x": 2, **plain}, "b": {"x": 3, **plain}, "c": {"p": {"q": 1, "r": 2}}}


def test_a_matrix_varies_its_first_axis_fastest_and_leaves_unknown_placeholders(configs):
    text = """
    m:
      dropped: 1
      matrix: {a: [1, 2], c: [x, y]}
      job: {name: 'b{a}{c}', argv: {--a: '{a:02}', --d: '{data}/{a}', --e: '{a.real}'}, client: {argv: ['{c}']}}
    """
    loaded = configs(text)
    assert list(loaded) == ["b1x", "b2x", "b1y", "b2y"]
    assert loaded["b2x"]["argv"] == {"--a": "02", "--d": "{data}/{a}", "--e": "{a.real}"}
    assert (loaded["b2x"]["client"], loaded["b2x"]["matrix"]) == ({"argv": ["x"]}, {"a": 2, "c": "x"})
    assert "dropped" not in loaded["b2x"]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("'${n}'", 2),
        ("'${.n}'", 2),
        ("['n = ${..n}', '${name}']", ["n = 2", "b"]),
        ("'${other.l[1]}'", 6),
        ("'${system.arch} ${dirs.data} {cpu_per_gpu}'", "cuda ${dirs.data} {cpu_per_gpu}"),
        (r"'\${HOME}'", "${HOME}"),
        ("'${oc.env:SUITE_TEST_VALUE} ${oc.env:SUITE_TEST_UNSET,else}'", "set else"),
    ],
)
def test_references_see_the_childs_values(configs, monkeypatch, written, value):
    monkeypatch.setenv("SUITE_TEST_VALUE", "set")
    assert configs(f"_p: {{n: 1, v: {written}}}\nb: {{inherits: _p, n: 2}}\nother: {{l: [5, 6]}}")["b"]["v"] == value


def test_argv_renders_in_order(configs):
    loaded = configs("a: {argv: {--t: true, --n: null, --l: [1, 2], --z: 0, --f: 1.0e-5, --: [x, y]}}\nb: {argv: [1]}")
    assert loaded["a"]["argv_rendered"] == ["--t", "--l", "1,2", "--z", "0", "--f", "1e-05", "x", "y"]
    assert loaded["b"]["argv_rendered"] == ["1"]


def test_a_bad_argv_in_an_entry_that_never_runs_does_not_stop_the_suite(configs):
    assert list(configs("a: {enabled: false, argv: {--x: false}}\nb: {definition: new, argv: {--x: false}}")) == [
        "a",
        "b",
    ]


SELECTABLE = """
a: {definition: ticks, group: g, tags: [t]}
b: {command: [x], install_group: i, tags: [t]}
off-duty: {definition: ticks, enabled: false}
bare: {tags: [t]}
"""


@pytest.mark.parametrize(
    ("select", "exclude", "names"),
    [("", "", "ab"), ("b, a", "", "ab"), ("t", "g", "b"), ("*", "i", "a"), ("ticks", "", "a"), ("off-duty", "", "")],
)
def test_selection(load, select, exclude, names):
    suite = load(SELECTABLE, select=select, exclude=exclude)
    assert [entry.name for entry in suite.entries if entry.selected] == list(names)


def test_a_term_that_matches_nothing_names_the_nearest(load, refusal):
    assert 'nearest is "off-duty"' in refusal(SELECTABLE, select="off*")
    assert '--exclude "tick"' in refusal(SELECTABLE, exclude="tick")
    assert "matches no benchmark" in load(SELECTABLE, select="off*", strict_selection=False).warnings[0]


def test_likely_mistakes_are_warned_of(load):
    warnings = "\n".join(
        load(SELECTABLE + "c: {command: [x], wieght: 2}\nd: {definition: Ticks}", select="off-duty").warnings
    )
    assert "--set off-duty.enabled=true" in warnings
    assert "meant as ticks" in warnings
    assert "bare has neither" in warnings
    assert 'meant as "weight"' in warnings
