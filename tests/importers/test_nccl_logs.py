import json
import shutil

import pytest

from tests.harness import shared
from tests.importers.test_milabench import imported
from workbench.protocol.errors import InputError

HEADER = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1\n"
CRASH = "b: Test NCCL failure common.cu:9 'unhandled system error'\n .. b pid 7: Test failure common.cu:5\n"


def preamble(hosts="aabb", program=None, groups=1):
    lines = [f"# Collective test starting: {program}_perf"] if program else []
    lines.append("# nThread 1 nGpus 1 minBytes 1000000000 maxBytes 2000000000 step: 2(factor) iters: 20")
    lines += [f"#  Rank {n} Group {n % groups} Pid 1 on {host} device 0 [0x1b] Big GPU" for n, host in enumerate(hosts)]
    return "\n".join([*lines, HEADER, ""])


def rows(algbw=40, factor=1.5, redop="sum", root=-1, checks=("0", "0"), sizes=(10**9, 2 * 10**9), unit=1, tag=""):
    def half(size, check):
        return f"{tag} {size / algbw / 1000 / unit:.1f} {algbw:.2f} {algbw * factor:.2f} {check}"

    return "".join(f"{size} 5 float {redop} {root}{half(size, checks[0])}{half(size, checks[1])}\n" for size in sizes)


GOOD = preamble(program="all_reduce") + rows() + FOOTER


@pytest.fixture
def read(tmp_path):
    def read(text, name="log"):
        (tmp_path / name).write_text(text)
        return imported(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        (CRASH, "failed", "unhandled system error"),
        ("1000000000 5 float none -1" + CRASH, "failed", "unhandled system error"),
        ("a: Test timeout (60s) common.cu:3\n", "timeout", "60s"),
        ("slurmstepd: error: *** STEP 1.0 ON a CANCELLED AT 10:00 DUE TO TIME LIMIT ***\n", "timeout", "TIME LIMIT"),
        ("mpirun noticed that process rank 2 exited on signal 9\n", "failed", "signal 9"),
        ("a:1:1 [0] x.cc:1 NCCL WARN Got completion with error 12\n", "failed", "completion with error 12"),
        ("", "failed", "before its first result"),
        (rows(factor=0.75, redop="none", sizes=[10**9]), "failed", "no footer"),
        (rows(factor=0.75, redop="none") + FOOTER.replace(": 1", ": 1 FAILED"), "failed", "MIN_BW"),
        (rows(factor=0.75, redop="none", checks=("3", "N/A")) + FOOTER, "failed", "6 wrong values"),
    ],
)
@pytest.mark.parametrize("layout", ["{bad}{good}", "{good}{bad}"])
def test_a_bad_run_beside_a_good_one_is_kept_as_failed(read, layout, ending, status, cause):
    report = read(layout.format(good=GOOD, bad=preamble(program="alltoall") + ending))
    assert {name: each.status for name, each in report.benchmarks.items()} == {"all_to_all": status, "all_reduce": "ok"}
    assert cause in report.benchmarks["all_to_all"].message


def test_a_launch_that_fails_after_a_good_run_is_not_laid_on_that_run(read):
    report = read(GOOD + "+ srun ./sendrecv_perf -b 8\nsrun: error: b: task 3: Exited with exit code 2\n")
    assert [each.status for each in report.benchmarks.values()] == ["ok", "failed"]


def test_json_reports_that_failed_or_were_cut_off_are_kept(read):
    def report(program, **more):
        result = {"size": 8000, "type": "float", "in_place": {"time": 2, "alg_bw": 4, "bus_bw": 4}}
        return json.dumps({"args": [f"/x_perf/{program}_perf"], "config": {}, "results": [result], **more}) + "\n"

    slow = report("reduce", average_bus_bandwidth={"okay": "false"})
    found = read(report("broadcast") + slow + report("gather", results=[], errors=["boom"]) + report("scatter")[:-9])
    assert [each.status for each in found.benchmarks.values()] == ["ok", "failed", "failed", "failed"]


