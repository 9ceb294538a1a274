# Ticks per second against the number of streams, B, in eager and compiled modes.
# On a GPU these are the settings of the reference sweep. Add --set ticks.argv.--grow=true to go on doubling B.

ticks:
  definition: ticks
  weight: 0
  max_duration: 1800
  pin_numa: true
  plan: {method: per_gpu}
  argv:
    --modes: eager,compiled
    --batch-sizes: 64,256,1024
    --d-model: 32
    --window: 128
    --ticks: 256
    --repeat: 3
    --threads: 4
  on_cpu:
    argv:
      # A smaller B does not fill a vector register, and B = 1 would be compiled again.
      --batch-sizes: 8,16,32,64,128
      --threads: 0
