import itertools
import os
from types import SimpleNamespace

import msgspec
import pytest
import torch
import torch.distributed as dist

from tests.harness import wait_for
from workbench.catalog import CollectivesOptions
from workbench.protocol.events import Collective, Note
from workbench.protocol.jobs import EXIT_FAILED, EXIT_SKIPPED, WorkloadSpec
from workbench_agent.worker import process_group as fabric
from workbench_agent.worker.context import Failure
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.nccl_log import common_transport, nccl_log, network_in
from workbench_agent.workloads.collectives import sweep as collectives
from workbench_agent.workloads.collectives import validation as patterns
from workbench_agent.workloads.collectives.sweep import Case

ALL = "all_reduce,all_gather,reduce_scatter,broadcast,alltoall"
OPS = ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"]

# Rank 1 finds the last element of each int32 result changed, as after a faulty link.
CORRUPTING = """
import os, runpy, torch, torch.distributed as dist
def corrupting(real):
    def call(tensor, *rest):
        real(tensor, *rest)
        if os.environ["RANK"] == "1" and tensor.dtype == torch.int32:
            tensor[-1] += 1
    return call
for name in ("all_reduce", "broadcast", "all_to_all_single", "all_gather_single", "reduce_scatter_single"):
    name = name if hasattr(dist, name) else name.replace("_single", "_into_tensor" if "gather" in name else "_tensor")
    setattr(dist, name, corrupting(getattr(dist, name)))
runpy.run_module("workbench_agent.worker", run_name="__main__")
"""


@pytest.fixture
def lone_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_three_ranks_sweep_every_operation_and_type_and_only_the_first_speaks(workers):
    dtypes = ["float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64"]
    datatype = "float,half,bfloat16,double,int8,uint8,int32,int64,f8e4m3"
    options = {"collective": ALL, "datatype": datatype, "minbytes": 1026, "maxbytes": 2**18, "stepfactor": 128}
    work = WorkloadSpec(definition="collectives", options=options | {"iters": 3, "warmup_iters": 0})
    first, *others = workers(work, ranks=3)
    assert [outcome.code for outcome in (first, *others)] == [0, 0, 0]
    assert [outcome.events for outcome in others] == [[], []]
    results = first.of(Collective)
    assert [(result.op, result.dtype) for result in results[::2]] == list(itertools.product(OPS, dtypes))
    assert [result.progress for result in results] == [done / 80 for done in range(1, 81)]
    doubles = [(result.bytes, result.in_place) for result in results[::2] if result.dtype == "float64"]
    assert doubles == [(1024, True), (1008, False), (1008, False), (1024, True), (1008, False)]
    assert {result.bytes % (3 * 16) for result in results if not result.in_place} == {0}
    for result in results:
        assert (result.ranks, result.wrong, result.iters, result.backend, result.nodes) == (3, 0, 3, "gloo", ("n1",))
        assert (len(result.rank_time_us), result.transport, result.link_gbit) == (3, None, None)
        assert result.p99_us >= result.time_us >= max(result.rank_time_us) > 0
    left_out, caveat = first.of(Note)
    assert left_out.message == f"Left out {', '.join(OPS)} of float8_e4m3fn: Gloo has no such type."
    assert "reduce_scatter" in caveat.message


def test_one_wrong_value_on_one_rank_is_found_in_every_operation_and_fails_the_job(workers, tmp_path):
    (tmp_path / "corrupting.py").write_text(CORRUPTING)
    options = {"collective": ALL, "datatype": "int32,float", "minbytes": 2**20, "maxbytes": 2**20, "iters": 1}
    work = WorkloadSpec(definition="collectives", options=options, link_limit_bit_s=200_000_000)
    first, _ = workers(work, ranks=2, launcher=("sh", "-c", 'exec "$1" "$0"', tmp_path / "corrupting.py"))
    assert [(result.wrong, result.link_gbit) for result in first.of(Collective)] == [(1, 0.2), (0, 0.2)] * 5
    assert first.code == EXIT_FAILED
    assert f"{', '.join(OPS)} gave 5 wrong values" in first.reason


def test_a_job_with_nothing_left_is_skipped_with_each_reason(workers):
    options = {"collective": "all_gather", "datatype": "uint32,double", "minbytes": 8, "maxbytes": 8}
    for outcome in workers(WorkloadSpec(definition="collectives", options=options), ranks=2):
        assert outcome.code == EXIT_SKIPPED
        assert "uint32: Gloo has no such type" in outcome.reason
        assert "float64: it needs 32 bytes" in outcome.reason


def test_a_backend_is_asked_what_it_lacks(lone_rank):
    untabled = SimpleNamespace(backend="other", torch=torch.device("cpu"))
    assert collectives.refusal("all_reduce", "int32", untabled) is None
    assert "scalar type" in collectives.refusal("all_reduce", "int16", untabled)


@pytest.mark.parametrize(("op", "factor"), list(zip(OPS, [1.5, 0.75, 0.75, 1, 0.75], strict=True)))
def test_bandwidth_follows_nccl_tests_from_the_slowest_rank(op, factor):
    result = collectives.summarise(Case(op, "float32", 10**9), [[1, 4, 1], [2, 1, 1], [1, 1, 9], [1, 1, 1]])
    assert (result.time_us, result.p99_us, result.rank_time_us) == (4e6, 9e6, (1e6,) * 4)
    assert (result.algbw_gb_s, result.busbw_gb_s) == (0.25, 0.25 * factor)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2])
