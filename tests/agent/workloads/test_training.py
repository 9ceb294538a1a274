from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torchvision.transforms.functional import pil_to_tensor

from workbench.catalog.huggingface import HuggingfaceOptions
from workbench.catalog.torchvision import TorchvisionOptions
from workbench.protocol.events import Note, Phase, Rate
from workbench.protocol.jobs import ObservationWindows
from workbench_agent.worker.context import Failure
from workbench_agent.worker.device import TorchDevice
from workbench_agent.workloads.training import huggingface, torchvision
from workbench_agent.workloads.training.images import NoiseImages
from workbench_agent.workloads.training.loop_parts import MixedPrecision

TWO_STEPS = ObservationWindows(interval_steps=1, skip=0, stop=1)


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "count", "shape"),
    [
        ("Bert", 109_514_298, (512,)),
        ("T5", 60_506_624, (1024,)),
        ("Reformer", 5_976_192, (4096,)),
        ("Whisper", 8_307_458, (80, 3000)),
    ],
)
def test_transformers_have_the_originals_parameters_and_inputs(name, count, shape):
    with torch.device("meta"):
        task = huggingface.TASKS[name](None, None)
    assert parameters(task.model) == count
    assert next(iter(task.sample().values())).shape == shape


@pytest.mark.parametrize("name", huggingface.TASKS)
def test_each_transformer_trains(inline, name):
    options = HuggingfaceOptions(model=name, batch_size=1, num_workers=0, sequence_length=64, layers=1)
    first, second = inline(lambda job: huggingface.run(job, options), windows=TWO_STEPS).of(Rate)
    assert second.loss < first.loss


def test_a_model_with_side_heads_trains_on_a_fixed_batch(inline):
    options = TorchvisionOptions(model="googlenet", fixed_batch=True).for_smoke()
    first, second = inline(lambda job: torchvision.run(job, options), windows=TWO_STEPS).of(Rate)
    assert second.loss < first.loss


def test_an_unknown_model_names_the_nearest():
    with pytest.raises(Failure, match="nearest is resnet152"):
        torchvision.build_model(TorchvisionOptions(model="resnet_152"))


@pytest.mark.parametrize(
    ("precision", "dtype", "notes"),
    [("fp32", torch.float32, 0), ("fp16", torch.float32, 1), ("tf32", torch.float32, 1), ("bf16", torch.bfloat16, 0)],
)
def test_a_cpu_runs_bf16_and_owns_up_to_the_other_modes(inline, precision, dtype, notes):
    def multiply(job):
        with MixedPrecision(TorchDevice(job), precision).autocast():
            assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype

    assert [note.changes_work for note in inline(multiply).of(Note)] == [True] * notes


def test_images_made_at_once_are_whole_and_are_made_only_once(inline, tmp_path):
    def read_all(job):
        return [(tuple(image.shape), int(image.sum()), label) for image, label in dataset(job)]

    def dataset(job):
        images = NoiseImages(job, 12, pil_to_tensor)
        return [images[index] for index in range(len(images))]

    def race(job):
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(read_all, [job] * 4)
        assert others == [first] * 3
        assert len(set(first)) == 12
        assert first[0][0] == (3, 384, 384)

    assert inline(race).of(Phase)
    assert sorted(path.suffix for path in tmp_path.glob("cache/*/*/*")) == [".jpg"] * 12
    assert not inline(read_all).of(Phase)
    next(tmp_path.glob("cache/*/*/*")).write_bytes(b"\xff\xd8 cut")
    with pytest.raises(Failure, match="damaged; delete it"):
        inline(read_all)


def test_a_cache_that_cannot_be_written_gives_the_remedy(inline, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(Failure, match="XDG_CACHE_HOME"):
        inline(lambda job: NoiseImages(job, 1, pil_to_tensor))
