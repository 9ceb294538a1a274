# The ground truth for link limits: run it between two hosts whose agents have --allow-shaping.

allreduce-1Gbit:
  definition: collectives
  num_machines: 2
  link_limit: 1Gbit
  argv: {--collective: all_reduce, --minbytes: 16M, --maxbytes: 16M, --iters: 20}

mimic:
  matrix:
    limit: [200Mbit, 1Gbit, none]
  job:
    name: "resnet50-{limit}"
    definition: mimic
    num_machines: 2
    link_limit: "{limit}"
    argv: {--model: resnet50}
