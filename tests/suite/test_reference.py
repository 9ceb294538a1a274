"""The answers of milabench's own code."""

import json

from workbench.suite.loading import load_suite


def test_ao476_resolves_as_in_milabench(reference):
    expected = json.loads((reference / "AO_476.resolved.json").read_text())
    suite = load_suite(str(reference / "AO_476.yaml"))
    assert [(entry.name, entry.config) for entry in suite.entries] == list(expected.items())
    assert sum(entry.weight for entry in suite.entries if entry.enabled) == 45
    assert suite.warnings == ()


def test_the_pasted_suite_loads_the_same_with_a_warning(reference):
    pasted = load_suite(str(reference / "AO_476.pasted.txt"))
    assert pasted.entries == load_suite(str(reference / "AO_476.yaml")).entries
    assert len(pasted.warnings) == 1


def test_selection_is_milabenchs(reference):
    for case in json.loads((reference / "AO_476.selection.json").read_text()):
        suite = load_suite(
            str(reference / "AO_476.yaml"), select=case["select"], exclude=case["exclude"], strict_selection=False
        )
        assert [entry.name for entry in suite.entries if entry.selected] == case["result"], case


def test_edge_cases_match_a_version_or_name_the_entry(reference, tmp_path, configs, refusal):
    for name, case in json.loads((reference / "edge_cases.json").read_text()).items():
        (tmp_path / "inc.yaml").write_text(case.get("inc.yaml", ""))
        answers = [case[version] for version in ("v0.0.7", "HEAD") if "error" not in case[version]]
        if name == "null_tags_with_inherits":
            assert configs(case["yaml"]) == {"b": {"tags": ["p"]}}
        elif name == "matrix":  # milabench gives every result the last combination
            expected = {key: {**job, "matrix": {"a": int(key[2]), "c": key[4]}} for key, job in case["HEAD"].items()}
            assert list(configs(case["yaml"]).items()) == list(expected.items())
        elif name == "inherits_cycle" or not answers:
            assert 'entry "' in refusal(case["yaml"]), name
        else:
            assert configs(case["yaml"]) in answers, name
