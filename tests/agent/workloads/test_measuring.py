import math

import pytest

from workbench.protocol.events import Note, Rate
from workbench.protocol.jobs import ObservationWindows
from workbench_agent.worker import step_timing as measuring
from workbench_agent.worker.context import Failure
from workbench_agent.worker.step_timing import Mark, Step, StepWindows, measure


@pytest.fixture
def observed(inline, monkeypatch):
    """The rates of steps of 10 items that take these times, and how often the device was synchronised."""

    def observed(durations, windows, sync_s=0.0, loading_s=0.0):
        now, syncs = 0.0, 0

        def steps():
            nonlocal now
            for duration in durations:
                if loading_s:
                    now += loading_s
                    yield Mark.START
                now += duration
                yield Step(10, 1.0)

        def synchronize():
            nonlocal now, syncs
            now += sync_s
            syncs += 1

        monkeypatch.setattr(measuring, "StepWindows", lambda *arguments: StepWindows(*arguments, clock=lambda: now))
        outcome = inline(lambda job: measure(job, steps(), synchronize), windows=windows)
        return [rate.rate for rate in outcome.of(Rate)], syncs

    return observed


def test_warm_up_is_dropped_and_the_device_is_synchronised_once_a_window(observed):
    assert observed([30, 0.5] + [0.5, 0.25, 0.25] + [0.25] * 6, ObservationWindows(skip=2)) == ([40], 3)


def test_a_rate_is_items_over_step_time_plus_the_synchronisation(observed):
    rates, _ = observed([0.25] * 5, ObservationWindows(skip=0), sync_s=0.25)
    assert rates == [50 / 1.5]


def test_empty_windows_count_as_warm_up_and_slow_steps_give_one_observation_each(observed):
    # The steps finish in windows 0, 2, 6, 8 and 13, so the last two begin after the warm-up.
    assert observed([9, 2, 4, 2, 5], ObservationWindows(skip=5))[0] == [5, 2]


@pytest.mark.parametrize("step_s", [0.07, 0.6, 0.65, 0.94, 2.5])
def test_a_steady_device_gives_its_true_rate_whatever_is_still_queued_when_a_step_returns(step_s):
    now = busy_until = 0.0

    def synchronize():
        nonlocal now
        now = max(now, busy_until)

    meter, rates = StepWindows(ObservationWindows(skip=1), synchronize, lambda: now), []
    for _ in range(100):
        busy_until = max(now, busy_until) + step_s
        now = busy_until - step_s * 2 / 3  # The host waits for the forward pass, and leaves the backward one queued.
        rates += [rate.rate] if (rate := meter.finish(Step(1, 1.0))) else []
        meter.start()
    assert len(rates) > 4
    assert rates == pytest.approx([1 / step_s] * len(rates))


def test_a_bare_interval_counts_steps(observed):
    assert observed([9, 9, 1, 3, 2, 3, 1], ObservationWindows(interval_steps=2, skip=1)) == ([5, 4], 3)


def test_loading_before_a_mark_fills_the_windows_but_is_not_timed(observed):
    assert observed([0.25] * 4, ObservationWindows(skip=0), loading_s=6) == ([40, 40, 40], 3)


def test_the_job_ends_at_observation_stop_plus_one(inline):
    steps = iter([Step(1, 1.0)] * 100)
    outcome = inline(
        lambda job: measure(job, steps, lambda: None), windows=ObservationWindows(interval_steps=1, skip=2, stop=4)
    )
    assert len(outcome.of(Rate)) == 5
    assert len(list(steps)) == 93


def test_a_nan_loss_fails_even_in_warm_up(inline):
    with pytest.raises(Failure, match="NaN at step 2"):
        inline(lambda job: measure(job, [Step(1, 1.0), Step(1, math.nan)], lambda: None))


def test_data_that_runs_out_is_reported(inline):
    def three_steps(job):
        measure(job, [Step(1, 1.0)] * 3, lambda: None)

    (note,) = inline(three_steps, windows=ObservationWindows(interval_steps=1, skip=1)).of(Note)
    assert "after 2 of 21 observations" in note.message
    with pytest.raises(Failure, match="before the first observation"):
        inline(three_steps, windows=ObservationWindows(interval_steps=1, skip=3))
