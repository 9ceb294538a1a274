"""The manual's examples, run as a reader would run them."""

import re
import shlex
import shutil
import sys

import pytest

from tests.harness import BIN, ROOT, wait_for
from tests.importers.test_sweeps import NEW_LAYOUT
from workbench.analysis.checks.table import CHECKS
from workbench.cli.commands.watch import watch
from workbench.protocol.events import KINDS
from workbench.recording.columns import columns
from workbench.session.gates import Gates
from workbench.suite.loading import load_suite

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page):
    lines = (shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines())
    return [words[1:] for words in lines if words and words[0].rpartition("/")[2] == "workbench"]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_work(bench, page):
    for folder in ("recordings", "examples"):
        shutil.copytree(ROOT / folder, bench.folder / folder)
    (bench.folder / "nightly").mkdir()
    for name in (
        "before",
        "after",
        "accept",
        "delivery",
        "retest",
        "train",
        "vendor-a",
        "vendor-b",
        "vendor-c",
        "nightly/1",
        "nightly/2",
    ):
        shutil.copy(ROOT / "recordings" / "sample-quick-cpu.parquet", bench.folder / f"{name}.parquet")
    (bench.folder / "all_reduce.log").write_text(NEW_LAYOUT)
    for words in commands(page):
        if {"--nodes", "--launch", "--resume", "--quick"} & set(words):
            # These need machines that are not here, so only their options are checked.
            command = None if words[0].startswith("-") else watch.get_command(None, words[0])
            (command or watch).make_context("workbench", words[1:] if command else words)
            continue
        live = words[:1] in ([], ["run"], ["demo"])
        done = bench.run(*words, *("--duration", 1) * live)
        assert (done.code, bool(done.stdout or "-o" in words)) == (0, True), (words, done.stderr)


def test_the_queries_work(bench):
    shutil.copytree(ROOT / "recordings", bench.folder / "recordings")
    polars, duckdb = (
        bench.spawn(sys.executable, "-c", code).finish() for code in blocks(ROOT / "docs" / "recordings.md", "python")
    )
    assert "resnet50" in polars.stdout
    assert "16777216" in duckdb.stdout


def test_the_python_example_works(bench):
    shutil.copytree(ROOT / "recordings", bench.folder / "recordings")
    [code] = blocks(ROOT / "docs" / "python.md", "python")
    done = bench.spawn(sys.executable, "-c", code).finish()
    assert (done.out[0].split()[0], done.out[-1]) == ("pass", "1.0\n")


def test_every_column_is_listed_with_its_type_and_kinds():
    types = {"String": "text", "Int64": "integer", "Float64": "number", "Boolean": "boolean", "Datetime": "time"}
    listed = {}
    for heading, table in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs" / "columns.md").read_text()):
        kinds = re.findall(r"`(\w+)`", heading) or KINDS
        for names, stated in re.findall(r"(?m)^\| (`.*?) \| (.*?) \|", table):
            listed |= {(kind, name): stated for kind in kinds for name in re.findall(r"`(\w+)`", names)}

    def type_of(dtype):
        return f"list of {type_of(dtype.inner)}" if dtype.is_nested() else types[dtype.base_type().__name__]

    fields = [(kind, name) for kind, event in KINDS.items() for name in ("kind", *event.__struct_fields__)]
    assert listed == {(kind, name): type_of(columns()[name]) for kind, name in fields}


def test_every_check_has_a_row():
    tables = re.findall(r"(?ms)^\| Check \|.*?\n\n", (ROOT / "docs" / "checks.md").read_text())
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", "".join(tables))) == {check.name for check in CHECKS}


def test_the_architectures_examples_are_real_code():
    source = "".join(path.read_text() for path in (ROOT / "workbench" / "analysis" / "checks").rglob("*.py"))
    assert [code in source for code in blocks(ROOT / "docs" / "architecture.md", "python")] == [True, True]


def test_the_files_load(tmp_path):
    for page, load in (
        ("suites.md", lambda path: load_suite(str(path))),
        ("gates.md", lambda path: Gates(expect=path)),
    ):
        (tmp_path / "x.yaml").write_text(blocks(ROOT / "docs" / page, "yaml")[0])
        assert load(tmp_path / "x.yaml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_systemd_unit_is_valid_and_its_agent_starts(bench):
    text = (ROOT / "examples" / "workbench-agent.service").read_text()
    text = text.replace("/opt/workbench/bin", str(BIN)).replace("/etc/workbench", str(bench.folder))
    _, *options = shlex.split(re.search(r"(?m)^ExecStart=(.*)", text)[1].replace("%S", str(bench.folder)))
    bench.agent("a", *options)
    wait_for(lambda: list(bench.folder.glob("workbench/a/*")), "its history")
    (unit := bench.folder / "workbench-agent.service").write_text(text)
    analyze = shutil.which("systemd-analyze") or pytest.skip("needs systemd-analyze")
    checked = bench.spawn(analyze, "verify", unit).finish()
    assert (checked.code, unit.name in checked.stderr) == (0, False), checked.stderr
