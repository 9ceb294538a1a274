import polars as pl
import pytest

from tests.harness import ROOT, assert_refused

SAMPLE = ROOT / "recordings" / "sample-quick-cpu.parquet"


def scrambled(path):
    data = SAMPLE.read_bytes()
    path.write_bytes(data[:100] + bytes(len(data) // 2) + data[100 + len(data) // 2 :])


RECORDINGS = {
    "no recording at": lambda path: None,
    "is empty": lambda path: path.touch(),
    "is not a file": lambda path: path.mkdir(),
    "is truncated": lambda path: path.write_bytes(SAMPLE.read_bytes()[:5000]),
    "is damaged": scrambled,
    "not a Parquet file": lambda path: path.write_text("a,b\n1,2\n"),
    "not a workbench recording": lambda path: pl.DataFrame({"time": [1]}).write_parquet(path),
    "upgrade workbench": lambda path: pl.read_parquet(SAMPLE).write_parquet(
        path, metadata={"workbench.format_version": "2"}
    ),
}


@pytest.mark.parametrize("cause", RECORDINGS)
def test_a_bad_recording(bench, cause):
    RECORDINGS[cause](bench.folder / "x.parquet")
    assert_refused(bench.run("report", "x.parquet"), 2, "x.parquet", cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("replay", "x.parquet", "--json"), "no recording at"),
        (("replay",), "name one"),
        (("replay", SAMPLE, "--at", "90:00"), "give a time within it"),
        (("replay", SAMPLE, "--speed", "0"), "0.25 to 64"),
        (("run", "broken.yaml"), "broken.yaml"),
        (("run", "nosuch"), "quick"),
        (("run", "--select", "resnet5"), "resnet50"),
        (("run", "--set", "resnet50.argv.--batchsize=4"), "--batch-size"),
        (("run", "--exclude", "*"), "Nothing in quick would run"),
        (("run", "--nodes", "127.0.0.1"), "no cluster key"),
        (("run", "--record", "/proc/x.parquet"), "Cannot record"),
        (("--duration", "nan"), "--duration"),
        (("--json", "run"), "Options go after the command"),
        (("demo", "--size", "huge"), "NODESxGPUS"),
        (("rnu",), "rnu"),
    ],
)
def test_bad_usage(bench, arguments, cause):
    (bench.folder / "broken.yaml").write_text("a: {b\n")
    assert_refused(bench.run(*arguments), 2, cause)