@pytest.mark.parametrize("ranks", [2, 300])
def test_a_sum_is_exact_in_narrow_types_and_misses_no_rank(dtype, ranks):
    total = torch.zeros(20_000, dtype=dtype)
    part = torch.empty_like(total)
    for rank in range(ranks):
        assert rank not in (1, ranks - 1) or patterns.count_wrong(total, patterns.total(ranks, dtype)) > 0
        patterns.fill(part, patterns.addend(rank, ranks, dtype))
        total = (total.float() + part.float()).to(dtype)
    assert patterns.count_wrong(total, patterns.total(ranks, dtype)) == 0


def test_wrong_values_are_counted_in_every_chunk_and_a_shifted_block_shows():
    buffer, values = torch.empty(1_100_000), patterns.own(0, torch.float32)
    patterns.fill(buffer, values)
    assert patterns.count_wrong(buffer[4096:], values, offset=4096) == 0
    assert patterns.count_wrong(buffer[4096:], values) > 1_000_000
    assert patterns.count_wrong(buffer, patterns.own(1, torch.float32)) > 1_000_000
    buffer[5], buffer[-1] = 0, float("nan")
    assert patterns.count_wrong(buffer, values) == 2


def test_one_rank_is_refused(inline):
    with pytest.raises(Failure, match="One rank"):
        inline(lambda job: collectives.run(job, CollectivesOptions()))


@pytest.mark.parametrize("options", [{"collective": "all_reduce,gather"}, {"datatype": "float,"}])
def test_an_unknown_name_is_refused_with_the_known_ones(options):
    with pytest.raises(msgspec.ValidationError, match=r"must be one or more of (all_reduce|float32)"):
        msgspec.convert(options, CollectivesOptions)


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if not k.startswith("NCCL_")})
    return os.environ


@pytest.mark.parametrize(
    ("pairwise", "variable", "in_file", "expected"),
    [
        (True, None, None, "Ring"),
        (False, None, None, None),
        (True, "NVLS", "Tree", "NVLS"),
        (True, None, "Tree", "Tree"),
    ],
)
def test_the_pairwise_sweep_forces_ring_unless_the_user_chose(
    environment, tmp_path, pairwise, variable, in_file, expected
):
    (tmp_path / "nccl.conf").write_text(f"#NCCL_ALGO=PAT\nNCCL_ALGO={in_file}\n" if in_file else "")
    environment["NCCL_CONF_FILE"] = str(tmp_path / "nccl.conf")
    if variable:
        environment["NCCL_ALGO"] = variable
    notes = []
    job = SimpleNamespace(spec=SimpleNamespace(on_cpu=False), note=notes.append)
    assert collectives.choose_algorithm(job, CollectivesOptions(pairwise=pairwise)) == expected
    forced = expected == "Ring"
    assert (environment.get("NCCL_ALGO"), bool(notes)) == ("Ring" if forced else variable, forced)


def test_the_transport_is_read_from_our_own_log_whose_warnings_are_passed_on(environment, lone_rank, inline, capsys):
    found = []
    with nccl_log() as log:
        assert environment["NCCL_DEBUG"] == "INFO"
        unknown = inline(lambda job: found.append(fabric.find_transport(job, TorchDevice(job), log)))
        with open(environment["NCCL_DEBUG_FILE"], "w") as file:  # noqa: PTH123
            file.write(
                "a-1:41:41 [0] NCCL INFO NET/Socket : Using [0]eth0:10.0.0.5<0>\n"
                "a-1:41:41 [0] NCCL INFO Using network AWS Libfabric\n"
                "a-1:41:77 [0] misc/socket.cc:50 NCCL WARN Connection closed by remote peer\n"
            )
        known = inline(lambda job: found.append(fabric.find_transport(job, TorchDevice(job), log)))
    assert found == [None, "AWS Libfabric"]
    assert (len(unknown.of(Note)), known.events) == (1, [])
    assert capsys.readouterr().err == "a-1:41:77 [0] misc/socket.cc:50 NCCL WARN Connection closed by remote peer\n"


def test_a_warning_is_passed_on_while_the_job_still_runs(environment, capsys):
    with nccl_log() as log:
        log.write_text("a-1:41:77 [0] NCCL WARN NET/IB : Got completion with error 12\n")
        assert "error 12" in wait_for(lambda: capsys.readouterr().err)


@pytest.mark.parametrize(("level", "network"), [("INFO", "IB"), ("WARN", None)])
def test_a_users_log_settings_and_file_are_kept(environment, tmp_path, level, network):
    environment.update(NCCL_DEBUG=level, NCCL_DEBUG_FILE=f"{tmp_path}/nccl.%p")
    before, file = dict(environment), tmp_path / f"nccl.{os.getpid()}"
    file.write_text("[2025-03-01 10:00:00] a-1:41:41 [0] NCCL INFO Using network IB\n")
    with nccl_log() as log:
        assert network_in(log) == network
    assert environment == before
    assert file.exists()


def test_one_rank_on_sockets_makes_the_transport_sockets():
    assert common_transport(["IB", None, "Socket", "IB"]) == "Socket"
    assert common_transport(["IB", "IB"]) == "IB"
    assert common_transport(["IB", None]) is None


def test_log_settings_in_ncclconf_are_kept_too(environment, tmp_path):
    (tmp_path / "nccl.conf").write_text(f"NCCL_DEBUG=INFO\nNCCL_DEBUG_FILE={tmp_path}/site.log\n")
    environment["NCCL_CONF_FILE"] = str(tmp_path / "nccl.conf")
    with nccl_log() as log:
        assert (log, "NCCL_DEBUG" in environment) == (tmp_path / "site.log", False)
