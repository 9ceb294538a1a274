import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import shared
from tests.importers.test_milabench import data_file, imported
from tests.stories import folded
from workbench.analysis.report import build_report
from workbench.importers import import_events
from workbench.protocol.errors import InputError
from workbench.recording.blocks import blocks_of
from workbench.recording.parquet import write_parquet
from workbench.reports import formats, ticks_layout
from workbench.reports import html as page

MIMIC = json.dumps(
    {
        "folder": "20200101-000000-500Mbit-10Gbit-2box-Net-Data",
        "reduced_params": 80,
        "actual_model_size": 100,
        "mimic_coll_ops_time": 8,
        "horovod_coll_ops_time": 11,
        "horovod_overhead": 0.5,
    },
    indent=1,
)
TICKS = json.dumps([{"B": b, "ticks": 10, "seconds_all": [2, 1, 4], "cpu_seconds_all": [2]} for b in (2, 4)], indent=1)
NEW_LAYOUT = """\
 0: # Collective test starting: alltoall_perf
 0: #  Rank  0 Group  0 Pid 1 on n1 device  0 [0000:04:00] Big GPU
 0: #  Rank  1 Group  0 Pid 1 on n2 device  0 [0000:04:00] Big GPU
 0: #  size count type redop root time algbw busbw #wrong i_min i_p99 time algbw busbw #wrong i_min i_p99 timestamp
 0:        0     0  half  none  -1   1.0  0.00  0.00  0  1 1   1.0  0.00  0.00  N/A  1 1  2026-01-01 10:00:00
 0:  2000000 500000 half  none  -1n1:7:7 [0] NCCL INFO Using network IB
 1: n2:8:8 [0] NCCL INFO Connected all rings
 0:    1.0e+03  2.00  1.00  3  900 1100   500.0  4.00  2.00  N/A  400 600  2026-01-01 10:00:01
 0: # Out of bounds values : 1 FAILED
 0: # Collective test concluded: alltoall_perf
 0: # Collective test starting: broadcast_perf
 0: #  size count type root time algbw busbw error time algbw busbw error
 0:   1000 250 float 0 1.0 1.00 1.00 0e+00 1.0 1.00 1.00 0e+00
 0:   2000 500 float 0 1.0 2.0
"""
JSON_REPORT = json.dumps(
    {
        "args": ["/bin/all_gather_perf"],
        "env": ["TOKEN=secret"],
        "config": {"devices": [{"hostname": "n1"}] * 4},
        "results": [{"size": 8, "type": "float", "in_place": {"time": 2, "alg_bw": 4, "bus_bw": 3, "nwrong": None}}],
    },
    indent=1,
)


def of_text(tmp_path, content):
    (tmp_path / "file").write_text(content)
    return imported(tmp_path / "file")


def test_the_mimic_results_and_their_pasted_form():
    report = imported(shared("mimic/p3dn.txt"))
    assert report == imported(shared("mimic/p3dn.pasted.txt"))
    assert (len(report.mimic), len(report.problems)) == (100, 3)
    links = [row.link_gbit for row in report.mimic]
    assert {link: links.count(link) for link in links} == {0.1: 2, 1: 19, 10: 21, 25: 19, 40: 20, 100: 19}
    assert {(row.model, row.dataset) for row in report.mimic} == {
        (model, dataset) for model in ("resnet50", "resnet101", "vgg16") for dataset in ("imagenet", "cifar10")
    }


def test_derived_mimic_fields_are_recomputed_and_checked(tmp_path):
    report = of_text(tmp_path, f"{MIMIC}\n{MIMIC[:60]}")
    [row] = report.mimic
    assert (row.missed_fraction, row.scaled_mimic_us, row.overhead, row.link_gbit) == pytest.approx((0.2, 10, 0.1, 0.5))
    assert ["horovod_overhead is 0.5" in report.problems[0], "not whole JSON" in report.problems[1]] == [True, True]


def test_the_ticks_sweep_is_launch_bound_and_goes_back_out_as_it_came():
    report = imported(shared("ticks/rtx5090.json"))
    assert report == imported(shared("ticks/rtx5090.pasted.txt"))
    [finding] = report.findings
    assert finding.code == "launch_bound"
    assert "best at B = 1024" in finding.message
    assert ticks_layout.render(report).strip() == shared("ticks/rtx5090.json").read_text().strip()


