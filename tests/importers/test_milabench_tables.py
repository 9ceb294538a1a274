import pytest

from tests.harness import shared
from tests.importers.test_milabench import imported

HEADER = "bench | fail | n | perf | std% | score | weight | enabled\n"
TABLE = HEADER + "a | 0 | 8 | 10 | 1% | 99 | 1 | True\n"
SCORES = "\nScores\n------\nScore: 100.00\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "table").write_text(text)
        return imported(tmp_path / "table")

    return read


def test_a_disabled_row_stays_out_of_the_score(read):
    score = read(TABLE + "b | nan | nan | nan | nan% | nan | 1 | False\n").score
    assert (score.value, score.complete) == (pytest.approx(100), True)


@pytest.mark.parametrize("prefix", ["", "> ", "> > ", "2026-01-02T03:04:05.678Z ", "[12:00:01] ", "0: "])
def test_a_table_after_a_long_log_and_behind_a_prefix(read, prefix):
    text = "the perf run may fail\n" + "a.D0 [data] {'rate': 1}\n" * 500 + TABLE + SCORES
    report = read("".join(prefix + line for line in text.splitlines(keepends=True)))
    assert (report.score.value, list(report.benchmarks), report.problems) == (pytest.approx(100), ["a"], ())


@pytest.mark.parametrize("between", ["", SCORES])
def test_a_second_table_is_noted_and_its_failures_are_named(read, between):
    report = read(TABLE + between + HEADER + "a | 2 | 8 | 5 | 1% | 9 | 1 | True\n")
    assert report.score.value == pytest.approx(100)
    assert "second table" in report.notes[0]
    assert "has failures: a" in report.problems[0]


def test_a_header_that_is_repeated_on_the_next_page_continues_the_table(read):
    assert list(read(TABLE + HEADER + "b | 0 | 8 | 10 | 1% | 99 | 1 | True\n").benchmarks) == ["a", "b"]


def test_a_benchmark_that_ran_and_gave_no_rate_has_failed(read):
    assert read(TABLE + "b | 0 | 8 | nan | nan% | nan | 1 | True\n").benchmarks["b"].status == "failed"


def test_a_wide_scatter_in_a_table_is_a_finding(read):
    report = read(TABLE + "b | 0 | 8 | 10 | 60% | 99 | 1 | True\n")
    assert [(finding.code, finding.bench) for finding in report.findings] == [("noisy", "b")]


def test_the_reference_cases():
    disabled, two, after_log, noisy = (imported(*shared("cases").glob(f"{n}-*")) for n in (10, 11, 21, 22))
    assert (disabled.score.value, disabled.score.complete) == (pytest.approx(4001.25), True)
    assert "second table" in two.notes[0]
    assert after_log.score.value == pytest.approx(7980.82)
    assert [(finding.code, finding.bench) for finding in noisy.findings] == [("noisy", "dqn")]
