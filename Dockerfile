# The image for `--launch kubernetes`. PyTorch's wheels bring CUDA and NCCL, and the node's runtime adds the driver.
FROM python:3.11-slim-bookworm

# torch.compile needs a compiler, and NCCL needs the verbs libraries for InfiniBand and RoCE.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ ibverbs-providers libibverbs1 \
    && rm -rf /var/lib/apt/lists/*

COPY . /usr/src/workbench
RUN pip install --no-cache-dir --constraint /usr/src/workbench/constraints.txt '/usr/src/workbench[rl]'

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Where GKE mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# It stays root, because Kubernetes gives an added capability, such as IPC_LOCK, to no other user.
CMD ["workbench-agent"]
