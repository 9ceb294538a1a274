import re

import pytest
from msgspec.structs import replace

from tests.analysis.test_comparison import run as story
from tests.analysis.test_findings import pairwise, samples
from tests.harness import ROOT
from tests.stories import START, folded, job, opening, sources
from tests.tui.screens import screens
from workbench.analysis.compare.baseline import Baseline
from workbench.protocol.events import Alert, Device, Gpu, Host, Log, Node
from workbench.recording.blocks import blocks_of
from workbench.recording.files import open_recording

VIEWS = "12345678"


@pytest.fixture(scope="module")
def sample():
    return open_recording(ROOT / "recordings" / "sample-quick-cpu.parquet")


def fleet(nodes, **odd_one):
    return [
        event
        for node in range(1, nodes + 1)
        for gpu in range(8)
        for place in [{"time": START, "node": f"n{node}", "gpu": gpu, "simulated": True}]
        for reading in [
            {"status": "ok", "util_pct": 90.0, "temp_c": 60.0} | (odd_one if (node, gpu) == (37, 5) else {})
        ]
        for event in (Device(model="Big GPU", **place), Gpu(power_w=321.0, **reading, **place))
    ]


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_each_view_shows_its_part_of_a_real_run(sample, size):
    expected = [
        r"quick finished.*AMD EPYC.*utilization",
        r"torch +2\.14\.1",
        r"resnet50 +✓ ok +9\.09.*3\.5%.*62\.1%.*6\.42.*NOT COMPARABLE",
        r"Ticks/s against B.*64 +155\.1",
        r"all_reduce +2.*0\.897 GB/s.*Bus bandwidth.*1 KiB",
        r"allreduce ok.*quick finished",
        r"compute_bound.*Try: That step still gave 2.2×",
        r"No mimic results",
    ]
    for pattern, screen in zip(expected, screens(sample, *VIEWS, size=size), strict=True):
        assert re.search(pattern, screen, re.DOTALL), screen


@pytest.mark.parametrize("size", [(20, 6), (61, 17), (240, 70)])
def test_every_view_draws_at_any_size(size):
    events = [event for source in sources(5) for event in source]
    seen = screens(blocks_of(events), *VIEWS, "t", size=size)
    assert all("REPLAY" in screen for screen in seen)
    bodies = ["".join(screen.splitlines()[2:-2]) for screen in seen]
    assert all(re.search(r"\w", body) for body in bodies), bodies


def test_the_time_keys(sample):
    steps = ("home", "right", "full_stop", "right_square_bracket", "g 0 colon 5 0 enter", "plus plus l")
    timelines = [screen.splitlines()[-2] for screen in screens(sample, *steps)]
    assert [line.split()[1] for line in timelines[:5]] == ["0:00", "0:10", "0:11", "0:19", "0:50"]
    assert re.search("resnet50.*bert.*ticks", timelines[0])
    assert "4× loop" in timelines[5]


def test_a_gpu_shows_its_readings_and_simulation_is_marked_in_every_view():
    seen = screens(blocks_of(fleet(1)), *VIEWS)
    assert len(re.findall(r"\d  Big GPU +90%.* – +321 W +60°C", seen[0])) == 8
    assert all("SIMULATED" in screen for screen in seen)
    assert "No ticks sweep" in seen[3]


def test_names_and_logs_stay_text():
    nasty = "[b]x[/]\x1b[2J"
    events = [
        *opening({nasty: 1.0}, [nasty]),
        Host(time=START, node=nasty),
        *job(nasty, [1, 2], nodes=(nasty,)),
        Log(time=START + 3, node=nasty, message=f"[/nope] {nasty}"),
        Alert(time=START + 3, node=nasty, message="[@click=app.quit]y"),
    ]
    seen = screens(blocks_of(events), *VIEWS, size=(160, 50))
    assert all("[b]x[/]" in screen and "\x1b" not in screen for screen in seen)
    assert "[/nope] [b]x[/]" in seen[5]
    assert "[@click=app.quit]y" in seen[5]


def test_a_silent_node_shows_its_age():
    events = [*fleet(1), Host(time=START, node="n1"), Node(time=START + 12, node="n1", status="stale")]
    assert re.search("1 node away.*stale 0:12", screens(blocks_of(events), "1")[0], re.DOTALL)


@pytest.mark.parametrize("nodes", [64, 1024])
def test_the_heat_map_leads_to_the_worst_gpu(nodes):
    by_name, worst, opened = screens(blocks_of(fleet(nodes, temp_c=91.0)), "m m", "o", "enter")
    assert re.search(r"Temperature, by name.*\bn?1 .*\bn?2 .*max 91°C", by_name, re.DOTALL)
    assert "n37 GPU 5: 91°C" in worst
    assert re.search("n37.*GPU 5.*91°C", opened, re.DOTALL)


def test_the_heat_map_marks_a_lost_gpu_and_filters():
    whole, filtered, cleared = screens(
        blocks_of(fleet(64, status="lost")), "1", "slash n 3 enter", "escape", size=(160, 50)
    )
    assert re.search(r"n37 ( +90){5} +✗", whole)
    assert "1 GPU out" in whole
    assert set(re.findall(r"\b(n\d+) +90", filtered)) == {"n3", *(f"n3{digit}" for digit in range(10))}
    assert cleared == whole


def test_a_finding_marks_its_gpu_and_the_timeline_and_enter_goes_there():
    hot = {"throttle_reasons": ("hw_thermal",), "temp_c": 91.0}
    events = [*samples(30, {}), *samples(30, hot, first=30), *samples(5, {}, first=60)]
    overview, listed, there = screens(blocks_of(events), "1", "7", "enter", size=(100, 30))
    assert re.search(r"1 finding.*1  ! thermal", overview, re.DOTALL)
    assert "▲" in overview.splitlines()[-2]
    assert re.search(r"thermal_throttle +a:1.*0:30 to 0:59", listed)
    assert re.search(r"GPU 1.*finding +thermal_throttle.*91°C.*‖ 0:40", there, re.DOTALL)


def test_a_baseline_is_drawn_only_where_it_did_the_same_work():
    baseline = Baseline(folded(story(spread=0, x=200)))
    assert re.search(
        r"50\.0%.*baseline 200",
        screens(blocks_of(story(spread=0, x=100)), "3", size=(160, 50), baseline=baseline)[0],
        re.DOTALL,
    )
    other = screens(blocks_of(story(options={"batch_size": 1}, x=100)), "3", size=(160, 50), baseline=baseline)[0]
    assert "no baseline: batch_size is 8 against 1" in other


def test_a_slow_pair_stands_out_in_the_matrix():
    events = [
        replace(event, busbw_gb_s=900 / event.time_us) if event.kind == "collective" else event
        for event in pairwise("abcd", lambda pair: pair == ("a", "c"))
    ]
    assert re.search(r"1 a +· +9\.00 +1\.00! +9\.00", screens(blocks_of(events), "5")[0])
