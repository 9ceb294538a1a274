"""A whole night on the screens: its verdict from the start, its jobs, and charts that zoom."""

import re

import pytest
from msgspec.structs import replace

from tests.analysis.test_findings import pairwise
from tests.job_stories import bad_night, night, owned_by
from tests.stories import START, job, metric_job, opening
from tests.tui.screens import screens
from workbench.recording.blocks import blocks_of
from workbench.recording.files import open_recording
from workbench.recording.parquet import write_batches
from workbench.session.replay.chart_readings import ChartReadings
from workbench.tui.widgets.chart import Chart


@pytest.fixture(scope="module")
def bad():
    return blocks_of(bad_night(every=30, gpus=4))


def test_a_replay_opens_on_the_whole_nights_verdict_and_findings(bad):
    overview, listed, there = screens(bad, "1", "7", "g 0 3 colon 1 0 enter", at_end=False, size=(100, 30))
    assert re.match(r" ✗ FAIL  in all: 2 of 3 nodes pass, 1 failed.*at 22:00:00: ✓ PASS", overview)
    states = r"(thermal_throttle|job_slowdown|job_stalled) +(\w+)"
    assert [state for _, state in re.findall(states, listed)] == ["later"] * 3
    assert dict(re.findall(states, there)) == {
        "thermal_throttle": "now",
        "job_slowdown": "earlier",
        "job_stalled": "earlier",
    }


def test_the_jobs_view_opens_on_the_job_that_was_asked_for_and_leads_to_its_gpu(bad):
    _, asked, first, opened = screens(bad, "", "", "up up", "enter", at_end=False, job="4712", size=(160, 50))
    assert re.findall(r"│.(4711|4712|notebook-0) ", asked) == ["4711", "notebook-0", "4712"]
    assert re.search(r"▌4712.*stalled for 3\d min.*Power per GPU.*job_stalled ▀", asked, re.DOTALL)
    assert re.search(r"▌4711.*I/O wait rose.*thermal slowdown.*Utilization, %", first, re.DOTALL)
    assert re.search(r"gpu-2 .*─ GPU 1 ─.*‖ Jan 1[45] (23:5|00:0)", opened, re.DOTALL)


def plots_of(app):
    return [chart._drawn[0] for chart in app.query("NodeDetail Chart").results(Chart) if chart.display]


def test_every_zoom_keeps_a_spike_of_one_sample_and_can_show_the_siblings():
    def change(rank, second):
        return {"temp_c": 99.0} if (rank, second) == (0, 7180) else {"temp_c": 40.0} if rank == 1 else {}

    blocks = blocks_of(night(7200, change, nodes=1, gpus=3, every=5))
    seen = screens(blocks, "2 b", *"zzzz", size=(160, 50), capture=plots_of)
    heat = [next(plot for plot in plots if plot.title.startswith("Temperature")) for plots in seen]
    assert [plot.title.removeprefix("Temperature, °C") for plot in heat] == [
        ", 120 min",
        ", 60 min",
        ", 10 min",
        "",
        ", 60 s",
    ]
    for plot in heat:
        lowest, highest, own = ({y for _, y in line.points} for line in plot.lines)
        assert (lowest, highest, own) == ({40}, {66}, {66, 99})


def test_a_zoomed_chart_draws_a_plateau_and_a_spike_where_they_were():
    def change(rank, second):
        return {"util_pct": 0.0 if 2400 <= second < 4800 or second == 6000 else 100.0}

    [screen] = screens(blocks_of(night(7200, change, nodes=1, gpus=1, every=5)), "2")
    [floor] = re.findall(r"│ +0┤?([ ⠀-⣿]{20,})", screen)[:1]
    drawn = [column / len(floor) for column, cell in enumerate(floor) if cell not in " ⠀"]
    assert drawn[0] == pytest.approx(1 / 3, abs=0.07) and drawn[-1] == pytest.approx(5 / 6, abs=0.07)
    assert sum(0.36 < each < 0.62 for each in drawn) >= 7


def test_a_journal_and_a_finished_recording_give_the_same_charts(tmp_path):
    events = night(900, nodes=2, gpus=2)
    write_batches([events], tmp_path / "x.parquet")
    found = []
    for blocks in (blocks_of(events, 100), open_recording(tmp_path / "x.parquet")):
        readings = ChartReadings(blocks, "gpu-2")
        for start in (START + 600, START):
            while readings.read_some(start, START + 900) < 1:
                pass
        extremes = readings.extremes(START, START + 900)
        found.append([extremes[1].series("power_w"), extremes[None].series("cpu_pct")])
    assert found[0] == found[1] and len(found[0][0].values) > 400


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_the_overview_has_memory_user_and_the_whole_job_id(size):
    events = night(5, lambda *_: owned_by("48213377", "bartholomew"), gpus=2)
    [screen] = screens(blocks_of(events), "1", size=size)
    assert len(re.findall(r"68/80 GiB .*bartholomew +48213377", screen)) == 4


def test_a_failed_pair_is_told_from_one_that_was_not_tested():
    def pair_of(event):
        return next((each.nodes for each in events if each.kind == "job" and each.job == getattr(event, "job", 0)), ())

    events = pairwise("abcd", lambda _: False)
    kept = [
        replace(event, status="failed")
        if pair_of(event) == ("a", "c") and getattr(event, "status", "") == "ok"
        else event
        for event in events
        if pair_of(event) != ("a", "d") and not (pair_of(event) == ("a", "c") and event.kind == "collective")
    ]
    kept = [replace(event, busbw_gb_s=9.0) if event.kind == "collective" else event for event in kept]
    assert re.search(r"1 a +· +9\.00 +fail✗ +·", screens(blocks_of(kept), "5")[0])


def test_the_hardware_view_has_whole_headings_and_the_scaling_table():
    names = ("gemm", "memory", "transfer", "burn", "allreduce", "rails", "allreduce-fleet", "resnet50", "bert")
    events = opening(dict.fromkeys(names, 0.0)) + [event for name in names for event in job(name, [5, 5, 5])]
    [screen] = screens(blocks_of(events), "9")
    assert re.search(" +".join(names).replace("allreduce-fleet", "fleet"), screen)


def test_a_metric_that_is_no_series_shows_its_devices_and_no_empty_chart():
    events = opening({"transfer": 0.0})
    for gpu in range(2):
        first, second = (metric_job("transfer", "peer_gb_s", [200 + gpu] * 3, gpu=gpu, peer=peer) for peer in "xy")
        events += [*first[:-1], *second[1:]]
    [screen] = screens(blocks_of(events), "0")
    assert re.search(r"Worst first.*a:0 ━+.*200\.0", screen, re.DOTALL)
