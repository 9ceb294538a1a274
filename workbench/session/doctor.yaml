# What `workbench doctor` runs, shrunk as by --smoke.

torch:
  definition: ticks
  max_duration: 180
  plan: {method: per_gpu}
  argv: {--batch-sizes: 2}

ports:
  definition: collectives
  max_duration: 180
  num_machines: all
  requires_capabilities: [nodes >= 2]
  argv: {--collective: all_reduce, --minbytes: 1K, --maxbytes: 1K}