@pytest.mark.parametrize(
    ("text", "op", "ranks", "note"),
    [
        (preamble() + rows(), "all_reduce", 4, "inferred"),
        *((preamble() + rows(tag=tag), "all_reduce", 4, "inferred") for tag in ("[1,0]<stdout>:", "[0]", " 0:", " a:")),
        (preamble() + rows(factor=0.75), "reduce_scatter", 4, "inferred"),
        (preamble() + rows(factor=1, checks=("0", "N/A")), "sendrecv", 4, "inferred"),
        (preamble() + rows(factor=1), "unknown", 4, "no known operation"),
        (preamble("ab") + rows(factor=1, checks=("N/A", "N/A")), "unknown", 2, "all_reduce or sendrecv"),
        (preamble() + rows(factor=0.75, redop="none", root=0), "unknown", 4, "gather or scatter"),
        ("./scatter_perf -b 1G\n" + preamble() + rows(factor=0.75, redop="none", root=0), "scatter", 4, "taken from"),
        ("Linking hypercube_perf\nsee alltoall_perf -h\n" + preamble() + rows(), "all_reduce", 4, "inferred"),
        (preamble("aaabbb", "all_reduce", groups=3) + rows(factor=1), "all_reduce", 2, "groups of 2"),
        (preamble("aa") + rows(factor=1.75), "all_reduce", 8, "lists 2 ranks"),
        (preamble("aa", "all_reduce") + rows(algbw=1, factor=1.99), "all_reduce", None, "unknown"),
        (preamble() + rows(unit=1000), "all_reduce", 4, "milliseconds"),
    ],
)
def test_what_is_inferred_agrees_with_all_the_evidence_or_is_unknown(read, text, op, ranks, note):
    report = read(text + FOOTER)
    assert {(row.op, row.ranks) for row in report.collectives} == {(op, ranks)}
    assert all(row.time_us == pytest.approx(row.bytes / row.algbw_gb_s / 1000) for row in report.collectives)
    assert note in " ".join(report.benchmarks[op].notes)
    assert (len(report.collectives), report.benchmarks[op].status, report.problems) == (4, "ok", ())


def test_a_table_of_in_place_results_alone(read):
    report = read("#   in-place\n# size count type redop root time algbw busbw #wrong\n8000 2 float sum -1 2 4 6 0\n")
    assert [row.in_place for row in report.collectives] == [True]


@pytest.mark.parametrize(("tags", "nodes"), [(("", ""), ("unknown-1", "unknown-2")), (("0: ", "1: "), ("b", "a"))])
def test_jobs_that_printed_at_once_are_kept_apart(read, tags, nodes):
    jobs = (preamble(host * 2) + rows(algbw, factor=1) + FOOTER for host, algbw in (("a", 30), ("b", 50)))
    lines = [[tag + line for line in job.splitlines()] for tag, job in zip(tags, jobs, strict=True)]
    # Each job prints its rank list in one write.
    writes = [[each[0], "\n".join(each[1:3]), *each[3:]] for each in lines]
    report = read("\n".join(line for pair in zip(*writes, strict=True) for line in pair))
    assert {(row.nodes, row.busbw_gb_s) for row in report.collectives} == {((nodes[0],), 50), ((nodes[1],), 30)}
    assert "Rank 0 appears 2 times" in report.problems[0]


def test_one_rank_has_no_bus_bandwidth(read):
    report = read(preamble("a", "all_reduce") + rows(factor=0) + FOOTER)
    assert {row.busbw_gb_s for row in report.collectives} == {None}


@pytest.mark.parametrize(
    "text",
    [
        '0,"AllReduce",2,4,2,1,8000,"float","sum",1,2.0,4.0,6.0,"5"\n',
        "numCycle, collective, gpus, size, type, redop, inplace, time, algbw, busbw, #wrong\n"
        '0,"AllReduce",4,8000,"float","sum",1,2.0,4.0,6.0,"5"\n',
        "#wrong,busbw,algbw,time,inplace,redop,type,size,gpus,collective\n5,6,4,2,1,sum,float,8000,4,\x1b[1mALLREDUCE\n",
        "0;AllReduce;4;8000;float;sum;1;2,0;4,0;6,0;5\n",
        '{"name":"AllReduce","gpus":4,"size":8000,"inPlace":1,"time":2,"algBw":4,"busBw":6,"#wrong":"5"}\n',
    ],
)
def test_rccl_records(read, text):
    report = read(text)
    [row] = report.collectives
    assert (row.op, row.ranks, row.in_place, row.busbw_gb_s, row.wrong) == ("all_reduce", 4, True, 6, 5)
    assert (row.backend, report.benchmarks["all_reduce"].status) == ("rccl", "failed")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step 1 loss 2.3\nNCCL INFO comm done; the perf test may fail\n", "it is not a recording"),
        (preamble() + rows().replace(".", ","), "line 7 has a cell that is no number"),
        (preamble() + CRASH, "unhandled system error"),
        ("Build all_reduce_perf first.\n", "has no table"),
        ("%PDF-1.7", "it is a PDF"),
    ],
)
def test_a_refusal_names_the_real_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.fixture
def pairwise_logs(tmp_path):
    """n3 is slow with everyone, n1 with n5 crashed, and n2 with n5 never started."""
    folder = tmp_path / "pairs"
    folder.mkdir()
    for first in range(1, 6):
        for second in range(first + 1, 6):
            start = preamble([f"n{first}"] * 2 + [f"n{second}"] * 2)
            text = start + rows(20 if 3 in (first, second) else 40) + FOOTER
            (folder / f"n{first}_n{second}.out").write_text({(1, 5): start, (2, 5): ""}.get((first, second), text))
    (folder / "n1_n5.err").write_text(CRASH)
    (folder / "n1_n2.err").touch()
    (folder / "notes.txt").write_text("rack 7")
    return folder


