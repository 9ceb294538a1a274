import pytest

from workbench.protocol.events import Device
from workbench_agent.telemetry.messages import Identity
from workbench_agent.telemetry.visibility import mark_usable

UUIDS = ("GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44")


def choose(visible=None, models="AAAA", buses="1234", **environ):
    gpus = [
        Identity(Device(gpu=gpu, uuid=UUIDS[gpu], model=model, pci_bus_id=f"00000000:0{buses[gpu]}:00.0"))
        for gpu, model in enumerate(models)
    ]
    devices, alerts = mark_usable(gpus, environ if visible is None else environ | {"CUDA_VISIBLE_DEVICES": visible})
    return [device.gpu for device in devices if device.usable], bool(alerts)


@pytest.mark.parametrize(
    ("visible", "usable", "warns"),
    [
        (None, [0, 1, 2, 3], False),
        ("", [], False),
        ("-1", [], False),
        ("NoDevFiles", [], False),
        ("3, 1,", [1, 3], False),
        ("0,2,-1,1", [0, 2], False),
        ("0,4,1", [0], True),
        ("1,x,2", [1], True),
        ("1,1", [], True),
        ("²", [], True),
        ("GPU-cc44,GPU-b", [2, 3], False),
        ("GPU-b,GPU-aa,GPU-c", [2], True),
        ("GPU-ff", [], True),
        ("GPU-b,0", [2], True),
    ],
)
def test_the_list_is_read_as_cuda_reads_it(visible, usable, warns):
    assert choose(visible) == (usable, warns)


def test_indices_follow_the_bus():
    assert choose("0", buses="4321") == ([3], False)


def test_an_index_among_unlike_gpus_is_not_guessed():
    assert choose("0", models="AABB") == ([], True)
    assert choose("0", models="AABB", CUDA_DEVICE_ORDER="PCI_BUS_ID") == ([0], False)
    assert choose("3,2,1,0", models="AABB") == ([0, 1, 2, 3], False)
    assert choose("GPU-b", models="AABB") == ([2], False)


def test_slurm_narrows_the_choice():
    assert choose(SLURM_JOB_GPUS="1,2") == ([1, 2], False)
    assert choose(SLURM_JOB_GPUS="1,2", SLURM_STEP_GPUS="2") == ([2], False)
    assert choose("0,1", SLURM_JOB_GPUS="1,2") == ([1], False)


def test_under_a_cgroup_slurm_ids_are_not_indices():
    assert choose("0,1", models="AA", SLURM_JOB_GPUS="6,7") == ([0, 1], False)


def test_mig_needs_an_instance():
    gpus = [
        Identity(Device(gpu=0, uuid="GPU-a", mig=True)),
        Identity(Device(gpu=1, uuid="GPU-b", mig=True), ("MIG-c",)),
    ]
    devices, alerts = mark_usable(gpus, {})
    assert [(device.uuid, device.usable) for device in devices] == [("GPU-a", False), ("MIG-c", True)]
    assert [alert.code for alert in alerts] == ["mig", "mig"]
