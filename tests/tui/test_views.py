import asyncio
import re

import pytest
from msgspec.structs import replace

from tests.analysis.test_comparison import run as story
from tests.analysis.test_findings import pairwise, samples
from tests.harness import ROOT
from tests.stories import START, folded, job, metric_job, opening, sources
from tests.tui.fleets import delivery, fleet, watch
from tests.tui.screens import as_text, screens
from workbench.analysis.compare.baseline import Baseline
from workbench.protocol.events import Alert, Diagnostics, Gpu, Host, Log, Node, Port
from workbench.recording.blocks import blocks_of
from workbench.recording.files import open_recording
from workbench.session.replay.playback import Playback
from workbench.session.replay.timeline import Timeline
from workbench.tui.glyphs import sparkline
from workbench.tui.palette import DARK, palette_of
from workbench.tui.replay_app import ReplayApp

VIEWS = "1234567890pJ"


@pytest.fixture(scope="module")
def sample():
    return open_recording(ROOT / "recordings" / "sample-quick-cpu.parquet")


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_each_view_shows_its_part_of_a_real_run(sample, size):
    expected = [
        r"quick finished.*AMD EPYC.*utilization",
        r"torch +2\.14\.1",
        r"resnet50 +✓ ok +9\.09.*3\.5%.*62\.1%.*6\.42.*NOT COMPARABLE.*Score: the weighted.*NOT COMPARABLE: the work",
        r"Ticks/s against B.*64 +155\.1.*tick: one training step.*B: the batch size",
        r"all_reduce +gloo +2.*0\.897 GB/s.*busbw, GB/s.*1 KiB.*busbw: bus bandwidth",
        r"allreduce ok.*quick finished",
        r"compute_bound.*Try: That step still gave 2.2×",
        r"No mimic results",
        r"resnet.* bert.*vm:0 +9\.09 +3\.09.*plain figure: no reference and no peer",
        r"No metrics",
        r"No node has a GPU",
        r"No GPU has run a job",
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
    assert len(re.findall(r"\d +90%.* – +321 W.*60°C", seen[0])) == 8
    assert seen[0].count("Big GPU") == 1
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
        *metric_job(nasty, nasty, [1, 2], nodes=(nasty,), gpu=1, unit=nasty),
        Gpu(
            time=START,
            node=nasty,
            gpu=0,
            status="ok",
            process_ids=(1,),
            process_users=(nasty,),
            process_jobs=(nasty,),
            util_pct=9.0,
        ),
    ]
    seen = screens(blocks_of(events), *VIEWS, size=(160, 50))
    assert all("[b]x[/]" in screen and "\x1b" not in screen for screen in seen)
    assert "[/nope] [b]x[/]" in seen[5]
    assert "[@click=app.quit]y" in seen[5]


def test_a_silent_node_shows_its_age():
    events = [*fleet(1), Host(time=START, node="n1"), Node(time=START + 12, node="n1", status="stale")]
    assert re.search("1 node silent.*stale 0:12", screens(blocks_of(events), "1")[0], re.DOTALL)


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
    assert re.search(r"n37✗( +90){5} +✗", whole)
    assert "1 GPU not answering" in whole
    assert set(re.findall(r"\b(n\d+)✗? +90", filtered)) == {"n3", *(f"n3{digit}" for digit in range(10))}
    assert cleared == whole


def test_a_finding_marks_its_gpu_and_the_timeline_and_enter_goes_there():
    hot = {"throttle_reasons": ("hw_thermal",), "temp_c": 91.0}
    events = [*samples(30, {}), *samples(30, hot, first=30), *samples(5, {}, first=60)]
    overview, listed, there = screens(blocks_of(events), "1", "7", "enter", size=(100, 30))
    assert re.search(r"✗ FAIL.*a +fix +thermal_throttle.*1 .*✗ thermal_throttle", overview, re.DOTALL)
    assert "▲" in overview.splitlines()[-2]
    assert re.search(r"a +fix +thermal_throttle +GPU 1.*03:00:30 to 03:00:59", listed, re.DOTALL)
    assert re.search(r"GPU 1 ─.*─ Temperature.*finding +thermal_throttle.*91°C.*‖ Jan 15 03:00:40", there, re.DOTALL)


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


def test_a_pass_says_what_was_not_checked(sample):
    overview, findings = screens(sample, "1", "7")
    assert re.match(r" ✓ PASS +1 of 1 pass · not checked: kernel log", overview)
    assert re.search("Pass: vm.*Not checked on vm: kernel log", findings, re.DOTALL)


def test_a_run_has_no_pass_until_it_ends(sample):
    assert re.match(" ✓ PASS  in all: 1 of 1 pass +here: ▶ SO FAR", screens(sample, "g 2 0 enter", "2")[1])


