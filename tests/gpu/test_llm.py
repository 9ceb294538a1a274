"""The `llm` suite, with the largest models that fit."""

from tests.gpu.checks import not_ok, run_suite


def test_the_models_that_it_picks_fit_and_give_every_figure(bench):
    run = run_suite(bench, "llm", "--set", "*.voir.options.stop=2")
    assert set(not_ok(run)) <= {"train-node", "train-fleet"}
    assert run.code == 0
    metrics = {(row["bench"], row["metric"]): row["value"] for row in run.report["metrics"]}
    print(metrics, run.report["scaling"])
    if not any("no MFU" in note for note in run.report["benchmarks"]["train-gpu"]["notes"]):
        assert 10 < metrics["train-gpu", "mfu"] < 80
    assert metrics["generate-64", "time_to_first_token_ms"] > metrics["generate-64", "time_between_tokens_ms"]
    if run.report["benchmarks"]["train-node"]["status"] == "ok":
        assert [row["bench"] for row in run.report["scaling"]] == ["train-node"]
