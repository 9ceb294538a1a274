"""`compare` and `trend` as commands, and their formats."""

import csv
import io
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import workbench
from tests.analysis.test_comparison import run, side_by_side
from tests.analysis.test_trend import nights, trend
from tests.cli.test_gates import save
from tests.harness import assert_refused
from tests.importers.test_nccl_logs import FOOTER, preamble, rows
from tests.reports.test_formats import NAME, Parsed
from tests.stories import folded
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.comparison import compare_runs
from workbench.analysis.compare.prices import read_prices
from workbench.reports import comparison as comparison_formats
from workbench.reports import trend as trend_formats
from workbench.reports.formats import render_page


def text_of(comparison):
    return render_page(comparison_formats.page_of(comparison), "text")


def failures(xml):
    return [
        case.get("name") for case in ElementTree.fromstring(xml).iter("testcase") if case.find("failure") is not None
    ]


def test_three_recordings_with_prices_and_a_gate(bench):
    names = [save(bench, f"{name}.parquet", run(0, 0, x=x)) for name, x in (("acme", 99), ("bolt", 199), ("core", 49))]
    done = bench.run("compare", *names, "--price=1000", "--price=4000", "--price=250", "--fail-below=0.9")
    assert ["benchmark", "acme", "bolt", "ratio", "core", "ratio"] in [line.split() for line in done.out]
    assert done.out[-1].strip() == "Best Score for the money: core, with 2.00 times that of acme."
    assert (done.code, done.stderr.strip()) == (1, "core: --fail-below 0.9 tripped: the Score, x")
    assert_refused(bench.run("compare", *names, "--price=5"), 2, "each of the 3")


@pytest.mark.parametrize("price", [0, -1, float("nan"), float("inf"), "", "2.49/day", "2,49", "0/h"])
def test_a_price_is_a_number_above_zero(bench, price):
    recording = workbench.read(bench.folder / save(bench, "a.parquet", run(x=9)))
    with pytest.raises(workbench.InputError, match="no price"):
        workbench.compare(recording, recording, prices=[1, price])


def test_a_lead_within_the_noise_names_no_winner():
    assert "are level, within the noise" in text_of(side_by_side(run(x=100), run(x=100), prices=[1000, 1005]))


def test_the_conclusion_says_when_gains_and_losses_cancel():
    text = text_of(side_by_side(run(0, 0, x=100, y=100), run(0, 0, x=200, y=50)))
    assert "cancel in the Score: 1 faster, up to 2.00× (x), and 1 slower, down to 0.50× (y)." in text
    assert "Settings could not be checked for y" in text
    assert "same only on average" in text


def test_collectives_show_busbw_and_unlike_sweeps_their_peaks(tmp_path):
    def log(name, **table):
        (tmp_path / name).write_text(preamble(program="all_reduce") + rows(**table) + FOOTER)
        return workbench.read(tmp_path / name)

    base = log("base.log", algbw=40)
    alike = workbench.compare(base, log("alike.log", algbw=20))
    assert (alike.collectives[0].base, alike.collectives[0].base_busbw_gb_s) == (40, 60)
    assert next(line for line in text_of(alike).split("\n") if "slower" in line).split()[-6:-3] == [
        "60.00",
        "30.00",
        "0.500",
    ]
    unlike = workbench.compare(base, log("unlike.log", algbw=80, sizes=(2**32,)))
    assert "Peak busbw of all_reduce ×4: 120.0 GB/s at 4 GiB, against 60.00 at 954 MiB." in text_of(unlike)


def test_a_folder_of_nights(bench):
    (bench.folder / "nightly").mkdir()
    for night, events in enumerate(nights([100] * 6 + [90] * 4)):
        save(bench, f"nightly/{9 - night}.parquet", events)
    done = bench.run("trend", "nightly", "--json", "--fail-below=0.95", "--format=junit", "-o", "trend.xml")
    [change] = done.report["changes"]
    assert (done.code, done.report["kind"], change["bench"], change["at"]) == (1, "trend", "x", 6)
    assert "x" in failures((bench.folder / "trend.xml").read_text())
    (bench.folder / "nightly" / "tonight.parquet").write_text("PAR1 and no more")
    unjudged = bench.run("trend", "nightly", "--fail-below=0.5")
    assert (unjudged.code, "tonight.parquet" in unjudged.stdout, "At run 6 (3.parquet" in unjudged.stdout) == (
        2,
        True,
        True,
    )
    assert "could not be read" in unjudged.stderr


def test_a_folder_of_other_programs_logs_is_read_in_the_order_of_its_names(bench):
    (bench.folder / "logs").mkdir()
    for night in range(12):
        (bench.folder / "logs" / f"{night}.log").write_text(
            preamble(program="all_reduce") + rows(40 if night < 9 else 30) + FOOTER
        )
    changes = bench.run("trend", "logs", "--json").report["changes"]
    assert {(change["bench"], change["at"], round(change["ratio"], 3)) for change in changes} == {
        ("all_reduce", 9, 0.75)
    }


def test_junit_fails_where_the_gate_does_and_when_it_cannot_judge():
    assert failures(comparison_formats.as_junit(side_by_side(run(x=100, y=100), run(x=97, y=99)), 0.95)) == []
    assert failures(comparison_formats.as_junit(side_by_side(run(x=100, y=100), run(x=80, y=125)), 0.95)) == ["x"]
    assert failures(comparison_formats.as_junit(side_by_side(run(x=100), run(y=100)), 0.95)) == ["could be judged"]
    assert failures(trend_formats.as_junit(trend(nights([100])), 0.95)) == ["could be judged"]


@pytest.fixture(scope="module", params=["compare", "trend"])
def nasty(request):
    runs = [run(night, **{NAME: 100 if night < 3 else 50}) for night in range(6)]
    if request.param == "trend":
        return trend_formats, trend(runs)
    compared = [ComparedRun(NAME, folded(each), "plain") for each in runs[1:4]]
    return comparison_formats, compare_runs(compared, read_prices(["1/h", "2/h", "3/h"]))


def test_names_stay_text_in_every_format(nasty):
    formats, result = nasty
    content = formats.page_of(result)
    html = Parsed(render_page(content, "html"))
    markdown = Parsed(MarkdownIt("commonmark", {"html": True}).enable("table").render(render_page(content, "md")))
    assert ("circle" in html.tags, "code" in markdown.tags) == (True, True)  # the charts
    for parsed in (html, markdown):
        assert NAME in parsed.texts
        assert {"script", "img", "a", "b"}.isdisjoint(parsed.tags)
    cells = [cell for row in csv.reader(io.StringIO(formats.as_csv(result))) for cell in row]
    assert f"'{NAME}" in cells
    assert not [cell for cell in cells if cell[:1] in tuple("=+@")]
    assert any(name.endswith(NAME) for name in failures(formats.as_junit(result, 0.95)))
