from tests.harness import free_port, nodes
from tests.standin.driver import StandIn, build


def verdicts(doctor):
    return {(check["node"], check["check"]): check["status"] for check in doctor.report["checks"]}


def test_healthy_nodes_pass_by_really_training_and_meeting(bench):
    doctor = bench.run("doctor", "--nodes", nodes(bench.agent("a"), bench.agent("b")), "--json")
    assert (doctor.code, doctor.report["ok"], doctor.report["differences"]) == (0, True, {})
    assert {verdicts(doctor)[node, check] for node in "ab" for check in ("link", "torch", "ports", "clock")} == {"ok"}


def test_faults_and_differences_are_named(bench):
    (bench.folder / "torch.py").write_text("raise ImportError('libcudnn is missing')")
    broken, dead = bench.agent("broken", env={"PYTHONPATH": str(bench.folder)}), f"127.0.0.1:{free_port()}"
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=1) as nvml:
        other = bench.agent("other", "--watch-only", env=nvml.variables | {"CUDA_VISIBLE_DEVICES": "0"})
        (bench.folder / "config" / "workbench" / "cluster.key").chmod(0o644)
        doctor = bench.run("doctor", "--nodes", f"{nodes(broken, other)},{dead}", "--json")
        text = bench.run("doctor", "--nodes", nodes(broken, other))
    assert (doctor.code, text.code) == (3, 1)
    expected = {
        ("broken", "torch"): "failed",
        ("other", "torch"): "skipped",
        ("other", "driver"): "ok",
        (dead, "link"): "failed",
        (None, "key"): "warning",
    }
    assert {key: verdicts(doctor)[key] for key in expected} == expected
    assert doctor.report["differences"]["gpu_model"] == {"none": ["broken"], "Stand-in H100": ["other"]}
    assert "libcudnn is missing" in text.stdout
    assert "chmod 600" in text.stdout
