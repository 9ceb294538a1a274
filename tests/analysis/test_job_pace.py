"""Slowdowns, stalls and short lags in other people's jobs, and what healthy jobs do that must give none."""

import random

import pytest
from msgspec.structs import replace

from tests.job_stories import GIB, IDLE, NO_PROCESS, SPINNING, STARVED, night, owned_by, unchanged
from tests.stories import START, folded
from workbench.analysis.report import build_report
from workbench.reports.formats import render
from workbench.state.outside_jobs import JOB_BUCKETS

HOUR = 3600


def report_of(*arguments, every=10, **options):
    return build_report(folded(night(*arguments, every=every, **options)))


def during(start, end, readings, only=None):
    """For every rank or node, or `only` for one."""
    return lambda which, second: readings if start <= second < end and only in (None, which) else {}


@pytest.mark.parametrize(
    ("host", "said", "remedy"),
    [
        ({"io_wait_pct": 40.0}, "I/O wait rose from 1% to 40% on gpu-2", "storage"),
        ({"cpu_pct": 99.0}, "CPU use rose from 30% to 99% on gpu-2", "CPU"),
        ({"mem_used_bytes": 1010 * GIB}, "host memory use rose from 29% to 99% on gpu-2", "short of memory"),
        ({"net_rx_bytes_s": 2e7}, "network traffic fell from", "own log"),
        ({}, "Nothing moved with it", "own log"),
    ],
)
def test_a_fall_of_all_gpus_is_dated_with_what_moved_and_fails_no_node(host, said, remedy):
    report = report_of(HOUR, during(1800, HOUR, STARVED), during(1800, HOUR, host, only=1))
    [finding] = report.findings
    assert (finding.code, finding.job, finding.node, finding.ongoing) == ("job_slowdown", "4711", None, True)
    assert finding.start - START == pytest.approx(1800, abs=35)
    assert "8 GPUs fell from 97% to 22% busy" in finding.message
    assert said in finding.message and remedy in finding.remedy
    assert {node.verdict for node in report.nodes.values()} == {"pass"}
    assert "JOB  job_slowdown" in render(report, "text")


def test_what_an_agent_did_not_record_is_not_called_steady():
    [finding] = report_of(HOUR, during(1800, HOUR, STARVED), lambda *_: {"io_wait_pct": None}).findings
    assert finding.message.endswith("Not recorded: I/O wait.")


def test_six_minutes_are_enough_where_half_of_them_are_slow():
    assert [each.code for each in report_of(360, during(180, 360, STARVED), every=1).findings] == ["job_slowdown"]


@pytest.mark.parametrize("on_its_own_gpu", [True, False])
def test_a_neighbour_that_came_at_that_time_is_named(on_its_own_gpu):
    shared = {"process_ids": (5000, 9), "process_jobs": ("4711", "99"), "process_users": ("ana", "bo")}

    def change(rank, second):
        is_slow = 1200 <= second < 1500
        if rank == 3:
            return owned_by("99", "bo") if second >= 1190 and not on_its_own_gpu else NO_PROCESS
        return (
            (STARVED | (shared | {"process_mem_bytes": (60 * GIB, GIB)} if on_its_own_gpu and not rank else {}))
            if is_slow
            else {}
        )

    [finding] = report_of(HOUR, change).findings
    assert "Slurm job 99 started on gpu-1" in finding.message and not finding.ongoing


def test_gpus_that_stay_busy_and_draw_less_have_slowed_down_too():
    waiting = {"util_pct": 100.0, "power_w": 330.0, "mem_util_pct": 15.0}
    [finding] = report_of(HOUR, during(900, 2400, waiting), during(900, 2400, {"rdma_rx_bytes_s": 5e9})).findings
    assert "to 330 W, though still 100% busy" in finding.message and "RDMA traffic fell" in finding.message


def test_a_hot_gpu_that_the_others_wait_for_is_the_cause_and_fails_its_node_alone():
    hot = {"sm_clock_mhz": 600, "throttle_reasons": ("hw_thermal",), "power_w": 300.0}
    report = report_of(HOUR, lambda rank, s: {} if s < 1800 else hot if rank == 5 else {"power_w": 300.0})
    [finding] = (each for each in report.findings if each.code == "job_slowdown")
    assert finding.cause == "thermal_throttle" and "gpu-2 GPU 1" in finding.message
    assert report.failed_nodes() == ["gpu-2"] and report.nodes["gpu-1"].verdict == "pass"


@pytest.mark.parametrize("idle_rank", [None, 6])
def test_a_hung_collective_is_a_stall_and_nothing_else(idle_rank):
    report = report_of(HOUR, lambda rank, second: {} if second < 3000 else IDLE if rank == idle_rank else SPINNING)
    [finding] = report.findings
    assert (finding.code, finding.start - START) == ("job_stalled", pytest.approx(3000, abs=35))
    assert ("stood idle: gpu-2 GPU 2" in finding.message) == (idle_rank is not None)
    assert report.verdict == "pass"
    assert report.outside_jobs[0].wasted_gpu_hours == pytest.approx(8 * (600 + 0.03 * 3000) / HOUR, rel=0.05)


