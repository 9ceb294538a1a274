"""A few small steps of each kind of model in `ao476`."""

from tests.gpu.checks import not_ok, run_suite

ENABLED = (
    "resnet50,convnext_large-tf32-fp16,t5,reformer,whisper,resnet152-multi,focalnet,opt-1_3b,stargan,super-slomo,dlrm"
)
DISABLED = ("opt-6_7b", "ppo", "td3")


def test_every_family_takes_its_steps(bench):
    enabling = [f"--set={name}.enabled=true" for name in DISABLED]
    assert not_ok(run_suite(bench, "ao476", "--smoke", "--select", ",".join([ENABLED, *DISABLED]), *enabling)) == {}
