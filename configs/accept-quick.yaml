# Checks a rented machine of one to eight GPUs in about two minutes. `workbench accept --quick` runs it.
# Each test is short, but at its full size, so that its figure can be held against a reference.

_suite: {rules: accept}

_defaults:
  max_duration: 180
  pin_numa: true
  weight: 0

storage:
  inherits: _defaults
  definition: storage
  argv: {--size: 2G, --seconds: 2}

gemm:
  inherits: _defaults
  definition: gemm
  argv: {--dtype: "bf16,fp16", --seconds: 3}
  on_cpu:
    argv: {--dtype: fp32, --seconds: 1}

memory:
  inherits: _defaults
  definition: memory
  argv: {--seconds: 2}

transfer:
  inherits: _defaults
  definition: transfer
  argv: {--size: 256M, --seconds: 0.25}

allreduce:
  inherits: _defaults
  definition: collectives
  tags: [collectives]
  argv: {--collective: all_reduce, --minbytes: 1G, --maxbytes: 1G, --iters: 20}
  on_cpu:
    argv: {--minbytes: 16M, --maxbytes: 16M, --iters: 10}

burn:
  inherits: _defaults
  definition: burn
  argv: {--seconds: 30}
  on_cpu:
    argv: {--seconds: 5}
