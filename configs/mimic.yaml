# The mimic experiment over models, node counts and link limits.
# Entries that need more nodes than there are, or agents started with --allow-shaping, are skipped.

_mimic:
  definition: mimic
  weight: 0
  max_duration: 1800
  pin_numa: true

inside:
  matrix:
    model: [resnet50, resnet101, vgg16]
  job:
    name: "{model}-1n"
    inherits: _mimic
    tags: ["{model}", 1n, none]
    argv: {--model: "{model}"}

across:
  matrix:
    limit: [none, 25Gbit, 10Gbit, 1Gbit]
    nodes: [2, 4, 8]
    model: [resnet50, resnet101, vgg16]
  job:
    name: "{model}-{nodes}n-{limit}"
    inherits: _mimic
    tags: ["{model}", "{nodes}n", "{limit}"]
    num_machines: "{nodes}"
    link_limit: "{limit}"
    argv: {--model: "{model}"}