def test_wrong_values_fail_a_run_even_in_a_row_that_cannot_be_read(read):
    report = read(
        "0,AllReduce,1,8,8,1,1024,float,sum,0,5,0.2,0.35,0\n0,AllReduce,1,8,8,1,2048,float,sum,0,5,nan,nan,7\n"
    )
    assert (report.benchmarks["all_reduce"].status, len(report.collectives)) == ("failed", 1)


def test_a_size_with_a_spreadsheets_thousands_separators(read):
    [row] = read('0,AllReduce,1,8,8,1,"1,048,576",float,sum,0,55.66,18.84,32.97,0\n').collectives
    assert (row.bytes, row.busbw_gb_s) == (1048576, 32.97)


def test_a_folder_of_pairs_is_one_recording(pairwise_logs):
    report = imported(pairwise_logs)
    result = report.benchmarks["all_reduce"]
    assert (result.n, result.fail, list(report.nodes)) == (10, 2, ["n1", "n2", "n3", "n4", "n5"])
    assert [finding.node for finding in report.findings if finding.code == "slow_link"] == ["n3"]
    assert [name for name, node in report.nodes.items() if node.unfinished] == ["n1", "n2", "n5"]
    assert "all_reduce failed on n2, n5: n2_n5.out holds no result: it is empty." in report.problems
    assert "These files hold no nccl-tests output: notes.txt." in report.problems
    assert report == imported(pairwise_logs.with_name(shutil.make_archive(pairwise_logs, "zip", pairwise_logs)[-9:]))


def test_commands_take_foreign_files_directly(bench, pairwise_logs):
    report = bench.run("report", pairwise_logs, "--json", "--fail-on", "slow_link")
    assert (report.code, report.report["source"]) == (1, "nccl-tests")
    assert bench.run("replay", pairwise_logs, "--json").report == report.report
    compared = bench.run("compare", pairwise_logs / "n1_n2.out", pairwise_logs / "n1_n3.out", "--fail-below", 0.9)
    assert compared.code == 1
    assert not list(bench.folder.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("name", "statuses", "ranks", "last_time_us"),
    [
        ("01", {"all_to_all": "failed", "sendrecv": "ok"}, 4, 178957),
        ("02", {"all_reduce": "ok"}, 2, 35791),
        ("03", {"all_reduce": "failed"}, 4, 19.42665),
        ("04", {"all_reduce": "ok"}, 4, 107374),
        ("05", {"all_reduce": "ok"}, 2, 5525),
        ("06", {"sendrecv": "ok"}, 16, 178957),
        ("07", {"all_reduce": "ok"}, 4, 107374),
        ("08", {"all_reduce": "ok"}, 2, 89478),
        ("08b", {"all_reduce": "ok"}, 16, 17180),
        ("09", {"all_reduce": "ok"}, 8, 23861),
        ("12", {"all_reduce": "failed"}, 4, 107374),
        ("20", {"all_reduce": "ok"}, 8, 55.1),
    ],
)
def test_the_reference_cases(tmp_path, name, statuses, ranks, last_time_us):
    [path] = shared("cases").glob(f"{name}-*")
    report = imported(shutil.copy(path, tmp_path / "a name that says nothing"))
    assert {bench: each.status for bench, each in report.benchmarks.items()} == statuses
    last = report.collectives[-1]
    assert (last.ranks, last.time_us, last.in_place) == (ranks, pytest.approx(last_time_us), True)
