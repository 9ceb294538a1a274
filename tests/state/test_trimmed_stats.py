import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.state.trimmed_stats import TrimmedStats


def tally(values):
    made = TrimmedStats()
    for value in values:
        made.add(value)
    return made


@given(st.lists(st.lists(st.floats(0, 1e6), max_size=9), min_size=1, max_size=5).filter(any))
def test_a_pool_is_trimmed_once_as_milabench_trims(groups):
    values = sorted(value for group in groups for value in group)
    kept = values[1:-1] if len(values) >= 5 else values
    summary = TrimmedStats.pooled(list(map(tally, groups))).summary()
    assert summary.mean == pytest.approx(statistics.fmean(kept), rel=1e-12, abs=1e-9)
    assert summary.std == pytest.approx(statistics.pstdev(kept), rel=1e-9, abs=1e-9)
    assert summary.sem == pytest.approx(summary.std / len(kept) ** 0.5)
    assert summary.max == kept[-1]


def test_a_wild_value_costs_no_precision():
    assert tally([1e90, 1.0, 2.0, 3.0, 4.0]).summary().mean == 3.0


def test_no_values_give_no_summary():
    assert TrimmedStats().summary() is None
