import math

import numpy as np
import pytest

from tests.harness import shared
from tests.importers.test_milabench import imported
from workbench.analysis.predict.link_model import SHAPES, fit
from workbench.analysis.predict.prediction import predict, setup_of
from workbench.analysis.rows import MimicRow, row_of
from workbench.protocol.errors import InputError
from workbench.protocol.events import Mimic


def test_a_left_out_p3dn_setup_is_predicted_within_the_bounds():
    rows = imported(shared("mimic/p3dn.txt")).mimic
    errors = []
    for left_out in {setup_of(row) for row in rows}:
        seen = [row for row in rows if setup_of(row) != left_out]
        model = fit([setup_of(row) for row in seen], [row.framework_us for row in seen])
        errors += [abs(model.time_us(left_out) / row.framework_us - 1) for row in rows if setup_of(row) == left_out]
    assert len(errors) == 100
    assert np.median(errors) <= 0.04
    assert np.quantile(errors, 0.9) <= 0.15


def truth(nodes, gbit, shape="ring"):
    return (50_000**3 + (SHAPES[shape](nodes) * 8e8 / (gbit * 1e3)) ** 3) ** (1 / 3)


def measured(counts, speeds, shape="ring"):
    return [
        row_of(
            Mimic(
                model="net",
                dataset="d",
                node_count=n,
                link_gbit=gbit,
                model_bytes=10**8,
                framework_us=t,
                mimic_us=0.9 * t,
            ),
            MimicRow,
        )
        for n in counts
        for gbit in speeds
        for t in [truth(n, gbit or math.inf, shape)]
    ]


@pytest.mark.parametrize("shape", ["ring", "tree"])
def test_the_data_chooses_the_shape(shape):
    found = predict(measured((2, 4, 8), (1, 10, 100), shape), model="NET", dataset=None, nodes=6, link_gbit=3)
    assert (found.shape, found.bound, found.extrapolated) == (shape, "network", False)
    assert (found.framework_us, found.mimic_us / 0.9) == pytest.approx([truth(6, 3, shape)] * 2, rel=0.01)
    assert found.low_us < found.framework_us < found.high_us
    assert truth(6, math.inf) / truth(6, found.enough_link_gbit, shape) == pytest.approx(0.95, abs=0.005)


def test_beyond_the_data_it_says_so_and_widens_the_interval():
    rows = measured([2], (0.2, 1, None))
    inside, outside = (predict(rows, model="net", dataset="d", nodes=n, link_gbit=g) for n, g in ((2, 0.5), (64, 400)))
    assert (inside.extrapolated, outside.extrapolated, outside.bound) == (False, True, "compute")
    assert outside.high_us / outside.low_us > 2 * inside.high_us / inside.low_us


def test_with_no_floor_in_sight_none_is_promised():
    assert (
        predict(measured([2], (0.1, 0.2, 0.4)), model="net", dataset="d", nodes=2, link_gbit=100).enough_link_gbit
        is None
    )


@pytest.mark.parametrize(
    ("rows", "model", "cause"),
    [
        (measured([2], (1, 10)), "net", "too thin"),
        (measured((2, 4, 8), [1]), "net", "too thin"),
        (measured([2], (1, 10, 100)), "other", "one of net"),
        ([], "net", "no mimic result"),
    ],
)
def test_what_cannot_be_answered_is_refused(rows, model, cause):
    with pytest.raises(InputError, match=cause):
        predict(rows, model=model, dataset=None, nodes=2, link_gbit=5)
