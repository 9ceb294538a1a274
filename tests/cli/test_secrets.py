"""No secret reaches a recording, an agent's history or the output, and the job gets each all the same."""

import json
import signal
import sys

import polars as pl
import pytest

import workbench
from tests.harness import assert_refused
from tests.recording.test_formats import record
from tests.stories import START
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark, Job, Log, Run
from workbench.suite.loading import load_suite
from workbench.suite.secrets import restore

VARIABLES = {"HF_TOKEN": "hf_s3cr3tOne", "PLAINLY_NAMED": "s3cr3t-two", "SIZE": "32"}
# It prints every secret, and gives rates only if it got each of them.
SCRIPT = """
import os, sys, time
got = [*sys.argv[1:], *(os.environ[name] for name in ("HF_TOKEN", "DB_PASSWORD", "SET_API_KEY", "AGENT_SECRET"))]
print(*got, file=sys.stderr)
assert sum("3cr3" in word for word in got) == 6
while os.path.exists("hold"):
    time.sleep(0.05)
for _ in range(3):
    print('{"rate": 5}')
"""
ENTRY = {
    "command": [sys.executable, "-c", SCRIPT, "--login=${oc.env:PLAINLY_NAMED}"],
    "argv": {"--hub-token": "s3cr3t-three", "--batch-size": "${oc.env:SIZE}"},
    "env": {"HF_TOKEN": "${oc.env:HF_TOKEN}", "DB_PASSWORD": "s3cr3t-four"},
    "weight": 1,
    "voir": {"options": {"stop": 2}},
}
GIVEN = ("--set", "x.env.SET_API_KEY=s3cr3t-five")


def text_of(recording):
    return pl.read_parquet(recording).write_ndjson()


def test_a_run_and_its_resumption_record_references_and_masks(bench):
    agent = bench.agent("a", "--history", "history", env={"AGENT_SECRET": "s3cr3t-six"})
    (bench.folder / "hold").touch()
    where = ("--nodes", agent.address, "--json")
    first = bench.start("run", bench.suite(x=ENTRY), *GIVEN, *where, "--record", "x.parquet", env=VARIABLES)
    printed = first.until("log")[0]["message"]
    first.send(signal.SIGINT)
    first.finish()
    (bench.folder / "hold").unlink()
    assert printed.endswith("--hub-token *** --batch-size 32 ${oc.env:HF_TOKEN} *** *** ***")
    assert_refused(bench.run("run", "--resume", "x.parquet", env=VARIABLES), 2, "env.SET_API_KEY", "--set")
    resumed = bench.run("run", "--resume", "x.parquet", *GIVEN, *where, env=VARIABLES)
    assert resumed.report["benchmarks"]["x"]["status"] == "ok"
    assert json.loads(resumed.events("benchmark")[0]["config"])["env"]["HF_TOKEN"] == "${oc.env:HF_TOKEN}"
    agent.close()
    history = (bench.folder / "history/a/open.frames").read_text(errors="replace")
    for text in (first.stdout, resumed.stdout, text_of(bench.folder / "x.parquet"), history):
        assert "--hub-token" in text and "s3cr3t" not in text


@pytest.fixture
def load(bench, monkeypatch):
    def load(entry=ENTRY, **variables):
        for name, value in (VARIABLES | variables).items():
            monkeypatch.setenv(name, value)
        return load_suite(str(bench.suite(x=entry))).entries[0]

    return load


def test_a_changed_setting_shows_and_a_changed_secret_does_not(load):
    recorded = load().redacted.config
    assert load(HF_TOKEN="hf_another").redacted.config == recorded
    assert load(SIZE="64").redacted.config["argv"]["--batch-size"] != recorded["argv"]["--batch-size"]


def test_every_use_of_a_variable_is_restored_unless_it_has_changed(load, monkeypatch):
    uses = {"cwd": "${oc.env:FOLDER}/run", "max_duration": "${oc.env:SIZE}", "tags": ["${env.HF_TOKEN}"]}
    entry = load(ENTRY | uses, FOLDER="/s3cr3t/folder")
    redacted = entry.redacted
    assert "s3cr3t" not in json.dumps(redacted.config)
    assert restore(redacted.config, redacted.variables, lambda: entry.config) == entry.config
    monkeypatch.setenv("SIZE", "64")
    with pytest.raises(InputError, match="SIZE has another value"):
        restore(redacted.config, redacted.variables, lambda: entry.config)


@pytest.mark.parametrize("finished", [True, False], ids=["parquet", "journal"])
def test_the_secrets_of_a_first_version_recording_are_masked_as_it_is_read(tmp_path, finished):
    def old(secret):
        config = json.dumps({"command": ["train", "--api-key", secret], "env": {"HF_TOKEN": secret}})
        job = {"time": START, "node": "a", "bench": "x", "job": "j", "nodes": ("a",)}
        events = [
            Run(time=START, run="r", status="running", suite="s", version="0.1.0", nodes=("a",)),
            Benchmark(time=START, bench="x", position=0, weight=1, enabled=True, selected=True, config=config),
            Job(status="running", config=json.dumps(["train", "--api-key", secret]), **job),
            Log(time=START, node="a", bench="x", job="j", message=f"using {secret}"),
            Job(status="failed", message=f"{secret} was refused", **job),
        ]
        recorders.append(record(tmp_path / f"{len(recorders)}.parquet", [events]))
        if finished:
            recorders[-1].finish()
        return workbench.read(recorders[-1].path)

    recorders = []
    base, new = old("s3cr3t-one"), old("s3cr3t-two")
    tables = [new.table(kind).write_json() for kind in ("benchmark", "job", "log")]
    shown = str([workbench.compare(base, new), new.report(), tables])
    assert "*** was refused" in shown and "s3cr3t" not in shown
