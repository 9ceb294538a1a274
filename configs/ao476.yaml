# The AO_476 acceptance suite: milabench v0.0.7's benchmarks with its standard weights. Sized for 80 GB GPUs.
# 23 of the 30 entries are enabled, and their weights add up to 45. One of weight 10 needs two nodes.

_defaults:
  max_duration: 600
  install_group: torch
  plan: {method: per_gpu}
  voir:
    options: {interval: 1s, stop: 60}

_whole_node:
  inherits: _defaults
  plan: {method: njobs, n: 1}

# torchvision

_torchvision:
  inherits: _defaults
  definition: torchvision
  group: torchvision
  tags: [vision, classification, convnet]
  argv: {--precision: tf32-fp16, --lr: 0.01, --no-stdout: true, --epochs: 50}

resnet50:
  inherits: _torchvision
  weight: 1
  tags: [resnet]
  argv: {--model: resnet50, --batch-size: 64}

efficientnet_b4:
  inherits: _torchvision
  enabled: false
  weight: 1
  argv: {--model: efficientnet_b4, --batch-size: 256}

efficientnet_b7:
  inherits: _torchvision
  enabled: false
  weight: 1
  argv: {--model: efficientnet_b7, --batch-size: 128}

_convnext_large:
  inherits: _torchvision
  tags: [precision-showcase]
  argv: {--model: convnext_large, --batch-size: 128}
  voir:
    options: {stop: 30}

convnext_large-fp32: {inherits: _convnext_large, weight: 0, argv: {--precision: fp32}}
convnext_large-fp16: {inherits: _convnext_large, weight: 0, argv: {--precision: fp16}}
convnext_large-tf32: {inherits: _convnext_large, weight: 0, argv: {--precision: tf32}}
convnext_large-tf32-fp16: {inherits: _convnext_large, weight: 3}

regnet_y_128gf:
  inherits: _torchvision
  weight: 2
  tags: [resnet, lstm]
  argv: {--model: regnet_y_128gf, --batch-size: 64}

# Transformers

_huggingface:
  inherits: _defaults
  definition: huggingface
  group: hf
  tags: [huggingface]
  argv: {--precision: tf32-fp16, --num-workers: 8}

_language_model:
  inherits: _huggingface
  tags: [nlp, language-modeling, transformer]

_bert:
  inherits: _language_model
  tags: [precision-showcase]
  argv: {--model: Bert, --batch-size: 32}
  voir:
    options: {stop: 30}

bert-fp32: {inherits: _bert, weight: 0, argv: {--precision: fp32}}
bert-fp16: {inherits: _bert, weight: 0, argv: {--precision: fp16}}
bert-tf32: {inherits: _bert, weight: 0, argv: {--precision: tf32}}
bert-tf32-fp16: {inherits: _bert, weight: 3}

t5:
  inherits: _language_model
  weight: 2
  argv: {--model: T5, --batch-size: 16}

reformer:
  inherits: _language_model
  weight: 1
  argv: {--model: Reformer, --batch-size: 64}

whisper:
  inherits: _huggingface
  weight: 1
  tags: [audio]
  argv: {--model: Whisper, --batch-size: 64}

# timm

_timm:
  inherits: _defaults
  definition: timm
  group: timm
  tags: [vision, classification]
  argv: {--amp: true}

resnet152:
  inherits: _timm
  weight: 1
  tags: [convnet, resnet]
  argv: {--model: resnet152, --batch-size: 256}

resnet152-multi:
  inherits: resnet152
  weight: 5
  tags: [multigpu]
  plan: {method: njobs, n: 1}

vit_l_32:
  inherits: _timm
  enabled: false
  weight: 0
  tags: [transformer, multigpu]
  plan: {method: njobs, n: 1}
  argv: {--model: vit_large_patch32_224, --batch-size: 256}

