"""Bare PyTorch loops, with nothing of workbench around them, to set its figures against.

Its argument is a JSON object of the options that `accept` ran with, by benchmark. Each figure is a line of JSON.
"""

import json
import sys
import time

import torch

_WARM_UP_S, _MEASURED_S = 1.0, 2.0
_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_ON_GPU = _DEVICE.type == "cuda"


def calls_per_s(operation, queued=5):
    def over(seconds):
        start, calls = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            for _ in range(queued):
                operation()
            calls += queued
            if _ON_GPU:
                torch.cuda.synchronize()
        return calls / (time.perf_counter() - start)

    over(_WARM_UP_S)
    return over(_MEASURED_S)


def gemm(options):
    size, name = options["size"], "bf16" if _ON_GPU else "fp32"
    dtype = torch.bfloat16 if _ON_GPU else torch.float32
    left, right, result = (torch.randn(size, size, device=_DEVICE, dtype=dtype) for _ in range(3))
    yield f"gemm_tflops {name}", 2 * size**3 * calls_per_s(lambda: torch.mm(left, right, out=result), 20) / 1e12


def memory(options):
    source = torch.randint(2**62, (options["size"] // 8,), device=_DEVICE)
    target = torch.empty_like(source)
    yield "memory_gb_s", 2 * source.nbytes * calls_per_s(lambda: target.copy_(source), 20) / 1e9


def transfer(options):
    if _ON_GPU:
        host = torch.ones(options["size"], dtype=torch.uint8, pin_memory=True)
        device = host.to(_DEVICE)
        yield "host_to_device_gb_s", host.nbytes * calls_per_s(lambda: device.copy_(host, non_blocking=True)) / 1e9
        yield "device_to_host_gb_s", host.nbytes * calls_per_s(lambda: host.copy_(device, non_blocking=True)) / 1e9


def resnet50(options):
    from torchvision import models

    torch.backends.cuda.matmul.allow_tf32 = True
    batch, side = options["batch_size"], options["image_size"]
    model = models.resnet50().to(_DEVICE).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=options["lr"])
    scaler = torch.amp.GradScaler(_DEVICE.type, enabled=_ON_GPU)

    def step():
        images = torch.randn(batch, 3, side, side, device=_DEVICE)
        optimizer.zero_grad()
        with torch.autocast(_DEVICE.type, torch.float16, enabled=_ON_GPU):
            loss = torch.nn.functional.cross_entropy(model(images), torch.randint(1000, (batch,), device=_DEVICE))
        loss.item()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    yield "rate", batch * calls_per_s(step, 2)


def main():
    ran = json.loads(sys.argv[1])
    for loop in (gemm, memory, transfer, resnet50):
        for figure, value in loop(ran[loop.__name__]) if loop.__name__ in ran else ():
            print(json.dumps({"bench": loop.__name__, "figure": figure, "value": value}), flush=True)


if __name__ == "__main__":
    main()
