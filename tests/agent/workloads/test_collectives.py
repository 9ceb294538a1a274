import pytest
import torch

from workbench.protocol.events import Collective
from workbench.protocol.jobs import Work
from workbench.protocol.options import CollectivesOptions
from workbench_agent.workloads import collectives
from workbench_agent.workloads.job import Failure


def test_three_ranks_sweep_and_stop_together_and_only_the_first_speaks(workers):
    options = {"minbytes": 1026, "maxbytes": 2**16, "stepfactor": 4, "iters": 3}
    first, *others = workers(Work(definition="collectives", options=options), ranks=3)
    assert [outcome.code for outcome in (first, *others)] == [0, 0, 0]
    assert [outcome.events for outcome in others] == [[], []]
    results = first.of(Collective)
    assert [(result.bytes, result.progress) for result in results] == [(1024, 1 / 3), (4104, 2 / 3), (16416, 1)]
    for result in results:
        assert (result.ranks, result.wrong, result.iters, result.backend, result.nodes) == (3, 0, 3, "gloo", ("n1",))
        assert len(result.rank_time_us) == 3
        assert result.p99_us >= result.time_us >= max(result.rank_time_us) > 0


def test_bandwidth_follows_nccl_tests_from_the_slowest_rank():
    result = collectives.summarise(10**9, [[1, 4, 1], [2, 1, 1], [1, 1, 9], [1, 1, 1]])
    assert (result.time_us, result.p99_us, result.rank_time_us) == (4e6, 9e6, (1e6,) * 4)
    assert (result.algbw_gb_s, result.busbw_gb_s) == (0.25, 0.375)


def test_wrong_values_are_counted_in_every_chunk():
    total = torch.zeros(1_100_000)
    for rank in range(3):
        part = torch.empty_like(total)
        collectives.fill(part, rank)
        total += part
    assert collectives.count_wrong(total, 3) == 0
    assert collectives.count_wrong(total - part, 3) == len(total)
    total[5], total[-1] = total[6], float("nan")
    assert collectives.count_wrong(total, 3) == 2


def test_one_rank_is_refused(inline):
    with pytest.raises(Failure, match="One rank"):
        inline(lambda job: collectives.run(job, CollectivesOptions()))
