# What a buyer asks of GPUs for language models: training on one GPU, a node and the fleet, and generation.
# `auto` is the largest model that fits the run's smallest GPU. The three training entries share it and a batch size
# for each GPU, so their rates give the scaling efficiency. The `small-` entries run one model on any GPU of 24 GB
# or more, so that unlike GPUs can be compared.

_defaults:
  max_duration: 900
  pin_numa: true
  weight: 0

_train:
  inherits: _defaults
  definition: llm
  tags: [training]
  voir:
    options: {interval: 2s, skip: 2, stop: 9}
  argv: {--model: auto, --mode: compiled, --method: full, --batch-size: 2, --sequence-length: 2048}
  on_cpu:
    argv: {--mode: eager, --layers: 2, --width: 128, --vocabulary: 1024, --sequence-length: 64}
    voir:
      options: {stop: 3}

train-gpu:
  inherits: _train
  plan: {method: per_gpu}

train-node:
  inherits: _train
  tags: [multigpu]
  plan: {method: njobs, n: 1}
  requires_capabilities: ["gpu['count'] > 1"]

train-fleet:
  inherits: _train
  tags: [multinode]
  num_machines: all
  requires_capabilities: [nodes >= 2]

_generate:
  inherits: _defaults
  definition: llama
  tags: [generation]
  plan: {method: per_gpu}
  voir:
    options: {stop: 5}
  argv: {--model: auto, --mode: compiled, --prompt-tokens: 512, --new-tokens: 128, --count-new-tokens-only: true}
  on_cpu:
    argv: {--mode: eager, --layers: 2, --width: 128, --vocabulary: 1024, --prompt-tokens: 16, --new-tokens: 16}

generate-1:
  inherits: _generate
  argv: {--batch-size: 1}

generate-64:
  inherits: _generate
  argv: {--batch-size: 64}

small-train-gpu:
  inherits: train-gpu
  tags: [small]
  argv: {--model: llama-3.2-1b, --shrink-to-fit: true}

small-generate-1:
  inherits: generate-1
  tags: [small]
  argv: {--model: llama-3.2-1b, --shrink-to-fit: true}

small-generate-64:
  inherits: generate-64
  tags: [small]
  argv: {--model: llama-3.2-1b, --shrink-to-fit: true}
