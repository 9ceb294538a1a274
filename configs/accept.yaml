# Signs off a delivery: one test for each part, then two short trainings. About eight minutes on H100s.
# `workbench accept` runs it. The tests that need no network come first, so a bad node is known before it has partners.

_suite: {rules: accept}

_defaults:
  max_duration: 420
  pin_numa: true
  weight: 0

gemm:
  inherits: _defaults
  definition: gemm

memory:
  inherits: _defaults
  definition: memory

transfer:
  inherits: _defaults
  definition: transfer

burn:
  inherits: _defaults
  definition: burn

_allreduce:
  inherits: _defaults
  definition: collectives
  tags: [collectives]
  argv: {--collective: all_reduce, --minbytes: 1K, --maxbytes: 1G, --stepfactor: 16, --iters: 20}
  on_cpu:
    argv: {--minbytes: 4K, --maxbytes: 16M, --iters: 10}

allreduce:
  inherits: _allreduce

rails:
  inherits: _defaults
  definition: rails

allreduce-fleet:
  inherits: _allreduce
  num_machines: all
  requires_capabilities: [nodes >= 2]

# Training finds faults that the synthetic tests miss.
_training:
  inherits: _defaults
  tags: [training]
  plan: {method: per_gpu}
  voir:
    options: {interval: 1s, skip: 5, stop: 11}
  argv: {--precision: tf32-fp16}
  on_cpu:
    argv: {--precision: fp32, --num-workers: 0}
    voir:
      options: {skip: 2, stop: 7}

resnet50:
  inherits: _training
  definition: torchvision
  argv: {--model: resnet50, --batch-size-at-16-gib: 64, --epochs: 100000, --synthetic-data: true}
  on_cpu:
    argv: {--batch-size: 2, --image-size: 96}

bert:
  inherits: _training
  definition: huggingface
  argv: {--model: Bert, --batch-size-at-16-gib: 8}
  on_cpu:
    argv: {--batch-size: 2, --sequence-length: 32, --layers: 2}
