# What `workbench demo` runs on its simulated fleet. It runs on real nodes too, and is sized for 40 GB GPUs.

_defaults:
  max_duration: 300
  pin_numa: true
  voir:
    options: {interval: 1s, skip: 3, stop: 11}

_vision:
  inherits: _defaults
  definition: torchvision
  tags: [vision]
  plan: {method: per_gpu}
  argv: {--precision: tf32-fp16, --epochs: 1000}
  on_cpu:
    argv: {--precision: fp32, --batch-size: 2, --image-size: 128, --images: 256, --num-workers: 0}

_transformer:
  inherits: _defaults
  definition: huggingface
  tags: [transformer]
  plan: {method: per_gpu}
  argv: {--precision: tf32-fp16}
  on_cpu:
    argv: {--precision: fp32, --batch-size: 2, --sequence-length: 128, --layers: 2, --num-workers: 0}

_allreduce:
  inherits: _defaults
  definition: collectives
  tags: [multigpu]
  weight: 0
  plan: {method: njobs, n: 1}
  argv: {--collective: all_reduce, --minbytes: 1K, --maxbytes: 1G, --stepfactor: 4, --iters: 20}
  on_cpu:
    argv: {--maxbytes: 16M}

resnet50:
  inherits: _vision
  weight: 1
  argv: {--model: resnet50, --batch-size: 64}

allreduce:
  inherits: _allreduce

ticks:
  inherits: _defaults
  definition: ticks
  weight: 0
  plan: {method: per_gpu}
  argv:
    --batch-sizes: [16, 64, 256, 1024, 2048]
  on_cpu:
    argv:
      --batch-sizes: [1, 4, 16, 64]

bert:
  inherits: _transformer
  weight: 3
  argv: {--model: Bert, --batch-size: 32}

allreduce-fleet:
  inherits: _allreduce
  tags: [multinode]
  num_machines: all
  requires_capabilities: [nodes >= 2]

convnext_large:
  inherits: _vision
  weight: 3
  argv: {--model: convnext_large, --batch-size: 128}

t5:
  inherits: _transformer
  weight: 2
  argv: {--model: T5, --batch-size: 16}

efficientnet_b4:
  inherits: _vision
  weight: 1
  argv: {--model: efficientnet_b4, --batch-size: 128}

whisper:
  inherits: _transformer
  weight: 1
  argv: {--model: Whisper, --batch-size: 64}
