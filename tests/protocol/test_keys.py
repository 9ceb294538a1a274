import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from workbench.protocol.errors import InputError
from workbench.protocol.keys import ClusterKey, create_key, read_key

LINE = "workbench-key-1 " + bytes(range(32)).hex() + "\n"


def test_a_key_of_format_1_gives_the_same_pairs_forever():
    key = ClusterKey.parse(LINE, "it")
    assert (key.agent.public, key.workbench.public) == (
        b":a]HworjICA.1-q*G*K-XQs7#H[+0fV6sD[N9@x2",
        b"/<c/fSGDI.isWHJ2dZyY&eOk2piYu>viF&i/v2d*",
    )


def test_many_agents_on_one_home_agree_on_one_private_key(tmp_path):
    path = tmp_path / "new" / "cluster.key"
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda _: (create_key(path), read_key(path)), range(16)))
    assert sum(made for made, _ in results) == 1
    assert len({key for _, key in results}) == 1
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_survives_a_windows_editor(tmp_path, encoding):
    (tmp_path / "key").write_text(LINE, encoding=encoding, newline="\r\n")
    assert read_key(tmp_path / "key").line == LINE


@pytest.mark.parametrize(
    ("text", "cause"), [("", "not a whole"), (LINE[:40], "not a whole"), ("workbench-key-2 x", "upgrade")]
)
def test_a_bad_key_says_what_is_wrong(text, cause):
    with pytest.raises(InputError, match=cause):
        ClusterKey.parse(text, "it")
