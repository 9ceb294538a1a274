"""Stragglers in jobs that workbench did not start."""

import random
import time

import pytest

from tests.stories import START, arrivals, folded
from workbench.analysis.report import build_report
from workbench.analysis.views.snapshot import SnapshotBuilder
from workbench.protocol.events import Gpu
from workbench.reports.formats import render


def job(seconds, change=lambda rank, second: {}, *, nodes=2, every=1, seed=0):
    """Each node's samples. Every rank is about 95% busy at about 1,700 MHz, but for what `change` gives."""
    rng, sources = random.Random(seed), []
    for node in range(nodes):
        sources.append([])
        phase = rng.random() * every
        for second in range(0, seconds, every):
            for gpu in range(4):
                fields = {
                    "util_pct": rng.uniform(88, 100),
                    "sm_clock_mhz": rng.randrange(1600, 1800),
                    "process_ids": (100 + gpu,),
                    "process_names": ("python",),
                    "process_users": ("ana",),
                    "process_jobs": ("4711",),
                    "process_mem_bytes": (30 << 30,),
                    "process_ages_s": (second,),
                }
                fields |= change(4 * node + gpu, second)
                sources[-1].append(Gpu(time=START + second + phase, node=f"n{node}", gpu=gpu, status="ok", **fields))
    return sources


def stragglers(sources):
    return build_report(folded(event for source in sources for event in source)).findings


HALF_CLOCK, WAITING, IDLE = {"sm_clock_mhz": 855}, {"util_pct": 20.0}, {"util_pct": 0.0, "sm_clock_mhz": 345}


def test_among_32_gpus_a_slow_clock_and_a_low_utilization_are_named_with_their_start():
    def change(rank, second):
        return HALF_CLOCK if rank == 5 and second >= 40 else WAITING if rank == 30 and second >= 70 else {}

    sources = job(100, change, nodes=8)
    clock, util = stragglers(sources)
    assert [(f.code, f.node, f.gpu) for f in (clock, util)] == [("straggler", "n1", 1), ("straggler", "n7", 2)]
    assert [clock.start - START, util.start - START] == pytest.approx([40, 70], abs=2)
    assert "855 MHz" in clock.message and "the other 31 GPUs of Slurm job 4711" in clock.message
    assert "20% busy" in util.message
    assert stragglers(arrivals(1, sources)) == (clock, util)


def test_a_quarter_of_an_hour_in_a_night_is_found_and_dated():
    sources = job(8 * 3600, lambda rank, second: HALF_CLOCK if rank == 2 and 9000 <= second < 9900 else {}, every=20)
    [finding] = stragglers(sources)
    assert (finding.node, finding.gpu, finding.start - START) == ("n0", 2, pytest.approx(9000, abs=40))
    [activity] = folded(sources[0]).nodes["n0"].gpus[2].outside_jobs
    assert len(activity.buckets.rows) <= 7 << 10


def test_a_short_watch_is_enough_for_one_that_is_behind_all_along():
    assert [f.gpu for f in stragglers(job(7, lambda rank, second: WAITING if rank == 1 else {}))] == [1]


def test_without_slurm_a_job_is_a_user_and_a_process_name():
    [finding] = stragglers(job(30, lambda rank, second: {"process_jobs": (None,)} | (WAITING if rank == 3 else {})))
    assert "ana's python" in finding.message


@pytest.mark.parametrize(
    "other",
    [
        {"process_jobs": ("4712",)},
        {"process_users": ("ben",)},
        {"process_names": ("vllm",)},
        {"process_ages_s": (4000,)},
        {"process_users": (None,), "process_names": (None,)},
        {"bench": "resnet50"},
    ],
)
def test_unrelated_jobs_are_never_compared(other):
    slurm = {} if "process_jobs" in other else {"process_jobs": (None,)}
    assert stragglers(job(70, lambda rank, second: slurm | (other | WAITING if rank == 3 else {}))) == ()


@pytest.mark.parametrize(
    "change",
    [
        lambda rank, second: IDLE if second < 20 + 10 * rank else {},
        lambda rank, second: WAITING if second < 100 and rank == 0 else {},
        lambda rank, second: IDLE if second % 30 > 18 else {},
        lambda rank, second: IDLE if 100 < second < 220 and rank == 0 else {},
        lambda rank, second: IDLE if 100 < second < 220 and rank != 0 else {},
        lambda rank, second: IDLE if second > 250 - 5 * rank else {},
        lambda rank, second: HALF_CLOCK if second > 100 else {},
        lambda rank, second: {"util_pct": random.Random(rank * 1000 + second).choice([30.0, 70.0, 100.0, 100.0])},
    ],
    ids=["start-up", "warm-up", "pauses", "one rank saves", "the others wait", "the end", "all slow", "noisy"],
)
def test_what_a_healthy_job_does_gives_no_finding(change):
    assert stragglers(job(280, change)) == ()


def test_a_rank_that_stays_idle_for_minutes_is_named():
    assert [f.gpu for f in stragglers(job(450, lambda rank, s: IDLE if rank == 1 and s > 100 else {}, every=2))] == [1]


def test_a_snapshot_lists_every_process_and_names_each_gpus_job():
    changes = {
        1: {"process_ids": (7, 8), "process_names": ("Xorg", "vllm"), "process_mem_bytes": (1 << 20, 9 << 30)},
        2: {"process_mem_bytes": (1 << 20,)},
        3: {"bench": "resnet50"},
    }
    state = folded(job(2, lambda rank, second: changes.get(rank, {}), nodes=1)[0])
    snapshot = SnapshotBuilder().take(state, start=START, now=START + 2, focus=None, ongoing=True)
    assert [(row.gpu, row.pid) for row in snapshot.processes] == [(0, 100), (1, 7), (1, 8), (2, 102), (3, 103)]
    labels = [gpu.outside_job and gpu.outside_job.job_label for gpu in snapshot.nodes[0].gpus]
    assert labels == ["ana: python (job 4711)", "vllm", None, None]


@pytest.mark.parametrize(
    ("hot", "causes"), [(range(60, 100), ["thermal_throttle"]), (range(10), ["thermal_throttle", "straggler"])]
)
def test_a_slowdown_at_the_same_time_is_the_stragglers_cause(hot, causes):
    def change(rank, second):
        heat = {"throttle_reasons": ("hw_thermal",)} if second in hot else {}
        return (HALF_CLOCK if second >= 60 else {}) | heat if rank == 1 else {}

    report = build_report(folded(job(100, change, nodes=1)[0]))
    assert [cause.code for cause in report.nodes["n0"].causes] == causes
    assert f"({time.strftime('%H:%M:%S', time.localtime(START + hot.start))} to " in render(report, "text")
