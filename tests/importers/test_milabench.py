import json
import zipfile

import pytest

from tests.harness import assert_refused, shared
from tests.stories import folded
from workbench.analysis.report import build_report
from workbench.importers import import_events
from workbench.protocol.errors import InputError

COLUMNS = {"n": "n", "fail": "fail", "ngpu": "ngpu", "perf": "perf", "std%": "std", "sem%": "sem", "score": "score"}
COLUMNS["peak_memory"] = "peak_memory_mib"


def imported(path, **options):
    return build_report(folded(import_events(path)), **options)


@pytest.mark.parametrize("weights", ["", "AO_476-weights."])
def test_every_column_of_a_real_run_is_milabenchs(bench, weights):
    expected = json.loads(shared(f"milabench/8xA100.{weights}expected.json").read_text())
    suite = ("--suite", shared("suite/AO_476.yaml")) if weights else ()
    made = bench.run("import", shared("milabench/8xA100.zip"), "-o", "x.parquet", "--json")
    report = bench.run("report", "x.parquet", *suite, "--json").report
    assert report["score"]["value"] == pytest.approx(expected["Score"], rel=1e-11)
    for name, theirs in expected["benchmarks"].items():
        if theirs["n"]:
            ours = report["benchmarks"][name]
            assert {key: ours[field] for key, field in COLUMNS.items()} == pytest.approx(
                {key: theirs[key] for key in COLUMNS}, rel=1e-9
            )
            assert ours["weight"] == theirs["weight"] * theirs["enabled"]
            devices = {str(each["gpu"]): each["perf"] for each in ours["devices"] if each["gpu"] is not None}
            assert devices == pytest.approx(theirs["per_gpu_mean"], rel=1e-9)
    if weights:
        assert (report["score"]["weight_covered"], report["score"]["weight_total"]) == (35, 45)
        stored = bench.run("import", shared("milabench/8xA100.zip"), "-o", "y.parquet", *suite, "--json")
        assert stored.report["score"] == report["score"]
    else:
        assert report == made.report
        assert report["score"]["formulas"] == pytest.approx(
            {"plus-one": 637.83, "plain": 628.89, "per-gpu": 233.81}, abs=0.005
        )
        assert "estimated" in report["notes"][0]
        assert len({sample["gpu"] for sample in bench.run("replay", "x.parquet", "--json").events("gpu")}) == 8


@pytest.mark.parametrize(
    ("name", "score"),
    [("readme_v0.1.0_8gpu_2nodes", 219.06), ("readme_HEAD_8xA100", 4175.57), ("recipes_8xA100", 567.57)],
)
def test_the_published_tables_reproduce(name, score):
    assert imported(shared(f"milabench/published_{name}.csv"), formula="plain").score.value == pytest.approx(
        score, abs=0.01
    )


def data_file(name, device, rates, *, code=0, stop=False, cut=False, extra=(), **config):
    config = {"name": name, "weight": 1, "device": device, "devices": [device], "plan": {"method": "per_gpu"}, **config}
    entries = [
        ("config", config),
        ("start", {"time": 1.7e9}),
        *extra,
        *(("data", {"task": "train", "rate": rate}) for rate in rates),
        *[("stop", None)] * stop,
        ("end", {"time": 1.7e9 + 60, "return_code": code}),
    ]
    text = "".join(json.dumps({"event": event, "data": data, "pipe": "stderr"}) + "\n" for event, data in entries)
    return text[:-30] if cut else text


def run_folder(tmp_path, **files):
    for name, text in files.items():
        (tmp_path / "run" / f"{name}.data").parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / f"{name}.data").write_text(text)
    return tmp_path / "run"


def test_failed_skipped_and_cut_off_processes_count_as_in_milabench(tmp_path):
    skip = json.dumps({"event": "message", "data": {"message": "Skip far because nodes >= 2"}})
    files = {
        "a0": data_file("a", "0", [10, 10], code=-15, stop=True),
        "a1": data_file("a", 1, [30], code=1, extra=[("line", "CUDA out of memory\n")]),
        "a2": data_file("a", 2, [999], cut=True),
        "b": data_file("b", 0, [5], extra=[("data", {"loss": float("nan")})]),
        "c": data_file("c", 0, [], code="ERROR"),
        "d": data_file("d", None, [], code=1, tag=["d", "nolog"], weight=0),
        "far": skip,
        "prepare.1/e": data_file("e", 0, [1]),
    }
    report = imported(run_folder(tmp_path, **files))
    found = {name: (each.status, each.n, each.fail, each.score) for name, each in report.benchmarks.items()}
    assert found == {
        "a": ("oom", 2, 1, 20),
        "b": ("failed", 1, 1, 0),
        "c": ("failed", 1, 1, None),
        "d": ("ok", 1, 0, None),
        "far": ("skipped", 0, 0, None),
    }
    assert report.score.value == pytest.approx(21 ** (1 / 3))
    assert any("a2.data is dropped" in problem for problem in report.problems)


