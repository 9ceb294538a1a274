"""The `llm` suite, with the largest models that fit."""

import itertools

from tests.gpu.checks import not_ok, run_suite


def test_the_models_that_it_picks_fit_and_give_every_figure(bench):
    run = run_suite(bench, "llm", "--exclude", "small", "--set", "*.voir.options.stop=2")
    assert set(not_ok(run)) <= {"train-node", "train-fleet"}
    assert run.code == 0
    metrics = {(row["bench"], row["metric"]): row["value"] for row in run.report["metrics"]}
    print(metrics, run.report["scaling"])
    assert {result["unit"] for result in run.report["benchmarks"].values()} <= {"tokens/s", None}  # no fallback
    if not any("no MFU" in note for note in run.report["benchmarks"]["train-gpu"]["notes"]):
        assert 10 < metrics["train-gpu", "mfu"] < 80
    assert metrics["generate-64", "time_to_first_token_ms"] > metrics["generate-64", "time_between_tokens_ms"]
    assert 20 < metrics["generate-1", "bandwidth_share"] < 115
    if run.report["benchmarks"]["train-node"]["status"] == "ok":
        assert [row["bench"] for row in run.report["scaling"]] == ["train-node"]


def test_replayed_graphs_give_the_logits_of_the_librarys_model(bench):
    import torch

    from workbench.catalog.language_models import SHAPES
    from workbench_agent.workloads.llm.model import build_llama, materialize
    from workbench_agent.workloads.llm.static_decoder import StaticDecoder

    llama = build_llama(SHAPES["llama-3.2-1b"]._replace(layers=2)).eval()
    materialize(llama, torch.device("cuda"))
    decoder = StaticDecoder(llama, 4, 33, 8)
    decoder.compile(graphed=True)
    for text in torch.randint(1024, (2, 4, 33), device="cuda"):
        for tokens, logits in itertools.islice(decoder.generate(text), 8):
            with torch.no_grad():
                wanted = llama(text, use_cache=False, logits_to_keep=1).logits
            assert (logits - wanted).float().norm() < 0.05 * wanted.float().norm()
            text = torch.cat([text, tokens], dim=1)