def test_every_view_opens_with_the_verdict_and_errors_are_told_from_warnings():
    seen = screens(blocks_of(delivery()), "g 2 8 enter", *VIEWS, size=(160, 50))
    assert all(screen.startswith(" ✗ FAIL  in all: 0 of 8 nodes pass, 8 failed") for screen in seen)  # it is cut short
    rows = re.findall(r"([✗!]) (n\d) .*?(replace|retest) +(\w+)", seen[0])
    assert rows == [
        ("✗", "n2", "replace", "slow_gpu"),
        ("✗", "n3", "replace", "wrong_results"),
        ("✗", "n4", "retest", "job_failed"),
        ("!", "n5", "retest", "slow_gpu"),
    ]


def test_a_large_fleet_has_the_check_records_of_whichever_node_is_in_sight():
    _, first, other = screens(blocks_of(fleet(40)), "2 x", "", "x pagedown x")
    assert all(re.search(r"gpu_answers +✓ ok", screen) for screen in (first, other))
    assert re.search(r"^ n2 ", other, re.MULTILINE)


def test_findings_are_grouped_by_node_and_cause():
    capped = [
        replace(event, default_power_limit_w=700.0) if event.kind == "device" else event for event in watch(seconds=20)
    ]
    capped = [replace(event, power_limit_w=250.0) if event.kind == "gpu" else event for event in capped]
    [screen] = screens(blocks_of(capped), "7", size=(160, 50))
    assert len(re.findall(r"n1 +fix +power_throttle", screen)) == 1
    assert "Likewise GPUs 1-7" in screen


def test_the_hardware_view_fills_in_with_the_worst_first():
    opened, early, by_gpu, by_name, node = screens(
        blocks_of(delivery()), "g 2 8 enter", "g 5 enter", "g 2 8 enter n", "n o", "o enter", size=(100, 30)
    )
    assert re.findall(r"│.[✗! ] (n\d) ", opened)[:4] == ["n2", "n3", "n4", "n5"]
    assert re.search(r"gemm +memory +bert +serve", opened)
    assert re.search(r"n2 +99% +6[01]%✗ +~99% +· +replace +slow_gpu", opened)
    assert re.search(r"n3 +99% +wrong✗.*n4 +fail✗.*n5 +9[23]%!", opened, re.DOTALL)
    assert re.search(r"6[01]%  memory memory_gb_s on GPU 5: 9\d\d\.\d GB/s, reference 1,610", opened)
    assert re.search(r"n1 +99% +· +· +·", early)
    assert re.findall(r"│.[✗! ] (n\d:\d) ", by_gpu)[:4] == ["n2:5", "n3:2", "n4:0", "n5:1"]
    assert re.findall(r"│.[✗! ] (n\d) ", by_name) == [f"n{number}" for number in range(1, 9)]
    assert re.search("n2 .*GPU 5✗", node)


def test_a_metric_of_any_name_gets_a_table_and_a_chart_that_names_its_outlier():
    events = opening({"serve": 0.0})
    for gpu, seconds in enumerate((0.2, 0.2, 0.5, 0.2)):
        events += metric_job("serve", "wait", [seconds] * 5, gpu=gpu, unit="s", higher_is_better=False)
    overview, metrics = screens(blocks_of(events), "1", "0", size=(160, 50))
    assert re.search(r"serve +wait +s +lower +0\.200 +0\.500 +a:2", metrics)
    for screen in (overview, metrics):
        assert re.search(r"serve: wait, s.*● others  ● a:2", screen, re.DOTALL)


def test_a_watch_shows_the_fleet_and_other_peoples_jobs():
    [screen] = screens(blocks_of(watch()), "1")
    assert re.search(r"6 of 8.*3\.6 kW.*62 °C.*2 idle", screen, re.DOTALL)
    assert len(re.findall(r"60/80 GiB .* ana +4711 +python", screen)) == 4
    assert len(re.findall(r"71/80 GiB .* bo +982 +vllm", screen)) == 2
    assert screen.splitlines()[1].startswith(" 1 Overview  2 Node  6 Events  7 Findings  p Processes ")


def test_processes_are_sorted_and_filtered():
    listed, largest, own, opened = screens(blocks_of(watch(2, 3)), "p", "o", "slash 4 7 1 1 enter", "down enter")
    assert re.search(r"12 processes.*n1 +0 +\d+% +ana +4711 +5000 +60 GiB +2h 05m +python", listed, re.DOTALL)
    assert re.findall("ana|bo ", largest) == ["bo "] * 4 + ["ana"] * 8
    assert re.findall("ana|bo ", own) == ["ana"] * 8
    assert re.search(r"GPU 1 ─.*ana: python", opened, re.DOTALL)


def test_a_watch_shows_local_time_and_a_key_gives_elapsed_time():
    steps = "1", "g 0 3 colon 0 0 colon 2 0 enter", "w", "g 1 7 colon 5 2 colon 5 0 enter"
    local, sought, elapsed, refused = screens(blocks_of(watch(hot_from=10)), *steps, size=(160, 50))
    assert re.search(r"03:00:10 to 03:00:59.*03:00:20 +03:00:30.*‖ Jan 15 03:00:59", local, re.DOTALL)
    assert "‖ Jan 15 03:00:20" in sought
    assert "03:00" not in elapsed
    assert re.search(r"now .*0:10 to 0:59.*‖ 0:20", elapsed, re.DOTALL)
    assert "‖ 0:20" in refused


