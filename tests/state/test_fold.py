from hypothesis import given
from hypothesis import strategies as st
from msgspec.msgpack import encode

from tests.stories import START, arrivals, folded, sources
from workbench.analysis.report import build_report
from workbench.protocol.events import Alert, Gpu, Job, Log, Node


@given(st.integers(0, 10**6))
def test_how_sources_interleave_changes_nothing(seed):
    lists = sources(seed)
    in_turn = folded(event for source in lists for event in source)
    shuffled = folded(event for batch in arrivals(seed, lists) for event in batch)
    assert shuffled == in_turn
    assert build_report(shuffled) == build_report(in_turn)


def test_memory_does_not_grow_with_time():
    def after(seconds):
        return folded(
            event
            for t in range(seconds)
            for event in (
                Gpu(time=START + t, node="a", gpu=0, status="ok", util_pct=1.0, job="j", bench="b"),
                Log(time=START + t, node="a", message="x"),
                Alert(time=START + t, node="a", message="x"),
            )
        )

    assert len(encode(after(20_000))) < 1.01 * len(encode(after(2_000)))


def test_a_nodes_own_outcome_beats_our_guess_in_either_order():
    guess = Job(time=START + 9, node="a", job="j", status="failed")
    own = Job(time=START + 5, node="a", job="j", status="ok", seq=7)
    for order in ([guess, own], [own, guess]):
        assert folded(order).bench_jobs[""].jobs["j"]["a"].status == "ok"


def test_a_node_that_was_down_goes_by_its_name_once_it_answers():
    down = Node(time=START, node="h:1", status="down", address="h:1")
    assert list(folded([down]).known_nodes()) == ["h:1"]
    up = Node(time=START + 1, node="gpu-1", status="up", address="h:1", boot="b")
    assert list(folded([down, up]).known_nodes()) == ["gpu-1"]
