"""The compiled mode of `llm` and `llama`: its results, its graphs, and what it does when it cannot run as asked."""

import functools
import itertools
import shutil

import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch._dynamo.testing import CompileCounterWithBackend

from tests.agent.workloads.test_language_models import SMALL, small_llama
from workbench.catalog.llama import LlamaOptions
from workbench.protocol.events import Metric, Note, Rate
from workbench.protocol.jobs import ObservationWindows
from workbench_agent.worker.device import TorchDevice
from workbench_agent.workloads.llm import generation, recomputation, training
from workbench_agent.workloads.llm.model import build_llama
from workbench_agent.workloads.llm.static_decoder import StaticDecoder

ONE_RATE = ObservationWindows(interval_steps=1, skip=0, stop=0)
COMPILED = replace(SMALL, mode="compiled")


@pytest.fixture
def graphs(monkeypatch):
    """Counts what is compiled. The graphs are traced as for Inductor, and then run as they are."""
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=counter))
    return counter


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


def first(generated, count):
    tokens, logits = zip(*((a.clone(), b.clone()) for a, b in itertools.islice(generated, count)), strict=True)
    return torch.cat(tokens, dim=1), torch.cat(logits, dim=1)


def sharp_llama():
    """A new model attends to all tokens alike, which would hide a wrong position or mask."""
    llama = small_llama().float().eval()
    for layer in llama.model.layers:
        layer.self_attn.q_proj.weight.data *= 30
    return llama


def test_the_decoder_chooses_eager_modes_tokens_request_after_request_with_one_graph_for_each_pass(graphs):
    decoder, reference = StaticDecoder(sharp_llama(), 2, 9, 12), sharp_llama()
    decoder.compile(graphed=False)
    for prompts in torch.randint(1024, (3, 2, 9)):
        tokens, logits = first(decoder.generate(prompts), 12)
        wanted_tokens, wanted_logits = first(generation.generate(reference, prompts), 12)
        assert torch.equal(tokens, wanted_tokens)
        torch.testing.assert_close(logits, wanted_logits, atol=1e-5, rtol=1e-4)
    assert graphs.frame_count == 2


def test_the_whole_decoding_step_is_one_graph_that_is_never_recompiled(graphs):
    decoder = StaticDecoder(small_llama().eval(), 2, 9, 12)
    decoder.prefill()
    step = torch.compile(decoder.decode, fullgraph=True)
    for _ in range(11):
        step()
    assert graphs.frame_count == 1


def test_neither_pass_reads_a_value_on_the_host():
    """The meta device has no values, so reading one, or a shape that depends on one, would raise."""
    decoder = StaticDecoder(build_llama(LlamaOptions(model="llama-3.1-8b", layers=2).shape), 64, 512, 128)
    tokens, logits = first(decoder.generate(torch.zeros(64, 512, dtype=torch.long)), 3)
    assert (tokens.shape, logits.shape) == ((64, 3), (64, 3, 128_256))
    with pytest.raises(RuntimeError, match="meta"):
        tokens[0, 0].item()


def trained(inline, options, sharded):
    """The loss of each of four steps on one batch, which the model thus learns."""
    losses = []

    def train(job):
        torch.manual_seed(0)
        trainer = training.Trainer(options, TorchDevice(job), sharded=sharded)
        if options.mode == "compiled":
            trainer.model.compile_parts()
        for recomputed in (3, 2, 1, 0):
            trainer.model.recomputed_layers = recomputed if options.mode == "compiled" else 3
            torch.manual_seed(1)
            losses.append(trainer.step())

    inline(train)
    return losses


@pytest.fixture
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(("method", "sharded", "layer_graphs"), [("full", False, 1), ("lora", True, 2)])
def test_the_loss_follows_eager_modes_however_many_layers_are_recomputed(
    inline, graphs, one_rank, monkeypatch, method, sharded, layer_graphs
):
    monkeypatch.setattr(training, "build_llama", lambda *shape: build_llama(*shape).float())
    eager = replace(SMALL, method=method, layers=3)
    wanted = trained(inline, eager, sharded)
    assert wanted[-1] < wanted[0] - 0.01
    assert trained(inline, replace(eager, mode="compiled"), sharded) == pytest.approx(wanted, abs=1e-4)
    # Under LoRA, the first layer alone finds no gradient for its input. The last graph is the loss.
    assert graphs.frame_count == layer_graphs + 1


