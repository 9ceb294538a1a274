import msgspec
import pytest
from torchvision import models

from workbench.catalog.mimic import MimicOptions
from workbench.protocol.events import Mimic, Note, Phase
from workbench.protocol.jobs import WorkloadSpec
from workbench_agent.workloads.mimic.experiment import vision_options
from workbench_agent.workloads.mimic.gradient_trace import GradientReady, buckets

MIB = 2**20


def test_gradients_gather_for_5_ms_or_64_mib_and_the_rest_is_flushed():
    gradients = [(1000, 1), (4999, 2), (5000, 4), (6000, 63 * MIB), (6001, MIB), (11000, 8), (11001, 16), (11002, 32)]
    assert buckets([GradientReady(*each) for each in gradients]) == [
        (5000, 7),
        (6001, 64 * MIB),
        (11001, 24),
        (11002, 32),
    ]


def test_two_ranks_report_every_field_and_a_timeline_of_every_gradient(workers):
    options = {"model": "squeezenet1_1", "batch_size": 2, "image_size": 64, "iters": 3, "warmup_iters": 1}
    first, second = workers(WorkloadSpec(definition="mimic", options=options, link_limit_bit_s=10**9), ranks=2)
    assert (first.code, second.code, second.events) == (0, 0, [])
    (result,) = first.of(Mimic)
    unset = {name for name, value in msgspec.structs.asdict(result).items() if value is None}
    assert unset == {"node", "seq", "gpu", "transport"}
    assert (result.model, result.dataset, result.framework) == ("squeezenet1_1", "imagenet", "ddp")
    assert (result.node_count, result.ranks, result.link_gbit, result.link_limited) == (1, 2, 1, True)

    weights = [weight.nbytes for weight in models.squeezenet1_1().parameters()]
    assert sorted(result.gradient_bytes) == sorted(weights)
    assert result.model_bytes == result.reduced_bytes == sum(result.allreduce_bytes) == sum(weights)
    assert (result.missed_fraction, result.scaled_mimic_us) == (0, result.mimic_us)
    assert result.overhead == pytest.approx(result.framework_us / result.mimic_us - 1)
    assert result.scaling_factor == pytest.approx(result.single_step_us / result.step_us)

    assert list(result.gradient_ready_us) == sorted(result.gradient_ready_us)
    assert 0 < result.gradient_ready_us[-1] <= result.backward_us
    assert result.gradient_ready_us[-1] < result.mimic_us
    assert 0 < result.framework_us < result.step_us
    plan = buckets(list(map(GradientReady, result.gradient_ready_us, result.gradient_bytes)))
    for bucket, start, end in zip(plan, result.allreduce_start_us, result.allreduce_end_us, strict=True):
        assert bucket.at_us <= start < end
    assert "training with DDP" in [phase.message for phase in first.of(Phase)]


@pytest.mark.parametrize(("asked", "smoke", "runs"), [("vgg16", True, "alexnet"), ("vgg16", False, "vgg16")])
def test_only_a_smoke_run_takes_a_smaller_model_and_it_says_so(inline, asked, smoke, runs):
    chosen = []
    outcome = inline(lambda job: chosen.append(vision_options(job, MimicOptions(model=asked)).model), smoke=smoke)
    assert chosen == [runs]
    assert [(note.changes_work, asked in note.message) for note in outcome.of(Note)] == [(True, True)] * smoke
