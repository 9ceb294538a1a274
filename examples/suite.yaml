# train.py as a benchmark: alone on each device, then across two nodes.

_train:
  command: [python, train.py]
  argv:
    --epochs: 1000000  # more than it will get: the workbench stops it at its last observation
    --batch-size: 64
  weight: 1
  max_duration: 120
  voir:
    options: {interval: 1s, skip: 2, stop: 9}

one-device:
  inherits: _train

two-nodes:
  inherits: _train
  num_machines: 2
