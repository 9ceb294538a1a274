"""An ordinary DDP training script. Three lines, marked below, make it a benchmark.

torchrun --standalone --nproc-per-node 2 train.py --epochs 2
workbench run suite.yaml
"""

import argparse
import os

import torch
import torch.distributed as dist

# DDP imports this itself. Imported after the process group exists, it keeps the group's threads running until Python
# exits, and a gloo thread that is still running can abort the process.
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from workbench import measure  # 1

FEATURES, CLASSES, SAMPLES = 64, 10, 4096


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64, help="on each device")
    arguments = parser.parse_args()

    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")

    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, FEATURES)
    dataset = TensorDataset(inputs, (inputs @ torch.randn(FEATURES, CLASSES)).argmax(1))
    sampler: DistributedSampler[int] = DistributedSampler(dataset)
    loader = measure(DataLoader(dataset, arguments.batch_size, sampler=sampler))  # 2

    layers = nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, CLASSES))
    model = DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        for features, labels in loader:
            loss = nn.functional.cross_entropy(model(features.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loader.loss(loss)  # 3
        if dist.get_rank() == 0 and (epoch < 10 or epoch % 100 == 0):
            print(f"epoch {epoch}: loss {loss.item():.3f}")
    dist.barrier()
    del model  # It holds the process group too.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
