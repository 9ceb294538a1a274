# A first look at a machine: two training benchmarks, a ticks sweep and an allreduce sweep.
# Each is sized for about 20 s on a 16 GB GPU. On a node with no GPU, `on_cpu` makes them small.

_defaults:
  max_duration: 300
  pin_numa: true
  voir:
    options: {interval: 1s, skip: 5, stop: 14}

_training:
  inherits: _defaults
  weight: 1
  plan: {method: per_gpu}
  argv:
    --precision: tf32-fp16
  on_cpu:
    argv:
      --precision: fp32
      --num-workers: 0
    voir:
      options: {skip: 2, stop: 9}

resnet50:
  inherits: _training
  definition: torchvision
  tags: [vision]
  argv:
    --model: resnet50
    --batch-size: 64
    --epochs: 1000
  on_cpu:
    argv:
      --batch-size: 4
      --image-size: 128
      --images: 256

bert:
  inherits: _training
  definition: huggingface
  tags: [nlp]
  argv:
    --model: Bert
    --batch-size: 8
  on_cpu:
    argv:
      --batch-size: 2
      --sequence-length: 32
      --layers: 2

ticks:
  inherits: _defaults
  definition: ticks
  weight: 0
  plan: {method: per_gpu}
  on_cpu:
    argv:
      --ticks: 128

allreduce:
  inherits: _defaults
  definition: collectives
  tags: [multigpu]
  weight: 0
  plan: {method: njobs, n: 1}
  argv:
    --collective: all_reduce
    --minbytes: 1K
    --maxbytes: 256M
    --stepfactor: 4
    --iters: 100
  on_cpu:
    argv:
      --maxbytes: 16M
      --iters: 40
