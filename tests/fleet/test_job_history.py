"""`--job`, and windows that are read as columns, from real agents whose history holds a made-up hour."""

import time
from contextlib import closing
from datetime import datetime
from itertools import groupby

import msgspec
import pytest

from tests.harness import Bench, assert_refused, nodes
from tests.job_stories import IDLE, NO_PROCESS, STARVED, night, owned_by
from tests.stories import folded
from workbench.analysis.report import build_report
from workbench.protocol.events import Alert, Diagnostics
from workbench.recording.files import open_recording
from workbench_agent.history.store import HistoryStore


def change(rank, second):
    """Job 4711 has the first two nodes from minute 10 to 50, and is starved from minute 30. A pod has the third."""
    if rank >= 4:
        return owned_by("trainer-0", "bo") | (IDLE if second % 600 > 580 else {})
    if second < 120:
        return owned_by("4700", "cy") | {"throttle_reasons": ("hw_thermal",)}
    return NO_PROCESS if not 600 <= second < 3000 else STARVED if second >= 1800 else {}


def host(node, second):
    return {"io_wait_pct": 30.0 if node < 2 and second >= 1800 else None if second % 500 == 0 else 0.5}


def iso(moment):
    return datetime.fromtimestamp(moment).isoformat()


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    folder, start = tmp_path_factory.mktemp("past"), round(time.time()) - 4000
    events = night(3600, change, host, nodes=3, gpus=2, every=2, start=start)
    events = [each for each in events if not (each.node == "gpu-3" and 1000 < each.time - start < 1100)]
    events += [
        Diagnostics(time=start + second + 0.95, node="gpu-2", gpu=0, nvlinks_up=18) for second in range(0, 3600, 20)
    ]
    events.append(Alert(time=start + 3005.0, node="gpu-2", gpu=1, code="xid", xid=79, level="error", message="Xid 79"))
    events.sort(key=lambda event: event.time)
    with closing(Bench(folder, folder / "cache")) as bench:
        agents = []
        for name in ("gpu-1", "gpu-2", "gpu-3"):
            own = [msgspec.structs.replace(e, seq=n) for n, e in enumerate((e for e in events if e.node == name), 1)]
            with closing(HistoryStore(folder / "history", name, 10**6)) as store:
                for _, batch in groupby(own, key=lambda event: event.seq // 100):
                    store.append([msgspec.Raw(msgspec.msgpack.encode(event)) for event in batch], own[:3])
            assert len(list(store.folder.glob("*.zst"))) > 4
            agents.append(bench.agent(name, "--history", folder / "history", "--interval", 2, "--watch-only"))
        yield bench, ("--nodes", nodes(*agents)), start, events


def test_a_job_is_found_by_its_id_with_only_the_faults_of_its_nodes_and_its_time(past):
    bench, where, start, _ = past
    report = bench.run("report", *where, "--job", 4711, "--json").report
    [job] = report["outside_jobs"]
    assert (job["job"], job["user"], job["nodes"], job["gpus"]) == ("4711", "ana", ["gpu-1", "gpu-2"], 4)
    assert [job["start"] - start, job["end"] - start] == pytest.approx([600, 2999], abs=2)
    assert list(report["nodes"]) == ["gpu-1", "gpu-2"]
    assert [(each["code"], each["node"]) for each in report["findings"]] == [("xid", "gpu-2"), ("job_slowdown", None)]
    assert "I/O wait rose" in report["findings"][1]["message"]
    assert min(report["job_series"]["util_pct"]) == 22


def test_a_saved_window_has_every_sample_and_gives_the_same_jobs(past):
    bench, where, start, events = past
    window = ("--since", iso(start + 300.97), "--until", iso(start + 3300.97))
    assert bench.run(*where, *window, "--record", "night.parquet").code == 0
    saved = [event for block in open_recording(bench.folder / "night.parquet") for event in block.load()]
    assert [event.time for event in saved] == sorted(event.time for event in saved)
    wanted = [event for event in events if 300.97 <= event.time - start <= 3300.97]

    def samples(of):
        own = sorted((e for e in of if e.kind in ("gpu", "host")), key=lambda e: (e.node, getattr(e, "gpu", -1)))
        return [msgspec.structs.replace(event, time=0, seq=None, simulated=True) for event in own]

    assert samples(saved) == samples(wanted)
    [gap] = (event for event in saved if event.kind == "gap")
    assert (gap.node, gap.unwatched_s) == ("gpu-3", pytest.approx(101, abs=2))
    expected = [(job.job, job.gpus, job.util_pct) for job in build_report(folded(wanted)).outside_jobs]
    for source in (["night.parquet"], [*where, *window]):
        report = bench.run("report", *source, "--json").report
        found = [(job["job"], job["gpus"], pytest.approx(job["util_pct"], abs=0.3)) for job in report["outside_jobs"]]
        assert found == expected
        assert {"xid", "job_slowdown"} <= {each["code"] for each in report["findings"]}

    pod = bench.run("replay", "night.parquet", "--job", "trainer-0").stdout
    assert "Pod trainer-0 (bo's python)" in pod and "gpu-1" not in pod.partition("Watched")[2]
    page = bench.run("report", "night.parquet", "--job", 4711, "--format", "html", "--redact").stdout
    assert page.count("<polyline") >= 6 and "job_slowdown</title></rect>" in page
    assert "ana" not in page.partition("</style>")[2] and "gpu-1" not in page
    assert_refused(bench.run("report", "night.parquet", "--job", 47), 2, "no job '47'", "4711, trainer-0")


def test_a_job_that_no_agent_remembers_is_refused(past):
    bench, where, _, _ = past
    refused = bench.run("report", *where, "--job", 471)
    assert (refused.code, refused.stdout) == (2, "") and "No agent remembers a job '471'" in refused.stderr
    assert_refused(bench.run("report", "--job", 4711), 2, "needs a recording, or --nodes")


def test_a_saved_window_and_any_stretch_of_it_keep_the_sites_file(past):
    bench, where, start, _ = past
    (bench.folder / "site.yaml").write_text("waivers: [{code: xid, reason: on order}]")
    window = ("--since", iso(start + 2900), "--until", iso(start + 3100))
    reports = [
        bench.run(*where, *window, "--expect", "site.yaml", "--record", "waived.parquet", "--json").report,
        bench.run("report", "waived.parquet", "--since", 150, "--json").report,
    ]
    for report in reports:
        assert [each["waived"] for each in report["findings"] if each["code"] == "xid"] == ["on order"]
