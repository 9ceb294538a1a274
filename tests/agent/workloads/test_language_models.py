"""Llama's training and generation, and the other workloads of milabench's current suite."""

import importlib
import itertools

import msgspec
import pytest
import torch
from msgspec.structs import replace
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.fake_cuda.doubles import H100, FakeGpu
from tests.fake_cuda.jobs import gpu_jobs, run_on_fake_gpu, shortened, suite_of
from tests.harness import ROOT, nodes
from workbench.catalog import WORKLOADS
from workbench.catalog.language_models import SHAPES
from workbench.catalog.llama import LlamaOptions
from workbench.catalog.llm import LlmOptions
from workbench.protocol.events import Metric, Note, Rate
from workbench.protocol.jobs import ObservationWindows
from workbench.suite.loading import load_suite
from workbench.suite.planning import plan
from workbench_agent.worker import stopwatch
from workbench_agent.workloads.llm import generation, training
from workbench_agent.workloads.llm.model import NextTokenLoss, build_llama, materialize

CPU = torch.device("cpu")
SMALL = LlmOptions(model="llama-3.1-8b", batch_size=2).for_smoke()


def parameters(model):
    return sum(weight.numel() for weight in model.parameters())


def small_llama(lora_rank=None):
    torch.manual_seed(0)
    llama = build_llama(SMALL.shape, lora_rank)
    materialize(llama, CPU)
    return llama


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("smollm2-360m", 361_821_120),
        ("llama-3.2-1b", 1_235_814_400),
        ("llama-3.2-3b", 3_212_749_824),
        ("llama-3.1-8b", 8_030_261_248),
        ("llama-3.1-70b", 70_553_706_496),
        ("llama2-7b", 6_738_415_616),
        ("llama2-13b", 13_015_864_320),
        ("llama2-70b", 68_976_648_192),
    ],
)
def test_each_model_has_its_published_parameters(name, published):
    assert parameters(build_llama(SHAPES[name])) == SHAPES[name].parameters == published


def test_stable_diffusion_has_its_published_parameters_and_trains_only_the_unet():
    from workbench_agent.workloads.training.diffusion import StableDiffusion

    with torch.device("meta"):
        model = StableDiffusion(miniature=False)
    assert [parameters(part) for part in (model.unet, model.vae, model.text_encoder)] == [
        865_910_724,
        83_653_863,
        340_387_840,
    ]
    assert sum(weight.numel() for weight in model.parameters() if weight.requires_grad) == 865_910_724


@pytest.mark.parametrize("method", ["lora", "full"])
def test_lora_changes_the_adapters_alone_and_full_training_every_matrix(inline, monkeypatch, method):
    options, build_model, built = replace(SMALL, method=method), training.build_model, []

    def build_and_keep(*arguments, **keywords):
        model = build_model(*arguments, **keywords)
        built.extend((name, weight, weight.detach().clone()) for name, weight in model.named_parameters())
        return model

    monkeypatch.setattr(training, "build_model", build_and_keep)
    windows = ObservationWindows(interval_steps=1, skip=0, stop=2)
    inline(lambda job: training.run(job, options), definition="llm", windows=windows)
    changed = {name for name, weight, before in built if not torch.equal(weight, before)}
    # A step is too small to move a norm's weight of 1 in bf16.
    assert changed == {name for name, *_ in built if ("lora_" in name if method == "lora" else "norm" not in name)}
    assert sum(weight.numel() for _, weight, _ in built if weight.requires_grad) == options.trained_parameters
    assert {weight.dtype for _, weight, _ in built} == {torch.bfloat16}


def test_our_loop_over_the_layers_gives_the_librarys_loss():
    llama, tokens = small_llama().float(), torch.randint(1024, (2, 33))
    assert NextTokenLoss(llama, 2)(tokens).item() == pytest.approx(llama(tokens, labels=tokens).loss.item(), rel=1e-6)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_the_flop_count_is_that_of_torchs_counter_at_full_size(method):
    options = LlmOptions(model="llama-3.1-8b", method=method, sequence_length=2048, layers=3)
    model = NextTokenLoss(build_llama(options.shape, options.adapter_rank), recomputed_layers=0)
    # So that the first layer finds its input's gradient, as the other 31 do.
    model.llama.model.embed_tokens.requires_grad_()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.empty(1, 2049, dtype=torch.long, device="meta")).backward()
    assert counter.get_total_flops() / 2048 == pytest.approx(options.flops_per_token, rel=1e-6)


