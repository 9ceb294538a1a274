"""RDMA ports, and the transport that NCCL chose."""
