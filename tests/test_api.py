import subprocess
import sys

import msgspec
import polars as pl
import pytest

import workbench
from tests.harness import ROOT
from tests.recording.test_formats import KEPT

SAMPLE = ROOT / "recordings" / "sample-quick-cpu.parquet"


def as_json(record):
    return msgspec.json.decode(msgspec.json.encode(record))


def test_the_functions_give_what_the_commands_print(bench):
    run = workbench.read(str(SAMPLE))
    assert (
        as_json(run.report(formula="plain"))
        == bench.run("report", SAMPLE, "--formula", "plain", "--json", "--checks").report
    )
    assert as_json(workbench.compare(run, run)) == bench.run("compare", SAMPLE, SAMPLE, "--json").report
    assert run.report().score.value == pytest.approx(6.42344, rel=1e-5)


def test_a_table_has_its_kinds_columns_alone_from_a_file_or_a_journal(tmp_path):
    run = workbench.read(SAMPLE)
    rates = run.table("rate")
    assert len(rates) == len(pl.read_parquet(SAMPLE).filter(kind="rate")) > 0
    assert {"time", "node", "rate"} <= set(rates.columns)
    assert "power_w" not in rates.columns
    assert run.table("metric").schema["value"] == pl.Float64
    (tmp_path / "x.parquet.journal").write_bytes((KEPT / "format-1.journal").read_bytes())
    assert workbench.read(tmp_path / "x.parquet.journal").table("rate").equals(rates)


def test_bad_input_raises_one_error_that_names_the_cause(tmp_path):
    with pytest.raises(workbench.InputError, match="no recording"):
        workbench.read(tmp_path / "absent.parquet")
    with pytest.raises(workbench.InputError, match="gpu"):
        workbench.read(SAMPLE).table("gpus")
    with pytest.raises(workbench.InputError, match="plus-one"):
        workbench.read(SAMPLE).report(formula="best")


def test_the_import_loads_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import workbench;"
        "print(sorted({name.split('.')[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['workbench']\n"
