"""These nodes are only parsed."""

import warnings

import pytest

from tests.harness import shared
from workbench.fleet.node_files import parse_nodes
from workbench.protocol.errors import InputError

SYSTEM = "system:\n  nodes:\n  - {name: a, ip: 192.0.2.7, user: me, port: 8123}\n  - {name: b, ip: 192.0.2.8}\n"
INVENTORY = (
    "; lab\n[gpu]\na ansible_host=192.0.2.7\nb[1:2] ansible_user=you\n[all:children]\ngpu\n[gpu:vars]\nansible_user=me"
)


def parsed(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return parse_nodes(f"@{path}"), " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("text", "labels", "warning"),
    [
        ("a:4\nb:4 ifhn=x\nlogin:7601", ["a", "b", "login:7601"], "line 1: a:4 is taken for 4 MPI slots"),
        ("a:443", ["a:443"], "taken for a port"),
        ("a 4\nb,4\nc 4 all.q@c UNDEFINED", ["a", "b", "c"], ""),
        ("a slots = 4 max-slots=8\nb max_slots=2\na", ["a", "b"], ""),
        ("rank 0=a slot=1:0-2\nrank 1=b slot=0", ["a", "b"], ""),
        ("127.0.0.1 localhost\n192.0.2.7 a a.lab\nb,192.0.2.8", ["192.0.2.7", "192.0.2.8"], "taken for one node"),
        ("192.0.2.7 192.0.2.8\na b", ["192.0.2.7", "192.0.2.8", "a", "b"], ""),
        ("HOSTNAMES\na", ["a"], "heading"),
        ("me@a[1-2]:7601", ["me@a1:7601", "me@a2:7601"], ""),
        (SYSTEM, ["me@192.0.2.7", "192.0.2.8"], ""),
        (SYSTEM.replace("port: 8123", "sshport: 2222"), ["me@192.0.2.7", "192.0.2.8"], "ssh port 2222"),
        (INVENTORY, ["me@192.0.2.7", "you@b1", "you@b2"], ""),
    ],
)
def test_other_programs_node_files(tmp_path, text, labels, warning):
    (tmp_path / "hosts").write_text(text)
    nodes, warned = parsed(tmp_path / "hosts")
    assert [node.label for node in nodes] == labels
    assert warning in warned
    assert bool(warning) == bool(warned)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a\n8\n", "line 2: '8' is a number"), ("all:\n  hosts:\n    a:\n", "it is YAML"), ("-oX@a", "not an address")],
)
def test_a_refusal_names_the_line_or_the_format(tmp_path, text, cause):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(InputError, match=cause):
        parsed(tmp_path / "hosts")


def test_the_reference_files_each_name_two_nodes():
    files = sorted([*shared("cases").glob("13*"), *shared("cases").glob("19*")])
    assert len(files) == 7
    for path in files:
        assert [(node.name or node.host, node.port) for node in parsed(path)[0]] == [("node-a", 7600), ("node-b", 7600)]
