# The entries of milabench's standard suite of 2026 whose workloads or options `ao476` does not have, in our own flags.
# The checks of the GPU code run these, and a test holds them to the work that the original file resolves to.

_one_gpu:
  plan: {method: per_gpu}

_node:
  tags: [multigpu]
  plan: {method: njobs, n: 1}

_two_nodes:
  tags: [multinode]
  num_machines: 2

resnet50: &resnet50
  definition: torchvision
  argv: &resnet50_argv
    {--model: resnet50, --batch-size: 256, --precision: tf32-fp16, --loader: pytorch, --optim: channel_last}

resnet50-noio:
  <<: *resnet50
  argv: {<<: *resnet50_argv, --loader: synthetic_fixed}

resnet152-ddp-gpus:
  inherits: _node
  definition: torchvision_ddp
  argv: {--model: resnet152, --batch-size: 256, --loader: torch}

lightning: &lightning {inherits: _one_gpu, definition: lightning, argv: {--model: resnet152, --batch-size: 256}}
lightning-gpus: {<<: *lightning, inherits: _node}

diffusion-single: {inherits: _one_gpu, definition: diffusion}
diffusion-gpus: {inherits: _node, definition: diffusion}
diffusion-nodes: {inherits: _two_nodes, definition: diffusion}

llm-lora-single: &lora
  inherits: _one_gpu
  definition: llm
  argv: {--model: llama-3.1-8b, --method: lora, --batch-size: 8, --gradient-accumulation-steps: 8}

llm-lora-ddp-gpus: {<<: *lora, inherits: _node}
llm-lora-ddp-nodes: {<<: *lora, inherits: _two_nodes}

llm-lora-mp-gpus:
  inherits: _node
  definition: llm
  requires_capabilities: ["gpu['count'] > 1"]
  argv: {--model: llama-3.1-70b, --method: lora, --lora-rank: 16, --batch-size: 8}

llm-full-mp-gpus: &full
  inherits: _node
  definition: llm
  requires_capabilities: ["gpu['count'] > 1"]
  argv: {--model: llama-3.1-70b, --method: full, --batch-size: 2}

llm-full-mp-nodes: {<<: *full, inherits: _two_nodes, requires_capabilities: null}

llama: {definition: llama}

_flops:
  definition: flops
  tags: [flops]
  argv: {--m: 8192, --n: 8192, --number: 10, --repeat: 90}

fp8: {inherits: _flops, argv: {--dtype: fp8, --number: 30}}
fp16: {inherits: _flops, argv: {--dtype: fp16, --number: 30}}
bf16: {inherits: _flops, argv: {--dtype: bf16}}
tf32: {inherits: _flops, argv: {--tf32: true}}
fp32: {inherits: _flops}
