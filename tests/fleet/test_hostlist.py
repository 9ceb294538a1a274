import pytest

from workbench.fleet.node_files import parse_nodes
from workbench.protocol.errors import InputError


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ("p-[1-2],login:7601", ["p-1:7600", "p-2:7600", "login:7601"]),
        ("127.0.0.1:[7600-7601]", ["127.0.0.1:7600", "127.0.0.1:7601"]),
        ("n[08-10,3]", ["n08:7600", "n09:7600", "n10:7600", "n3:7600"]),
        ("r[1-2]n[1-2]", ["r1n1:7600", "r1n2:7600", "r2n1:7600", "r2n2:7600"]),
        ("[::1]:9, a a,", ["[::1]:9", "a:7600"]),
    ],
)
def test_lists_expand_in_order(text, addresses):
    assert list(map(str, parse_nodes(text))) == addresses


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    (tmp_path / "hosts").write_text("# rack 1\na slots=8\n\nb[1-2]  # new\n", encoding=encoding, newline="\r\n")
    assert [address.host for address in parse_nodes(f"@{tmp_path}/hosts")] == ["a", "b1", "b2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no node"),
        ("n[8-1]", "bad range"),
        ("n[1-8", "not an address"),
        ("a:70000", "not an address"),
        ("-oProxyCommand=x", "not an address"),
        ("n[1-999999999999]", "limit"),
        ("a[1-99]b[1-99]c[1-99]", "limit"),
        ("@/nowhere", "Cannot read"),
    ],
)
def test_a_bad_list_names_its_fault(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_nodes(text)
