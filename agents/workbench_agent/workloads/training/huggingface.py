"""Transformers built from their config classes, so that nothing is downloaded."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers

from workbench.catalog.huggingface import HuggingfaceOptions
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, measure
from workbench_agent.workloads.training.loop_parts import MixedPrecision, repeated

Sample = dict[str, torch.Tensor]


class Task(NamedTuple):
    model: torch.nn.Module
    sample: Callable[[], Sample]


def run(job: WorkerContext, options: HuggingfaceOptions) -> None:
    device = TorchDevice(job)
    precision = MixedPrecision(device, options.precision)
    check_memory(job, options, estimate)
    torch.manual_seed(options.seed)
    job.phase(f"building {options.model}")
    task = TASKS[options.model](options.sequence_length, options.layers)
    model = task.model.to(device.torch).train()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    batches = repeated([task.sample() for _ in range(options.batch_size)], options.num_workers)

    def steps() -> Iterator[Step]:
        # The original never clears the gradients, so each backward pass also pays for adding to them.
        for batch in batches:
            with precision.autocast():
                loss = model(**{name: tensor.to(device.torch) for name, tensor in batch.items()}).loss
            precision.update(loss, optimizer)
            yield Step(options.batch_size, loss.item())

    measure(job, steps(), device.synchronize)
    precision.report_skipped_updates(job)


def estimate(options: HuggingfaceOptions, target: JobDevice) -> MemoryEstimate:
    batch: Sample = {}

    def build() -> torch.nn.Module:
        task = TASKS[options.model](options.sequence_length, options.layers)
        for name, one in task.sample().items():
            batch[name] = torch.empty(options.batch_size, *one.shape, dtype=one.dtype, device=META)
        return task.model

    return estimate_memory(
        build, lambda model: model(**batch).loss, copies=4, on_gpu=target.on_gpu, precision=options.precision
    )


def _language_task(model: Any, length: int) -> Task:
    vocabulary = model.config.vocab_size
    return Task(model, lambda: {name: torch.randint(vocabulary, (length,)) for name in ("input_ids", "labels")})


def _bert(length: int | None, layers: int | None) -> Task:
    length = length or 512
    config = transformers.BertConfig(num_hidden_layers=layers or 12, max_position_embeddings=max(length, 512))
    return _language_task(transformers.BertForMaskedLM(config), length)


def _t5(length: int | None, layers: int | None) -> Task:
    # The original holds each attention matrix whole. Newer versions of transformers would use a fused kernel.
    config = transformers.T5Config(num_layers=layers or 6, attn_implementation="eager")  # type: ignore[call-arg]
    config.decoder_start_token_id = 0
    return _language_task(transformers.T5ForConditionalGeneration(config), length or 1024)


def _reformer(length: int | None, layers: int | None) -> Task:
    length = length or 4096
    config = transformers.ReformerConfig(
        num_buckets=128,
        attn_layers=[("local", "lsh")[layer % 2] for layer in range(layers or 6)],
        axial_pos_shape=[64, length // 64],
        max_position_embeddings=length,
        pad_token_id=None,  # or transformers waits for the device on every step, to look for padding
    )
    return _language_task(transformers.ReformerForMaskedLM(config), length)


def _whisper(frames: int | None, layers: int | None) -> Task:
    frames = frames or 3000
    config = transformers.WhisperConfig(encoder_layers=layers or 4, max_source_positions=frames // 2)
    extractor = transformers.WhisperFeatureExtractor()  # type: ignore[no-untyped-call]

    def sample() -> Sample:
        noise = (torch.rand(10_000) * 2 - 1).numpy()
        length = frames * extractor.hop_length
        features = extractor(noise, sampling_rate=16_000, max_length=length, return_tensors="pt")["input_features"]
        return {"input_features": features[0], "labels": torch.randint(2, ())}

    return Task(transformers.WhisperForAudioClassification(config), sample)


TASKS = {"Bert": _bert, "T5": _t5, "Reformer": _reformer, "Whisper": _whisper}