def run_training(inline, options):
    done = inline(lambda job: training.run(job, options), definition="llm", windows=ONE_RATE)
    return done, {event.metric: event.value for event in done.of(Metric)}


@pytest.mark.parametrize(("spare_layers", "recomputed"), [(-0.5, 6), (0.5, 5), (3.5, 2), (99, 0)])
def test_only_the_layers_that_do_not_fit_are_recomputed(inline, uncompiled, monkeypatch, spare_layers, recomputed):
    monkeypatch.setattr(recomputation, "_measure_step", lambda *_: (1000, 100))
    monkeypatch.setattr(recomputation, "capacity_bytes", lambda *_: (1000 + 100 * spare_layers) / 0.9)
    assert run_training(inline, replace(COMPILED, layers=6))[1]["recomputed_layers"] == recomputed


def test_what_a_layer_keeps_is_measured_without_its_weights(inline):
    def kept_bytes(batch):
        found = []

        def measure(job):
            device = TorchDevice(job)
            trainer = training.Trainer(replace(SMALL, batch_size=batch), device, sharded=False)
            found.append(recomputation._measure_step(device, trainer.model, trainer.step)[1])

        inline(measure)
        return found[0]

    one, four = kept_bytes(1), kept_bytes(4)
    assert four / one == pytest.approx(4, rel=0.03)
    assert one > 2 * 32 * 3 * SMALL.shape.mlp  # the MLP's gate, its other branch and their product


def runs_out_when(monkeypatch, is_too_large):
    step = training.Trainer.step

    def limited(trainer):
        if is_too_large(trainer.model):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return step(trainer)

    monkeypatch.setattr(training.Trainer, "step", limited)


def test_more_is_recomputed_when_the_choice_runs_out_of_memory(inline, uncompiled, monkeypatch):
    runs_out_when(monkeypatch, lambda model: model.recomputed_layers < 4)
    done, metrics = run_training(inline, replace(COMPILED, layers=6))
    assert (metrics["recomputed_layers"], done.of(Rate)[0].unit) == (5, "tokens/s")
    assert done.of(Note)[-1].message == "Recomputing 3 of 6 layers ran out of memory, so 5 were chosen."


def test_only_a_model_that_we_chose_gives_way_to_a_smaller_one(inline, monkeypatch):
    options = replace(SMALL, model="llama-3.2-1b", layers=None, width=None, vocabulary=None, sequence_length=2)
    monkeypatch.setattr(training, "check_memory", lambda *_: None)
    monkeypatch.setattr(
        training, "build_llama", lambda shape, _: build_llama(SMALL.shape._replace(layers=shape.layers))
    )
    monkeypatch.setattr(torch, "randint", lambda _, shape, device: torch.zeros(shape, dtype=torch.long))
    runs_out_when(monkeypatch, lambda model: len(model.layers) == options.shape.layers)
    with pytest.raises(torch.OutOfMemoryError):
        run_training(inline, options)
    chosen = replace(options, model="auto").fitted_to(16 * 2**30)
    assert chosen.model == options.model
    done, _ = run_training(inline, chosen)
    message = "llama-3.2-1b did not fit the free memory, so smollm2-360m took its place."
    assert done.of(Note) == [Note(message=message, changes_work=True)]
    assert done.of(Rate)[0].unit == "tokens/s (smollm2-360m)"
    assert "model=smollm2-360m" in done.of(Metric)[0].labels


def broken_backend(*_):
    raise RuntimeError("ld: cannot find -lcuda")


@pytest.mark.parametrize("cause", ["this node has no g++", "cannot find -lcuda"])
def test_a_node_that_cannot_compile_says_why_and_marks_its_result(inline, monkeypatch, cause):
    torch.compiler.reset()
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: None if "g++" in cause else name)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=broken_backend))
    options = LlamaOptions(mode="compiled").for_smoke()
    done = inline(lambda job: generation.run(job, options), definition="llama", windows=ONE_RATE)
    [note] = done.of(Note)
    assert (cause in note.message, note.changes_work, done.of(Rate)[0].unit) == (True, True, "tokens/s (eager)")
    assert all("mode=eager" in each.labels and each.metric != "compile_s" for each in done.of(Metric))
