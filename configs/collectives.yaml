# Inside each node, then between every pair of nodes, then across the whole fleet.

_sweep:
  definition: collectives
  weight: 0
  max_duration: 900
  pin_numa: true
  argv:
    --collective: [all_reduce, all_gather, reduce_scatter, broadcast, all_to_all]
    --datatype: [float, bfloat16]
    --minbytes: 1K
    --maxbytes: 1G
    --stepfactor: 4
    --iters: 20
  on_cpu:
    argv: {--maxbytes: 16M}

node:
  inherits: _sweep

pairwise:
  inherits: _sweep
  argv:
    --pairwise: true
    --collective: all_reduce
    --datatype: float
    --minbytes: 1M
    --maxbytes: 256M

fleet:
  inherits: _sweep
  num_machines: all
  requires_capabilities: [nodes >= 2]