@pytest.mark.parametrize(("gpu", "peak_tflops"), [(H100, 989), (FakeGpu("NVIDIA X9", 2**36, (9, 0)), None)])
def test_mfu_is_given_only_where_the_peak_is_known(gpu, peak_tflops):
    entry = {"definition": "llm", "argv": {"--model": "llama-3.1-8b", "--layers": 2}, "plan": {"method": "njobs"}}
    events = run_on_fake_gpu(shortened(next(gpu_jobs(suite_of("x", entry)))), gpu=gpu)
    [rate] = (event for event in events if isinstance(event, Rate))
    tflops = rate.rate / 2 * LlmOptions(model="llama-3.1-8b", layers=2).flops_per_token / 1e12  # on each of two GPUs
    wanted = {"model_tflops": tflops} | ({"mfu": 100 * tflops / peak_tflops} if peak_tflops else {})
    assert {event.metric: event.value for event in events if isinstance(event, Metric)} == pytest.approx(wanted)
    assert any("no MFU" in event.message for event in events if isinstance(event, Note)) == (not peak_tflops)


def test_generation_feeds_one_token_at_a_time_and_gives_what_the_whole_text_would():
    llama, text, fed = small_llama().float().eval(), torch.randint(1024, (2, 9)), []
    with llama.model.embed_tokens.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0].shape[1])):
        generated = list(itertools.islice(generation.generate(llama, text), 4))
    assert fed == [9, 1, 1, 1]
    for token, logits in generated:
        torch.testing.assert_close(logits, llama(text, use_cache=False).logits[:, -1:])
        text = torch.cat([text, token], dim=1)


def test_generation_reports_its_latencies_and_its_share_of_the_bandwidth(inline, monkeypatch):
    clock = itertools.accumulate(itertools.cycle([7, 0.5, *[0.01] * 6, 0.08]))  # a request, and then its eight tokens
    monkeypatch.setattr(stopwatch, "now", lambda _: float(next(clock)))
    monkeypatch.setattr(generation, "_copy_bytes_s", lambda *_: 1e9)
    options, windows = LlamaOptions().for_smoke(), ObservationWindows(interval_steps=1, skip=1, stop=0)
    done = inline(lambda job: generation.run(job, options), definition="llama", windows=windows)
    weights = parameters(build_llama(options.shape)) - 1024 * 128
    cached = 2 * 2 * 64 * (16 + 4)  # layers, keys and values, their width, and the tokens halfway through
    assert {event.metric: event.value for event in done.of(Metric)} == pytest.approx(
        {
            "time_to_first_token_ms": 500,
            "time_between_tokens_ms": 20,
            "time_between_tokens_p99_ms": 75.8,
            "bandwidth_share": 100 * 2 * (weights + cached) / 0.02 / 1e9,
            "copy_gb_s": 1,
        }
    )
    assert [rate.unit for rate in done.of(Rate)] == ["tokens/s"]


@pytest.mark.parametrize("name", ["resnet50", "resnet152-ddp-gpus", "lightning", "diffusion-single", "bf16"])
def test_the_other_new_entries_run_under_smoke(inline, name):
    [entry] = (each for each in load_suite(str(ROOT / "tests/milabench_2026.yaml")).entries if each.name == name)
    workload, work = WORKLOADS[entry.definition], plan(name, entry.config, on_cpu=True, smoke=True).work
    options = msgspec.convert(work.options, workload.options)
    if workload.module == "training.ddp_classifier":
        options = replace(options, model="resnet18", image_size=32)  # this CPU may only emulate bf16
    run = importlib.import_module(f"workbench_agent.workloads.{workload.module}").run
    windows = ObservationWindows(interval_steps=1, skip=0, stop=0)
    [rate] = inline(lambda job: run(job, options), definition=entry.definition, windows=windows).of(Rate)
    assert rate.rate > 0
    assert (rate.loss is None) == (name == "bf16")


def test_fsdp_trains_across_two_agents(bench):
    agents = [bench.agent(name) for name in "ab"]
    run = bench.run("run", "llm", "--smoke", "--select", "train-fleet", "--nodes", nodes(*agents), "--json")
    result = run.report["benchmarks"]["train-fleet"]
    assert (result["status"], result["ngpu"], result["unit"]) == ("ok", 2, "tokens/s")
    # A new model knows nothing of random tokens, so its loss is the logarithm of its vocabulary of 1,024.
    assert [rate["loss"] for rate in run.events("rate")] == pytest.approx([6.93] * 3, abs=0.2)
