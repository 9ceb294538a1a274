"""Rows become the events that were written, and a column of another type is refused."""

import polars as pl
import pytest

from workbench.protocol.errors import InputError
from workbench.protocol.events import Gpu, Job
from workbench.recording.blocks import blocks_of
from workbench.recording.parquet import write_parquet
from workbench.recording.rows import Rows

NAMES = [None, (), (None,), ("",), ("a",), ("a", None), (None, "a"), ("a", "b"), ("ab",)]


def written(events, path):
    write_parquet(blocks_of(events), path)
    return path


def test_lists_that_are_nearly_alike_stay_apart(tmp_path):
    events = [Gpu(time=1.001 + row, gpu=0, status="ok", process_names=names) for row, names in enumerate(NAMES * 3)]
    assert [each.process_names for each in Rows.of_file(written(events, tmp_path / "x.parquet")).load()] == NAMES * 3


def test_the_nodes_of_a_job_are_in_memory_once(tmp_path):
    nodes = tuple(f"node-{number}" for number in range(5))
    events = [Job(time=1.001, node=node, job="j", status="running", nodes=nodes) for node in nodes]
    read = Rows.of_file(written(events, tmp_path / "x.parquet")).load()
    assert read == events
    assert len({id(each.nodes) for each in read}) == 1


def test_they_are_shared_though_most_other_rows_differ(tmp_path):
    nodes = tuple(f"node-{number}" for number in range(5))
    alone = [Job(time=1.001, node=node, job=node, status="ok", nodes=(node,)) for node in nodes]
    together = [Job(time=2.001, node=node, job="j", status="running", nodes=nodes) for node in nodes]
    read = Rows.of_file(written(alone + together, tmp_path / "x.parquet")).load()
    assert read == alone + together
    assert len({id(each.nodes) for each in read if each.job == "j"}) == 1


@pytest.mark.parametrize(
    "column",
    [pl.lit("fine").alias("status"), pl.lit(None, pl.Int64).alias("gpu"), pl.col("temp_c").cast(pl.String)],
    ids=["an unknown status", "no required value", "text for a number"],
)
def test_a_column_with_other_values_is_damage(tmp_path, column):
    path = written([Gpu(time=1.0, gpu=0, status="ok", temp_c=40.0)], tmp_path / "x.parquet")
    pl.read_parquet(path).with_columns(column).write_parquet(other := tmp_path / "other.parquet")
    with pytest.raises(InputError, match="is damaged"):
        Rows.of_file(other).load()