def test_the_heat_map_marks_no_gpu_that_has_no_finding():
    [screen] = screens(blocks_of(fleet(64, util_pct=0.0)), "1", size=(160, 50))
    assert re.search(r"n37 ( +90){5} +0 +90", screen)
    assert not re.search("[!✗]", screen)


def test_a_hot_gpus_sparkline_turns_red():
    palette = palette_of(DARK)
    line = sparkline([60, 60, 93, 93], 2, 25, 90, palette.temperature)
    assert [span.style for span in line.spans] == [palette.good, palette.bad]


def test_a_mark_on_the_timeline_leaves_the_name_whole():
    hot = {"throttle_reasons": ("hw_thermal",)}
    events = [*opening({"resnet50": 1.0}), *job("resnet50", [1] * 59), *samples(3, {}), *samples(50, hot, first=3)]
    assert re.search("▲ *resnet50", screens(blocks_of(events), "1")[0].splitlines()[-2])


def test_the_node_view_has_a_chart_for_each_link_and_every_diagnostic():
    traffic = {"nvlink_rx_bytes_s": 1e9, "pcie_rx_bytes_s": 1e9, "sm_active_pct": 50.0}
    events = [replace(event, **traffic) if event.kind == "gpu" else event for event in watch(seconds=5)]
    events = [replace(event, rdma_rx_bytes_s=1e9) if event.kind == "host" else event for event in events]
    place = {"time": START + 4, "node": "n1"}
    events += [
        Diagnostics(gpu=0, remapped_corrected=3, nvlinks_up=18, fabric="ok", temp_margin_c=46.0, **place),
        Port(port="mlx5_0:1", status="up", link_gbit=400.0, symbol_errors=7, **place),
    ]
    [large] = screens(blocks_of(events), "2", size=(160, 50))
    small = "".join(screens(blocks_of(events), "2", *"cccc"))
    for screen in (large, small):
        assert all(f"─ {title}" in screen for title in ("NVLink, B/s", "PCIe, B/s", "RDMA", "SM activity"))
    assert re.search("3 corrected.*18 up.*46°C.*fabric +ok.*mlx5_0:1 up, 400 Gbit/s.*7 symbol", large, re.DOTALL)
    assert "None" not in large


def test_an_imported_sweep_opens_on_its_own_view():
    events = [
        replace(event, source="nccl-tests") if event.kind == "run" else event
        for event in pairwise("ab", lambda _: False)
    ]
    events.append(replace(events[0], status="finished", time=events[-1].time))
    assert re.search("Sweeps.*all_reduce", screens(blocks_of(events), "", "", at_end=False)[1], re.DOTALL)


def test_the_mimic_chart_has_the_run_with_no_limit():
    charts, step = screens(open_recording(ROOT / "recordings" / "sample-mimic-links.parquet"), "8", "c")
    assert len(re.findall(r"1 Gbit/s +no limit", charts)) == 2
    assert re.search("One step.*mimic: a training step", step, re.DOTALL)


def test_a_view_that_is_loading_shows_its_progress_and_no_verdict():
    timeline = Timeline(blocks_of(delivery()))
    timeline.is_being_read, timeline.share_read = True, 0.5
    playback = Playback(timeline, live=False)
    playback.playing = False

    async def drive():
        app, seen = ReplayApp(playback, "x.parquet", None), []
        async with app.run_test() as pilot:
            for key in ("greater_than_sign", "end", "7", "1"):
                await pilot.press(key)
                app.request_snapshot(wait_s=60)
                app.paint()
                await pilot.pause()
                seen.append(as_text(app))
        return seen

    before, *loading = asyncio.run(drive())
    assert re.match(" READING 50%  no verdict on the whole yet +here: ✗ FAIL", before)
    for screen in loading:
        assert re.match(r" LOADING 35% +━+─+ · no verdict yet.*Loading, 35%", screen, re.DOTALL)
        assert not re.search("FAIL|PASS|[Pp]ass|No findings", screen)


def test_a_gpu_that_has_just_stopped_answering_takes_the_green_away():
    events = [*watch(seconds=5), Gpu(time=START + 5, node="n1", gpu=2, status="stalled", stalled_s=2.0)]
    events += [replace(event, time=START + 9) for event in watch(seconds=1) if event.kind == "gpu"]
    during, after = screens(blocks_of(events), "w g 6 enter", "end")
    assert "here: ! CHECK" in during.splitlines()[0]
    assert after.startswith(" ✓ PASS")


def test_a_problem_that_counts_in_no_verdict_is_listed_and_takes_the_green_away():
    [screen] = screens(blocks_of([*watch(seconds=2), Alert(time=START + 1, message="The disk is full.")]), "7")
    assert re.match(" ! CHECK .*1 problem in Findings.*Problem: The disk is full", screen, re.DOTALL)