davit_large:
  inherits: _timm
  weight: 1
  tags: [transformer]
  argv: {--model: davit_large, --batch-size: 128, --lr-base: 0.01}

davit_large-multi:
  inherits: davit_large
  weight: 5
  tags: [multigpu]
  plan: {method: njobs, n: 1}

focalnet:
  inherits: _timm
  weight: 2
  tags: [convnet]
  argv: {--model: focalnet_base_lrf}

# OPT, whose options are keys of the entry

_opt:
  inherits: _whole_node
  definition: accelerate_opt
  group: opt
  tags: [nlp, language-modeling, transformer, huggingface, llm, multigpu]
  num_machines: 1
  per_gpu_batch_size: 1
  gradient_accumulation_steps: 1
  max_train_steps: 100
  cpus_per_gpu: 8
  # These have no effect here, and are kept so that the entries equal milabench's.
  dataset_name: wikitext
  dataset_config_name: wikitext-103-v1
  validation_split_percentage: 5
  manager_addr: override-me
  manager_port: 10000

opt-1_3b:
  inherits: _opt
  weight: 5
  model_name: facebook/opt-1.3b
  use_deepspeed: false

opt-1_3b-multinode:
  inherits: opt-1_3b
  <<: &two_nodes
    weight: 10
    tags: [multinode]
    num_machines: 2
    requires_capabilities: ["nodes >= ${num_machines}"]
    docker_image: ghcr.io/mila-iqia/milabench:cuda-nightly

opt-6_7b:
  inherits: _opt
  enabled: false
  weight: 5
  model_name: facebook/opt-6.7b
  use_deepspeed: true

opt-6_7b-multinode:
  inherits: opt-6_7b
  <<: *two_nodes

# Image generation

stargan:
  inherits: _defaults
  definition: stargan
  group: stargan
  weight: 1
  tags: [vision, gan, resnet]
  argv: {--image_size: 512, --c_dim: 5, --batch_size: 16}

super-slomo:
  inherits: _defaults
  definition: super-slomo
  group: super-slomo
  weight: 1
  tags: [vision, video-interpolation, unet, convnet]
  argv: {--train_batch_size: 32}

# Reinforcement learning and recommendation

_stable_baselines3:
  inherits: _whole_node
  definition: stable_baselines3
  group: sb3
  install_group: sb3
  enabled: false
  weight: 0
  tags: [rl]

ppo:
  inherits: _stable_baselines3
  argv:
    --algo: ppo
    --env: HalfCheetahBulletEnv-v0
    -n: "-1"
    --num-threads: "-1"
    --seed: "0"
    --vec-env: subproc
    --device: auto
    --: [-params, "n_envs:16", "n_steps:512", "n_epochs:20", "n_timesteps:50000"]

td3:
  inherits: _stable_baselines3
  argv:
    --algo: td3
    --env: HalfCheetahBulletEnv-v0
    --n-eval-envs: "1"
    --n-timesteps: "50000"
    --num-threads: "-1"
    --log-interval: "-1"
    --eval-episodes: "5"
    --save-freq: "-1"
    --seed: "0"
    --vec-env: subproc
    --device: auto
    --n-trials: "10"
    --n-jobs: "1"

dlrm:
  inherits: _whole_node
  definition: dlrm
  group: dlrm
  weight: 1
  tags: [nlp, rl]
  argv:
    --num-batches: 1000
    --data-generation: random
    --arch-mlp-bot: 512-512-64
    --arch-mlp-top: 1024-1024-1024-1
    --arch-sparse-feature-size: 64
    --arch-embedding-size: 1000000-1000000-1000000-1000000-1000000-1000000-1000000-1000000
    --num-indices-per-lookup: 100
    --arch-interaction-op: dot
    --numpy-rand-seed: "727"
    --print-freq: 999999
    --enable-profiling: true
    --mini-batch-size: 16384
    --test-mini-batch-size: 16384
    --test-num-workers: 0
    --use-gpu: true