def test_ticks_fields_follow_from_the_times(tmp_path):
    point = of_text(tmp_path, TICKS).ticks[1]
    assert [getattr(point, key) for key in ("ticks_per_s", "bytes_per_s", "bytes_per_s_median", "bytes_per_cpu_s")] == [
        10,
        40,
        20,
        20,
    ]


@pytest.mark.parametrize(
    ("name", "rows", "ranks", "peak", "wrong"),
    [
        ("01_old_error_column_a100.log", 64, 8, 235.26, None),
        ("02_old_mpirun_tags_nccl_info_2node.log", 60, 16, 43.81, None),
        ("03_wrong_mpirun_tags_no_banner.log", 64, 8, 483.35, 0),
        ("08_json_report_h100.json", 2, 8, 480.902491, 0),
    ],
)
def test_real_nccl_tests_output(name, rows, ranks, peak, wrong):
    report = imported(shared(f"nccl/{name}"))
    assert {(row.op, row.ranks, row.wrong) for row in report.collectives} == {("all_reduce", ranks, wrong)}
    assert (len(report.collectives), max(row.busbw_gb_s for row in report.collectives)) == (rows, peak)
    assert report.problems == ()


def test_a_failed_launch_is_quoted():
    with pytest.raises(InputError, match="not enough slots available"):
        import_events(shared("nccl/09_mpirun_launch_failure.log"))


def test_tables_are_read_by_their_headers_through_prefixes_and_interruptions(tmp_path):
    report = of_text(tmp_path, NEW_LAYOUT)
    keys = ("op", "ranks", "bytes", "dtype", "in_place", "time_us", "p99_us", "busbw_gb_s", "wrong", "transport")
    assert [tuple(getattr(row, key) for key in keys) for row in report.collectives][:3] == [
        ("all_to_all", 2, 2000000, "float16", False, 1000, 1100, 1, 3, "IB"),
        ("all_to_all", 2, 2000000, "float16", True, 500, 600, 2, None, "IB"),
        ("broadcast", None, 1000, "float32", False, 1, None, 1, None, None),
    ]
    assert report.benchmarks["all_to_all"].status == "failed"
    assert len(report.problems) == 2


def test_a_json_reports_environment_is_not_kept(tmp_path):
    [row] = of_text(tmp_path, JSON_REPORT).collectives
    assert (row.op, row.ranks, row.wrong) == ("all_gather", 4, None)
    assert "secret" not in str(import_events(tmp_path / "file"))


TABLE = "bench,fail,n,perf,sem%,std%,peak_memory,score,weight\na,0,8,12.5,0.1%,4.3%,900,99,1\n"
GPUDATA = ("data", {"gpudata": {"0": {"memory": [5, 9], "load": 0.5, "temperature": 3}}})
SAMPLES = (MIMIC, TICKS, NEW_LAYOUT, JSON_REPORT, TABLE, data_file("a", 0, [1, 2], extra=[GPUDATA]))
SCRAPS = ("", "0", "-1", "1e999", "1e-320", "NaN", "null", "[]", "{}", '"\\ud800"', "9" * 30, "\n", '"', "x", " 0 ")


@settings(max_examples=400)
@given(data=st.data())
def test_a_mangled_file_gives_a_result_or_our_own_error(tmp_path, data):
    pieces = re.split(r'("[^"]*"|[\d.]+)', data.draw(st.sampled_from(SAMPLES)))
    for place, scrap in data.draw(st.lists(st.tuples(st.integers(0, 10**4), st.sampled_from(SCRAPS)), max_size=3)):
        pieces[place % len(pieces)] = scrap
    (tmp_path / "file").write_text("".join(pieces))
    with suppress(InputError):
        events = import_events(tmp_path / "file")
        report = build_report(folded(events))
        assert report.status == "finished"
        assert "imported from" in formats.render(report, "text")
        if len(pieces) % 8 == 0:
            assert "</html>" in page.render(report)
            write_parquet(blocks_of(events), tmp_path / "x.parquet")
