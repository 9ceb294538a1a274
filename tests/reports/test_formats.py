import csv
import io
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from tests.harness import ROOT
from tests.stories import START, folded, job, opening
from workbench.analysis.report import build_report
from workbench.protocol.events import Alert
from workbench.reports import csv as spreadsheet
from workbench.reports import formats
from workbench.reports import html as page

NAME = "=<img src=x onerror=\"document.title='run'\">|[a](http://b) *c* `d`"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def nasty():
    *failing, end = job("+bad", [], nodes=(NAME,), status="failed")
    events = [*opening({NAME: 1, "+bad": 1}, [NAME]), *job(NAME, [1.23456789], nodes=(NAME,)), *failing]
    stderr = replace(end, message=f"@cmd\n</pre><script>alert(1)</script>\n{NAME}\x1b[2J")
    return build_report(folded([*events, stderr, Alert(time=START, message=f"\t{NAME}")]))


def test_names_and_logs_stay_text_in_markdown(nasty):
    parsed = Parsed(MarkdownIt("commonmark", {"html": True}).enable("table").render(formats.render(nasty, "md")))
    assert set(parsed.tags) <= {"h1", "h2", "p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert NAME in parsed.texts


def test_no_csv_cell_is_a_formula_and_numbers_are_whole(nasty):
    rows = list(csv.DictReader(io.StringIO(spreadsheet.render(nasty))))
    assert not [cell for row in rows for cell in row.values() if cell.lstrip()[:1] in tuple("=+-@")]
    assert (rows[0]["name"], rows[0]["perf"]) == (f"'{NAME}", "1.23456789")


def in_chromium(path):
    program = shutil.which("chromium") or pytest.skip("needs chromium")
    quiet = (
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    )
    command = [
        program,
        "--headless",
        *quiet,
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={path}.profile",
    ]
    return Parsed(
        subprocess.run([*command, "--dump-dom", path.as_uri()], capture_output=True, text=True, check=True).stdout
    )


def test_names_and_logs_stay_text_in_a_browser(nasty, tmp_path):
    (tmp_path / "x.html").write_text(page.render(nasty))
    shown = in_chromium(tmp_path / "x.html")
    assert not {"img", "script", "a"} & set(shown.tags)
    assert NAME in shown.texts
    assert "run" not in shown.texts


def test_the_page_stands_alone_with_its_verdict_first(bench):
    (bench.folder / "paid.yaml").write_text("gpu_count: 8")
    sample = ROOT / "recordings" / "sample-quick-cpu.parquet"
    assert bench.run("report", sample, "--format", "html", "-o", "x.html", "--expect", "paid.yaml").code == 1
    shown = in_chromium(bench.folder / "x.html")
    assert not {"src", "href"} & shown.attributes
    assert shown.tags.index("h1") < shown.tags.index("table") < shown.tags.index("polyline")
    assert {"FAIL: 0 of 1 nodes pass, 1 failed", "resnet50", "Ticks/s against B", "NOT COMPARABLE"} <= set(shown.texts)