@pytest.mark.parametrize(("behind", "codes"), [(0.2, ["straggler"]), (0.1, [])])
def test_a_clock_that_is_a_fifth_behind_is_a_straggler_and_a_tenth_is_only_the_slowest(behind, codes):
    report = report_of(120, during(0, 120, {"sm_clock_mhz": round(1762 * (1 - behind))}, only=5), every=1)
    slowest = report.outside_jobs[0].slowest
    assert [each.code for each in report.findings] == codes
    assert (slowest.node, slowest.gpu, slowest.behind) == ("gpu-2", 1, pytest.approx(behind, abs=0.025))


@pytest.mark.parametrize("readings", [{"sm_clock_mhz": 1410}, {"util_pct": 25.0}], ids=["clock", "util"])
def test_a_lag_of_a_minute_in_a_night_is_found_wherever_it_falls_among_the_buckets(readings):
    """Each of four GPUs lags once, eight seconds further into a bucket than the last."""
    starts = [6400 * (rank + 1) + 8 * rank for rank in range(4)]
    events = night(8 * HOUR, lambda rank, s: readings if 0 <= s - starts[rank] < 60 else {}, every=4, gpus=2)
    findings = build_report(folded(events)).findings
    assert [each.start - START for each in findings] == pytest.approx(starts, abs=12)
    assert [each.end - each.start for each in findings] == pytest.approx([60] * 4, abs=15)


def healthy_job(rng):
    """It starts rank by rank, warms up, and then writes checkpoints and evaluates, each in one of the usual ways."""
    loading_s, warm_s = rng.randrange(20, 280), rng.randrange(10, 200)
    saves_every_s, save_s = rng.randrange(500, 2400), rng.randrange(10, 170)
    evaluates_every_s, evaluation_s = rng.randrange(1200, 3000), rng.randrange(30, 480)
    others_saving, others_evaluating = (
        rng.choice(each) for each in ([IDLE, SPINNING, {}], [None, None, SPINNING, IDLE])
    )
    util_pct, offsets = rng.uniform(30, 80), [15 * rng.randrange(-6, 4) for _ in range(8)]

    def change(rank, second):
        if second < loading_s + 5 * rank:
            return IDLE
        if second < loading_s + warm_s:
            return {"util_pct": rng.uniform(0, 100), "power_w": rng.uniform(120, 500)}
        if second % saves_every_s >= saves_every_s - save_s:
            return others_saving if rank else IDLE
        if second % evaluates_every_s >= evaluates_every_s - evaluation_s:
            evaluating = {"util_pct": util_pct + rng.uniform(-15, 15), "power_w": 4 * util_pct + rng.uniform(80, 140)}
            return others_evaluating if rank and others_evaluating else evaluating
        return {"sm_clock_mhz": 15 * rng.randrange(112, 124) + offsets[rank]}

    def host(node, second):
        is_saving = second % saves_every_s >= saves_every_s - save_s
        return {"io_wait_pct": 12.0} if is_saving or second < loading_s else {}

    return change, host


def test_start_up_checkpoints_and_evaluation_give_no_finding_in_19_of_20_seeds():
    found = {}
    for seed in range(20):
        rng = random.Random(seed)
        found[seed] = report_of(rng.randrange(1800, 3 * HOUR), *healthy_job(rng), seed=seed).findings
    assert sum(map(bool, found.values())) <= 1, {seed: each for seed, each in found.items() if each}


def test_jobs_are_listed_with_the_most_wasteful_first():
    def change(rank, second):
        if rank < 4:
            return unchanged()
        return (
            owned_by("notebook", "bo") | STARVED
            if rank < 6
            else owned_by(None, "cy") | IDLE
            if rank == 6
            else NO_PROCESS
        )

    jobs = report_of(HOUR + 1, change).outside_jobs
    assert [(job.job, job.user, job.nodes, job.gpus) for job in jobs] == [
        ("notebook", "bo", ("gpu-2",), 2),
        (None, "cy", ("gpu-2",), 1),
        ("4711", "ana", ("gpu-1",), 4),
    ]
    assert [job.wasted_gpu_hours for job in jobs] == pytest.approx([1.56, 1.0, 0.12], abs=0.015)
    assert (jobs[0].util_pct, jobs[0].power_w, jobs[0].peak_memory_mib) == (22, 210, 68 * 1024)


def test_a_week_of_jobs_stays_in_bounded_space_and_keeps_their_means():
    events = night(7 * 24 * HOUR, lambda _, second: owned_by(str(second // 40_000), "ana"), nodes=1, gpus=1, every=60)
    state = folded(replace(event, util_pct=61.0) if event.kind == "gpu" else event for event in events)
    jobs = state.nodes["gpu-1"].gpus[0].outside_jobs
    assert sum(len(JOB_BUCKETS.packed(job.buckets)) for job in jobs) < 21 << 10
    assert [job.util_pct for job in build_report(state).outside_jobs] == [61] * 16