def test_a_later_run_brings_its_own_times_power_and_hardware(tmp_path):
    def sample(second, mib, load=0.9):
        reading = {"memory": [mib, 8000], "load": load, "power": 200}
        return "data", {"time": 1.7e9 + second, "gpudata": {"3": reading, "4": reading}}

    meta = "meta", {"accelerators": {"gpus": {"3": {"product": "L40S"}}}, "pytorch": {"torch": "2.4"}}
    extra = [
        meta,
        sample(7, 100),
        sample(17, 5000, load=0),
        sample(27, 1),
        ("data", {"train_rate": 4, "time": 1.7e9 + 30}),
    ]
    folder = run_folder(tmp_path, a=data_file("a", 3, [], extra=extra))
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.write(folder / "a.data", "run.2025-01-01_10:00:00/a.data")
    report = imported(tmp_path / "x.zip")
    assert report == imported(folder)
    assert (report.benchmarks["a"].peak_memory_mib, report.benchmarks["a"].energy_j, report.notes) == (100, 4000, ())
    assert report.nodes["milabench"].inventory.gpu_model == "L40S"


@pytest.mark.parametrize(
    "table",
    [
        "bench,fail,n,perf,sem%,std%,peak_memory,score,weight\na,0,8,12.5,0.1%,4.3%,900,1099.00,1.00\n",
        "Results\n\nBench;Fail;N;Perf;Sem%;Std%;Peak_memory;Score;Weight\r\na;0;8;12,5;0,1%;4,3%;900;1.099;1\r\n;;;\r\n",
        "bench;fail;n;perf;std%;score;weight\na;0;8;12,5;4.3%;1099,00;1\n",
        "  fail n  perf sem% std% peak_memory   score weight\na    0 8 12.50 0.1% 4.3%  900 1099.000  1.00\n"
        "\nScores\n---\nScore: 5\n\nErrors\n---\n1 errors, details in HTML report.\n",
        "bench | fail | n | perf | sem% | std% | peak_memory | score | weight\n"
        "a | 0 | 8 | 12.5 | 0.1% | 4.3% | 900 | 1099 | 1\n",
    ],
)
def test_a_table_in_any_spelling(tmp_path, table):
    (tmp_path / "t").write_text(table, encoding="utf-8-sig")
    report = imported(tmp_path / "t")
    assert (report.score.value, report.benchmarks["a"].perf, report.benchmarks["a"].std) == pytest.approx(
        (1100, 12.5, 0.043)
    )


def test_a_benchmark_may_be_named_like_a_footer(tmp_path):
    (tmp_path / "t").write_text("bench,fail,n,perf,score,weight\nscore-sde,0,1,9,9,1\nScore:,9\nTotal,0,1,9,9,1\n")
    assert list(imported(tmp_path / "t").benchmarks) == ["score-sde"]


def test_a_cut_off_process_cannot_raise_the_score(tmp_path):
    files = {"a": data_file("a", 0, [99]), "b": data_file("b", 0, [3], cut=True)}
    score = imported(run_folder(tmp_path, **files)).score
    assert (score.value, score.value_of_measured, score.missing) == (pytest.approx(10), pytest.approx(100), ("b",))


def test_an_import_never_overwrites_or_leaves_a_part(bench):
    (bench.folder / "x.parquet").write_text("mine")
    folder = run_folder(bench.folder, a=data_file("a", 0, [1]))
    assert_refused(bench.run("import", folder, "-o", "x.parquet"), 2, "--force")
    (bench.folder / "cut.zip").write_bytes(b"PK\x03\x04" + bytes(50))
    assert_refused(bench.run("import", "cut.zip", "-o", "x.parquet", "--force"), 2, "zip cannot be read")
    assert (bench.folder / "x.parquet").read_text() == "mine"


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(InputError, match="over 256 MiB"):
        import_events(tmp_path / "huge")


def test_a_data_file_with_sorted_keys_and_a_quoted_exit_code(tmp_path):
    events = [
        ("config", {"name": "x", "tag": ["x", "D0"], "weight": 1, "device": "0", "devices": ["0"]}),
        ("start", {"time": 100}),
        *[("data", {"task": "train", "rate": 50, "units": "items/s"})] * 3,
        ("end", {"time": 110, "return_code": "0"}),
    ]
    lines = (json.dumps({"event": event, "data": data, "pipe": None}, sort_keys=True) for event, data in events)
    (tmp_path / "x.D0.data").write_text("\n".join(lines))
    result = imported(tmp_path / "x.D0.data").benchmarks["x"]
    assert (result.status, result.perf) == ("ok", 50)
